package server

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"net/url"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/roostmetal/roost/internal/auth/audit"
	"github.com/roostmetal/roost/internal/decide/lifecycle"
	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/driver/site"
)

// Defaults of Config.
const (
	DefaultListen          = ":8443"
	DefaultWireGuardListen = ":50180"
	DefaultImageFactory    = "https://factory.talos.dev"
	defaultQuietTime       = 3 * time.Second
)

// Config is a server's settings. The flags of `roost serve` explain the strings and switches.
type Config struct {
	DataDir              string
	MasterKeyFile        string
	Listen               string
	Advertise            string
	WireGuardListen      string
	WireGuardAdvertise   string
	TLSCert              string
	TLSKey               string
	TLSCA                string
	ConfirmMove          string
	ACME                 bool
	ACMEEmail            string
	ACMEDirectory        string
	ACMECA               string
	ACMEDNS              ACMEDNS
	ImageFactory         string
	ImageFactoryRegistry string
	ImageFactoryPXE      string
	Kubernetes           Kubernetes
	ForceTunnel          bool
	RequireApproval      bool
	ZstdDictionary       string
	Etcd                 Etcd
	Snapshots            Snapshots
	Backups              Backups
	LocalBackups         LocalBackups
	Audit                audit.Limits
	Monitoring           Monitoring
	Login                Login
	NetworkBoot          site.BootOptions
	Logger               *slog.Logger
	// Soak is how long a canary must stay healthy. Zero is the default.
	Soak time.Duration
	// rejoining means that this replica has lost its lease before, so its settings are known to work.
	rejoining bool

	// The rest is for tests, which cannot wait as long as real machines need. Zero is the default.
	Timing      plan.Timing
	HostTiming  lifecycle.Timing
	QuietTime   time.Duration
	DeadAfter   time.Duration
	SilentAfter time.Duration
}

func (c *Config) complete() error {
	c.Timing, c.QuietTime = cmp.Or(c.Timing, plan.DefaultTiming), cmp.Or(c.QuietTime, defaultQuietTime)
	c.Timing.Soak = cmp.Or(c.Soak, c.Timing.Soak)
	c.Logger = cmp.Or(c.Logger, slog.New(slog.DiscardHandler))
	problems := []error{c.Etcd.check(), c.Monitoring.check(), c.Kubernetes.complete()}
	if c.DataDir == "" {
		problems = append(problems, errors.New("--data-dir is needed: there is no home directory to default to"))
	}
	rootOfNothing := c.TLSCA != "" && c.TLSCert == "" && !c.ACME
	if (c.TLSCert == "") != (c.TLSKey == "") || rootOfNothing {
		problems = append(problems, errors.New("--tls-cert and --tls-key go together, and --tls-ca needs both, or --acme"))
	}
	switch {
	case c.ACME && c.TLSCert != "":
		problems = append(problems, errors.New("--acme and --tls-cert exclude each other; give one"))
	case c.ACME && c.Advertise == "":
		problems = append(problems, errors.New("--acme needs --advertise, with the DNS name to certify"))
	case !c.ACME && cmp.Or(c.ACMEEmail, c.ACMEDirectory, c.ACMECA) != "":
		problems = append(problems, errors.New("--acme-email, --acme-directory and --acme-ca need --acme"))
	case !c.ACME && c.ACMEDNS != ACMEDNS{}:
		problems = append(problems, errors.New("the --acme-dns flags need --acme"))
	}
	for _, address := range []struct{ flag, value string }{{"listen", c.Listen}, {"wireguard-listen", c.WireGuardListen}} {
		_, port, err := net.SplitHostPort(address.value)
		if _, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil {
			problems = append(problems, fmt.Errorf("--%s %q is not a host and a port; write it like 0.0.0.0:8443", address.flag, address.value))
		}
	}
	if c.WireGuardAdvertise != "" && !dialableHostPort(c.WireGuardAdvertise) {
		problems = append(problems, fmt.Errorf("--wireguard-advertise %q is no host and port that a machine can dial; write it like 203.0.113.7:50180", c.WireGuardAdvertise))
	}
	if c.Advertise != "" {
		var err error
		c.Advertise, err = cleanURL(c.Advertise)
		problems = append(problems, err)
	}
	return errors.Join(problems...)
}

func cleanURL(raw string) (string, error) {
	if !strings.Contains(raw, "://") {
		raw = "https://" + raw
	}
	u, err := url.Parse(raw)
	if err != nil || u.Scheme != "https" || u.Hostname() == "" || strings.Trim(u.Path, "/") != "" || u.RawQuery != "" || u.User != nil {
		return "", fmt.Errorf("--advertise %q must be an https URL with only a host and a port, such as https://roost.example.com:8443", raw)
	}
	if !dialable(u.Hostname()) || !validPort(cmp.Or(u.Port(), "443")) {
		return "", fmt.Errorf("--advertise %q is no address that a machine can dial; name this host", raw)
	}
	return "https://" + u.Host, nil
}

var hostName = regexp.MustCompile(`^[\w-]{1,63}(\.[\w-]{1,63})*\.?$`)

// dialable reports whether a host can be dialled from elsewhere, and named in a certificate.
func dialable(host string) bool {
	if ip, err := netip.ParseAddr(host); err == nil {
		return !ip.IsUnspecified() && ip.Zone() == ""
	}
	return len(host) <= 253 && hostName.MatchString(host)
}

func dialableHostPort(address string) bool {
	host, port, err := net.SplitHostPort(address)
	return err == nil && dialable(host) && validPort(port)
}

func validPort(port string) bool {
	number, err := strconv.ParseUint(port, 10, 16)
	return err == nil && number > 0
}

// advertisedURL is where machines and clients find the server. guessed means that it listens
// everywhere and nobody said which address to use.
func (c *Config) advertisedURL(bound netip.AddrPort) (address string, guessed bool) {
	if c.Advertise != "" {
		return c.Advertise, false
	}
	host, _, _ := net.SplitHostPort(c.Listen)
	if guessed = bound.Addr().IsUnspecified(); guessed {
		host = ownAddress()
	}
	return "https://" + net.JoinHostPort(host, strconv.Itoa(int(bound.Port()))), guessed
}

func (c *Config) wireGuardEndpoint(advertised string, bound netip.AddrPort) string {
	if c.WireGuardAdvertise != "" {
		return c.WireGuardAdvertise
	}
	if bound.Addr().IsLoopback() {
		return bound.String() // a name could resolve to the other loopback address
	}
	return net.JoinHostPort(hostOf(advertised), strconv.Itoa(int(bound.Port())))
}

func hostOf(address string) string {
	if u, err := url.Parse(address); err == nil {
		return u.Hostname()
	}
	return ""
}

// ownAddress returns this host's first IPv4 address that others could reach.
func ownAddress() string {
	addresses, _ := net.InterfaceAddrs()
	for _, address := range addresses {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil && prefix.Addr().Is4() && prefix.Addr().IsGlobalUnicast() {
			return prefix.Addr().String()
		}
	}
	return "127.0.0.1"
}

func readFlagFile(flag, path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("--%s: %w", flag, err)
	}
	return data, nil
}
