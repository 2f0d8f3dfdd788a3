package doctor

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"
	"go.yaml.in/yaml/v3"

	"github.com/roostmetal/roost/internal/model/joinargs"
)

const (
	maxInlineBytes = 16 << 20
	freshArguments = "use the arguments from `roost jointoken kernel-args`"
)

// machine is what Talos makes of its kernel arguments, as far as the way home goes.
type machine struct {
	host, port  string
	plaintext   bool
	token       string
	wantsTunnel bool

	env   map[string]string
	roots *x509.CertPool
	// ownRoots means that the arguments add to the public roots.
	ownRoots bool

	dnsServers, ntpServers []string
	// withoutNTP means that time sync is off, or left to a PTP device.
	withoutNTP bool
}

// document has the fields that matter here, of all kinds of config document.
type document struct {
	APIURL       string `yaml:"apiUrl"`
	Certificates string
	Nameservers  []struct{ Address string }
	Enabled      *bool
	NTP          struct{ Servers []string }
	PTP          struct{ Devices []string }
}

// readArguments never repeats an argument in its errors, since several hold secrets.
func readArguments(args []string) (machine, error) {
	values := map[string][]string{}
	for _, arg := range args {
		name, value, _ := strings.Cut(arg, "=")
		values[name] = append(values[name], value)
	}
	m := machine{env: map[string]string{}}
	// Arguments that name the platform hold Talos's own already.
	if excess := joinargs.Excess(args); excess > 0 && values["talos.platform"] == nil {
		return m, fmt.Errorf("the arguments are %d bytes too long with Talos's own, and the kernel would cut them off; use fewer or shorter ones", excess)
	}
	for _, pair := range values["talos.environment"] {
		name, value, _ := strings.Cut(pair, "=")
		m.env[name] = value
	}
	for _, value := range values["ip"] {
		m.readIP(value)
	}
	if m.roots, _ = x509.SystemCertPool(); m.roots == nil {
		m.roots = x509.NewCertPool()
	}

	// The inline config replaces the early one, and repeated arguments are pieces of one value.
	source := "talos.config.inline"
	if len(values[source]) == 0 {
		source = "talos.config.early"
	}
	documents, err := unpack(strings.Join(values[source], ""))
	if err != nil {
		return m, fmt.Errorf("%s %w, so a machine would not boot; it may have been cut short: %s", source, err, freshArguments)
	}
	var api string
	if urls := values["siderolink.api"]; len(urls) > 0 {
		api = urls[0]
	}
	for _, doc := range documents["SideroLinkConfig"] {
		api = cmp.Or(doc.APIURL, api)
	}
	m.readDocuments(documents)
	return m, m.readAPI(api)
}

func (m *machine) readAPI(text string) error {
	if text == "" {
		return errors.New("the arguments have no siderolink.api, so a machine would not look for Roost; " + freshArguments)
	}
	if before, _, _ := strings.Cut(text, "?"); !strings.Contains(before, "://") {
		text = "grpc://" + text
	}
	u, err := url.Parse(text)
	// A mistyped "?" would make the token a part of the host.
	if err != nil || u.Hostname() == "" || strings.ContainsAny(u.Host, "&=") {
		return errors.New("siderolink.api is not a URL like https://HOST:PORT?jointoken=TOKEN; " + freshArguments)
	}
	query := u.Query()
	m.host, m.port, m.plaintext = u.Hostname(), cmp.Or(u.Port(), "443"), u.Scheme == "grpc"
	m.token, m.wantsTunnel = query.Get("jointoken"), slices.Contains([]string{"true", "y"}, query.Get("grpc_tunnel"))
	return nil
}

var ipField = regexp.MustCompile(`(\[[^\]]*\]|[^:]*)(?::|$)`)

// readIP reads the last three fields of CLIENT:SERVER:GATEWAY:MASK:HOST:DEVICE:AUTOCONF:DNS:DNS:NTP.
func (m *machine) readIP(value string) {
	for i, field := range ipField.FindAllStringSubmatch(value, -1) {
		switch address := strings.Trim(field[1], "[]"); {
		case address == "":
		case i == 7 || i == 8:
			m.dnsServers = append(m.dnsServers, address)
		case i == 9:
			m.ntpServers = append(m.ntpServers, address)
		}
	}
}

// readDocuments comes after readIP, because a config outranks the command line.
func (m *machine) readDocuments(documents map[string][]document) {
	for _, doc := range documents["TrustedRootsConfig"] {
		m.ownRoots = m.roots.AppendCertsFromPEM([]byte(doc.Certificates)) || m.ownRoots
	}
	for _, doc := range documents["ResolverConfig"] {
		if len(doc.Nameservers) > 0 {
			m.dnsServers = nil
		}
		for _, server := range doc.Nameservers {
			m.dnsServers = append(m.dnsServers, server.Address)
		}
	}
	for _, doc := range documents["TimeSyncConfig"] {
		if len(doc.NTP.Servers) > 0 {
			m.ntpServers = doc.NTP.Servers
		}
		turnedOff := doc.Enabled != nil && !*doc.Enabled
		m.withoutNTP = turnedOff || len(doc.PTP.Devices) > 0
	}
}

// unpack returns the documents of a config on the command line, by kind.
func unpack(value string) (map[string][]document, error) {
	compressed, err := base64.StdEncoding.DecodeString(value)
	if err != nil {
		return nil, errors.New("is not base64")
	}
	decompressor, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxInlineBytes))
	if err != nil {
		return nil, err
	}
	defer decompressor.Close()
	text, err := decompressor.DecodeAll(compressed, nil)
	if err != nil {
		return nil, errors.New("is not compressed with zstd")
	}
	documents := map[string][]document{}
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var doc struct {
			Kind   string
			Fields document `yaml:",inline"`
		}
		err := decoder.Decode(&doc)
		if errors.Is(err, io.EOF) {
			return documents, nil
		}
		// A field of another shape belongs to another kind.
		if _, otherShape := errors.AsType[*yaml.TypeError](err); err != nil && !otherShape {
			return nil, errors.New("is not YAML")
		}
		documents[doc.Kind] = append(documents[doc.Kind], doc.Fields)
	}
}

// endpoint is the server's host and port as the arguments have them.
func (m *machine) endpoint() string { return net.JoinHostPort(m.host, m.port) }

// variable reads the environment as Go's HTTP client does, upper case first.
func (m *machine) variable(name string) string {
	return cmp.Or(m.env[strings.ToUpper(name)], m.env[name])
}

// secrets returns each secret in each form in which it is sent.
func (m *machine) secrets() []string {
	secrets := []string{m.token}
	if proxy, _ := m.proxyURL(); proxy != nil && proxy.User != nil {
		password, _ := proxy.User.Password()
		secrets = append(secrets, basicCredentials(proxy.User), password)
	}
	return slices.DeleteFunc(secrets, func(secret string) bool { return secret == "" })
}
