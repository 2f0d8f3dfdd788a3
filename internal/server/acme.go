package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/caddyserver/certmagic"
	"github.com/libdns/cloudflare"
	"github.com/libdns/libdns"
	"github.com/miekg/dns"

	"github.com/roostmetal/roost/internal/model/joinargs"
	"github.com/roostmetal/roost/internal/server/frontdoor"
	"github.com/roostmetal/roost/internal/util/tasks"
	"github.com/roostmetal/roost/internal/util/yamlfile"
)

const acmeDir = "acme"

// ACMEDNS says how to prove the advertised name by a DNS record. The flags of `roost serve` explain it.
type ACMEDNS struct {
	Provider           string
	Server, Key        string
	Secret, SecretFile string
	Resolver           string
}

// readACME checks the settings of ACME, and contacts nobody.
func (s *Server) readACME() (err error) {
	c := s.config
	s.acme = frontdoor.ACME{
		Host: hostOf(c.Advertise), Email: c.ACMEEmail, DirectoryURL: c.ACMEDirectory,
		CacheDir: filepath.Join(c.DataDir, acmeDir), Logger: c.Logger,
	}
	if c.ACMECA != "" {
		if s.acme.DirectoryRoots, err = readRoots("acme-ca", c.ACMECA); err != nil {
			return err
		}
	}
	if c.ACMEDNS != (ACMEDNS{}) {
		s.acme.DNS, err = c.ACMEDNS.solver()
	}
	return err
}

func (d ACMEDNS) solver() (solver *certmagic.DNS01Solver, err error) {
	solver = &certmagic.DNS01Solver{}
	solver.TTL = time.Minute
	if solver.DNSProvider, err = d.provider(); err != nil {
		return nil, err
	}
	if d.Resolver != "" {
		if !dialableHostPort(d.Resolver) {
			return nil, fmt.Errorf("--acme-dns-resolver %q is not a host and a port; write it like 192.0.2.53:53", d.Resolver)
		}
		solver.Resolvers = []string{d.Resolver}
		return solver, nil
	}
	// On a host without resolvers, certmagic would ask public ones that nobody has named.
	if own, err := dns.ClientConfigFromFile("/etc/resolv.conf"); err != nil || len(own.Servers) == 0 {
		return nil, errors.New("--acme-dns needs --acme-dns-resolver, as /etc/resolv.conf names no resolver")
	}
	return solver, nil
}

func (d ACMEDNS) provider() (certmagic.DNSProvider, error) {
	if d.Provider != "rfc2136" && d.Provider != "cloudflare" {
		return nil, fmt.Errorf("--acme-dns %q is unknown; use rfc2136 or cloudflare", d.Provider)
	}
	secret, err := d.secret()
	if err != nil {
		return nil, err
	}
	if d.Provider == "cloudflare" {
		if cmp.Or(d.Server, d.Key) != "" {
			return nil, errors.New("--acme-dns-server and --acme-dns-key are only for --acme-dns rfc2136")
		}
		return &cloudflare.Provider{APIToken: secret}, nil
	}
	algorithm, name, _ := strings.Cut(d.Key, ":")
	algorithm = dns.CanonicalName(algorithm)
	if _, valid := dns.IsDomainName(name); !valid || !slices.Contains([]string{dns.HmacSHA256, dns.HmacSHA384, dns.HmacSHA512}, algorithm) {
		return nil, errors.New("--acme-dns-key must be hmac-sha256, hmac-sha384 or hmac-sha512, a colon and the key's name; write it like hmac-sha256:roost")
	}
	if _, err := base64.StdEncoding.DecodeString(secret); err != nil {
		return nil, errors.New("the secret of --acme-dns-key is not base64; give only the secret, without the quotes or the lines around it")
	}
	if !dialableHostPort(d.Server) {
		return nil, fmt.Errorf("--acme-dns-server %q is not a host and a port; write it like ns1.example.com:53", d.Server)
	}
	return rfc2136{Server: d.Server, KeyName: dns.CanonicalName(name), Algorithm: algorithm, Secret: secret}, nil
}

func (d ACMEDNS) secret() (string, error) {
	if (d.Secret == "") == (d.SecretFile == "") {
		return "", errors.New("--acme-dns needs either ROOST_ACME_DNS_SECRET or --acme-dns-secret-file; give one")
	}
	if d.Secret != "" {
		return strings.TrimSpace(d.Secret), nil
	}
	data, err := readFlagFile("acme-dns-secret-file", d.SecretFile)
	secret := strings.TrimSpace(string(yamlfile.UTF8(data)))
	if err == nil && secret == "" {
		err = fmt.Errorf("--acme-dns-secret-file: %s is empty; put the secret in it", d.SecretFile)
	}
	return secret, err
}

// acmeCertificate starts to keep a certificate from an ACME CA. The port must be bound already.
func (s *Server) acmeCertificate(ctx context.Context) (settings *tls.Config, trustRoot string, err error) {
	c := s.config
	if c.TLSCA != "" {
		if trustRoot, err = readCertificates("tls-ca", c.TLSCA); err != nil {
			return nil, "", err
		}
	}
	if settings, err = frontdoor.ACMETLSConfig(ctx, s.acme); err != nil {
		return nil, "", fmt.Errorf("--acme: %w", err)
	}
	if u, err := url.Parse(s.URL); err == nil && cmp.Or(u.Port(), "443") != "443" && s.acme.DNS == nil {
		c.Logger.Warn("an ACME CA checks the name on TCP port 443, which is not the advertised port; forward that to --listen too", "url", s.URL)
	}
	return settings, trustRoot, nil
}

// checkIssued waits for the CA's certificate, and then checks it as machines will.
func (s *Server) checkIssued(ctx context.Context, settings *tls.Config, home joinargs.Home) {
	for {
		if served, err := settings.GetCertificate(&tls.ClientHelloInfo{}); err == nil {
			if err := verify(served, hostOf(home.URL), home.TrustRoot); err != nil {
				s.config.Logger.Error("machines will refuse the ACME certificate; name the root that issued it with --tls-ca", "error", err)
			}
			s.reportStranded(served)
			return
		}
		if !tasks.Sleep(ctx, time.Second) {
			return
		}
	}
}

// rfc2136 is a libdns provider that writes TXT records by dynamic updates, as BIND, Knot and
// PowerDNS take them.
type rfc2136 struct {
	// Server is the host and port of the zone's primary.
	Server string
	// KeyName, Algorithm and Secret are the TSIG key, with the names in canonical form and the secret in base64.
	KeyName, Algorithm, Secret string
}

// AppendRecords adds records to a zone.
func (p rfc2136) AppendRecords(ctx context.Context, zone string, records []libdns.Record) ([]libdns.Record, error) {
	return records, p.update(ctx, zone, records, (*dns.Msg).Insert)
}

// DeleteRecords removes exactly these records, and leaves any others of their names.
func (p rfc2136) DeleteRecords(ctx context.Context, zone string, records []libdns.Record) ([]libdns.Record, error) {
	return records, p.update(ctx, zone, records, (*dns.Msg).Remove)
}

func (p rfc2136) update(ctx context.Context, zone string, records []libdns.Record, change func(*dns.Msg, []dns.RR)) error {
	const allowedSkew = 300 // seconds, as RFC 8945 advises
	request := new(dns.Msg).SetUpdate(zone)
	for _, record := range records {
		r := record.RR()
		header := dns.RR_Header{Name: libdns.AbsoluteName(r.Name, zone), Rrtype: dns.TypeTXT, Ttl: uint32(r.TTL.Seconds())}
		change(request, []dns.RR{&dns.TXT{Hdr: header, Txt: []string{r.Data}}})
	}
	request.SetTsig(p.KeyName, p.Algorithm, allowedSkew, time.Now().Unix())
	client := dns.Client{Net: "tcp", Timeout: 30 * time.Second, TsigSecret: map[string]string{p.KeyName: p.Secret}}
	reply, _, err := client.ExchangeContext(ctx, request, p.Server)
	if reply != nil && reply.Rcode != dns.RcodeSuccess {
		return fmt.Errorf("%s refused the update with %s", p.Server, dns.RcodeToString[reply.Rcode])
	}
	return err
}
