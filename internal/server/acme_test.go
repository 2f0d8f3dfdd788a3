package server_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"io"
	"net/http"
	"net/netip"
	"os/exec"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/roostmetal/roost/internal/link"
	"github.com/roostmetal/roost/internal/server"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/testkit/doctortest"
	"github.com/roostmetal/roost/internal/testkit/servertest"
	"github.com/roostmetal/roost/internal/testkit/testtool"
	"github.com/roostmetal/roost/proto/siderolink"
)

// acmeHost is resolved only by the test's own CA.
const acmeHost = "roost.localhost"

func trusting(t *testing.T, roots []byte, host string) *tls.Config {
	pool := x509.NewCertPool()
	require.True(t, pool.AppendCertsFromPEM(roots))
	return &tls.Config{RootCAs: pool, ServerName: host}
}

// withPebble starts Let's Encrypt's test CA, and returns the settings of a server that uses it.
func withPebble(t *testing.T, resolver string) (use func(*server.Config), stop func()) {
	program, dir, own := testtool.Program(t, "pebble"), t.TempDir(), issue(t, nil)
	var files server.Config
	fromFiles(t, []*certificate{own})(&files)
	listen, api, management := testtool.Address(t), testtool.Address(t), testtool.Address(t)
	port := int(netip.MustParseAddrPort(listen).Port())
	config, err := json.Marshal(map[string]map[string]any{"pebble": {
		"listenAddress": api, "managementListenAddress": management, "certificate": files.TLSCert, "privateKey": files.TLSKey, "tlsPort": port,
	}})
	require.NoError(t, err)
	command := exec.Command(program, "-config", write(t, config, dir, "config.json"), "-dnsserver", resolver)
	command.Env = []string{"PEBBLE_VA_NOSLEEP=1", "PEBBLE_WFE_NONCEREJECT=0"}
	command.Stdout, command.Stderr = t.Output(), t.Output()
	require.NoError(t, command.Start())
	stop = func() { _ = command.Process.Kill(); _ = command.Wait() }
	t.Cleanup(stop)

	web := &http.Client{Transport: &http.Transport{TLSClientConfig: trusting(t, encode(own), ""), DisableKeepAlives: true}}
	var root []byte
	for _, url := range []string{"https://" + api + "/dir", "https://" + management + "/roots/0"} {
		testtool.AwaitNoError(t, "Pebble", func() error {
			response, err := web.Get(url)
			if err == nil {
				defer response.Body.Close()
				root, err = io.ReadAll(response.Body)
			}
			return err
		})
	}
	return func(c *server.Config) {
		c.Listen, c.Advertise = listen, "https://"+acmeHost+":"+strconv.Itoa(port)
		c.ACME, c.ACMEEmail, c.ACMEDirectory, c.ACMECA = true, "ops@example.com", "https://"+api+"/dir", files.TLSCert
		c.TLSCA = write(t, root, dir, "root.pem")
	}, stop
}

func TestACertificateFromAPrivateACMECA(t *testing.T) {
	t.Parallel()
	var log servertest.Log
	acme, stopCA := withPebble(t, doctortest.ServeNames(t, doctortest.Socket(t), map[string]string{"*": "127.0.0.1"}))
	s := servertest.Start(t, acme, log.Capture(t))
	testtool.AwaitText(t, &log, "obtained a TLS certificate")
	root := read(t, s.Config.DataDir, "ca.pem")
	require.Equal(t, read(t, s.Config.TLSCA), root)
	provision := func() {
		t.Helper()
		conn, err := grpc.NewClient("passthrough:///"+s.Config.Listen, grpc.WithTransportCredentials(credentials.NewTLS(trusting(t, root, acmeHost))))
		require.NoError(t, err)
		defer conn.Close()
		_, err = siderolink.NewProvisionServiceClient(conn).Provision(t.Context(), &siderolink.ProvisionRequest{
			NodePublicKey: link.NewPrivateKey().String(), JoinToken: new(intent.DefaultToken(s.Store().Snapshot())),
		})
		require.NoError(t, err)
	}
	provision()

	t.Log("a restart needs no CA")
	stopCA()
	s.Restart()
	provision()
	require.NotContains(t, log.String(), "level=ERROR")

	t.Log("without its root, machines would refuse it")
	s.Config.TLSCA = ""
	s.Restart()
	testtool.AwaitText(t, &log, "name the root that issued it with --tls-ca")

	t.Log("a standby serves it too")
	s.Stop()
	standby := s.Config
	standby.Etcd.Endpoints = testtool.Listen(t).Addr().String() // it never answers
	keepStarting(t, standby)
	awaitHealthy(t, standby, trusting(t, root, acmeHost))
}

// zone is a DNS server that has no addresses, so that a CA cannot connect to any of its names.
type zone struct {
	updates, queries string
	mu               sync.Mutex
	records          []dns.RR
}

const zoneName, zoneSecret = "dns.localhost.", "c2VjcmV0"

func startZone(t *testing.T) *zone {
	listener, socket := testtool.Listen(t), doctortest.Socket(t)
	z := &zone{updates: listener.Addr().String(), queries: socket.LocalAddr().String()}
	for _, s := range []*dns.Server{{Listener: listener}, {PacketConn: socket}} {
		started := make(chan struct{})
		s.Handler, s.TsigSecret, s.NotifyStartedFunc = z, map[string]string{"roost.": zoneSecret}, func() { close(started) }
		s.MsgAcceptFunc = func(dns.Header) dns.MsgAcceptAction { return dns.MsgAccept }
		go func() { _ = s.ActivateAndServe() }()
		<-started
		t.Cleanup(func() { _ = s.Shutdown() })
	}
	return z
}

func (z *zone) ServeDNS(w dns.ResponseWriter, request *dns.Msg) {
	z.mu.Lock()
	defer z.mu.Unlock()
	reply, question := new(dns.Msg).SetReply(request), request.Question[0]
	switch {
	case request.Opcode != dns.OpcodeUpdate:
		soa := &dns.SOA{Hdr: dns.RR_Header{Name: zoneName, Rrtype: dns.TypeSOA, Class: dns.ClassINET}, Ns: zoneName, Mbox: zoneName}
		reply.Answer = slices.DeleteFunc(append([]dns.RR{soa}, z.records...), func(r dns.RR) bool {
			return r.Header().Name != question.Name || r.Header().Rrtype != question.Qtype
		})
	case request.IsTsig() == nil || w.TsigStatus() != nil:
		reply.Rcode = dns.RcodeNotAuth
	case request.Ns[0].Header().Class == dns.ClassNONE:
		z.records = nil
	default:
		z.records = append(z.records, request.Ns...)
	}
	_ = w.WriteMsg(reply)
}

func TestACertificateByDNSForARoostThatTheCACannotReach(t *testing.T) {
	t.Parallel()
	const host = "roost.dns.localhost"
	var log servertest.Log
	z := startZone(t)
	acme, _ := withPebble(t, z.queries)
	s := servertest.Start(t, acme, log.Capture(t), func(c *server.Config) {
		c.Advertise = "https://" + host
		c.ACMEDNS = server.ACMEDNS{Provider: "rfc2136", Server: z.updates, Key: "hmac-sha256:Roost", Secret: "d3Jvbmc=", Resolver: z.queries}
	})
	testtool.AwaitText(t, &log, "refused the update with NOTAUTH")
	require.Contains(t, log.String(), "write the TXT record _acme-challenge."+host)

	s.Config.ACMEDNS.Secret, s.Config.ACMEDNS.SecretFile = "", write(t, []byte("\ufeff"+zoneSecret+"\r\n"), t.TempDir(), "secret")
	s.Restart()
	testtool.AwaitText(t, &log, "obtained a TLS certificate")
	awaitHealthy(t, s.Config, trusting(t, read(t, s.Config.TLSCA), host))
	require.NotContains(t, log.String(), zoneSecret)
	z.mu.Lock()
	defer z.mu.Unlock()
	require.Empty(t, z.records)
}

func TestBadACMESettingsNameTheirFlag(t *testing.T) {
	t.Parallel()
	junk := write(t, []byte("junk"), t.TempDir(), "junk")
	byDNS := func(spoil func(*server.ACMEDNS)) func(*server.Config) {
		return func(c *server.Config) {
			c.ACMEDNS = server.ACMEDNS{Provider: "rfc2136", Server: "127.0.0.1:1", Key: "hmac-sha256:roost", Secret: zoneSecret, Resolver: "127.0.0.1:1"}
			spoil(&c.ACMEDNS)
		}
	}
	for want, spoil := range map[string]func(*server.Config){
		"--acme needs --advertise":      func(c *server.Config) { c.Advertise = "" },
		"--acme: ACME needs a DNS name": func(c *server.Config) { c.Advertise = "https://127.0.0.1" },
		"not an email address":          func(c *server.Config) { c.ACMEEmail = "ops" },
		"need --acme":                   func(c *server.Config) { c.ACME = false },
		"exclude each other":            func(c *server.Config) { c.TLSCert, c.TLSKey = junk, junk },
		"--acme-ca " + junk:             func(c *server.Config) { c.ACMECA = junk },
		"--tls-ca " + junk:              func(c *server.Config) { c.TLSCA = junk },
		"use rfc2136 or cloudflare":     byDNS(func(d *server.ACMEDNS) { d.Provider = "" }),
		"only for --acme-dns rfc2136":   byDNS(func(d *server.ACMEDNS) { d.Provider = "cloudflare" }),
		"--acme-dns-server":             byDNS(func(d *server.ACMEDNS) { d.Server = "" }),
		"--acme-dns-key must be":        byDNS(func(d *server.ACMEDNS) { d.Key = "roost" }),
		"is not base64":                 byDNS(func(d *server.ACMEDNS) { d.Secret = "?" }),
		"--acme-dns-secret-file; give":  byDNS(func(d *server.ACMEDNS) { d.SecretFile = junk }),
		"--acme-dns-resolver":           byDNS(func(d *server.ACMEDNS) { d.Resolver = "127.0.0.1" }),
	} {
		config := server.Config{
			DataDir: t.TempDir(), Listen: "127.0.0.1:0", WireGuardListen: "127.0.0.1:0", ImageFactory: "http://127.0.0.1:0",
			ACME: true, Advertise: "https://" + acmeHost, ACMEDirectory: "https://127.0.0.1:0",
		}
		spoil(&config)
		require.ErrorContains(t, refusal(t, config), want)
	}
}
