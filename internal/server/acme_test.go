package server_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"io"
	"net/http"
	"net/netip"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/roostmetal/roost/internal/link"
	"github.com/roostmetal/roost/internal/server"
	"github.com/roostmetal/roost/internal/state/intent"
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
func withPebble(t *testing.T) (use func(*server.Config), stop func()) {
	program, dir, own := testtool.Program(t, "pebble"), t.TempDir(), issue(t, nil)
	var files server.Config
	fromFiles(t, []*certificate{own})(&files)
	listen, api, management := testtool.Address(t), testtool.Address(t), testtool.Address(t)
	port := int(netip.MustParseAddrPort(listen).Port())
	config, err := json.Marshal(map[string]map[string]any{"pebble": {
		"listenAddress": api, "managementListenAddress": management, "certificate": files.TLSCert, "privateKey": files.TLSKey, "tlsPort": port,
	}})
	require.NoError(t, err)
	command := exec.Command(program, "-config", write(t, config, dir, "config.json"), "-dnsserver", testtool.LoopbackDNS(t))
	command.Env = []string{"PEBBLE_VA_NOSLEEP=1", "PEBBLE_WFE_NONCEREJECT=0"}
	command.Stdout, command.Stderr = t.Output(), t.Output()
	require.NoError(t, command.Start())
	stop = func() { _ = command.Process.Kill(); _ = command.Wait() }
	t.Cleanup(stop)

	web := &http.Client{Transport: &http.Transport{TLSClientConfig: trusting(t, encode(own), ""), DisableKeepAlives: true}}
	var root []byte
	for _, url := range []string{"https://" + api + "/dir", "https://" + management + "/roots/0"} {
		require.Eventually(t, func() bool {
			response, err := web.Get(url)
			if err != nil {
				return false
			}
			defer response.Body.Close()
			root, err = io.ReadAll(response.Body)
			return err == nil
		}, time.Minute, 20*time.Millisecond)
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
	acme, stopCA := withPebble(t)
	s := servertest.Start(t, acme, log.Capture(t))
	s.Await("the certificate", func() bool { return strings.Contains(log.String(), "obtained a TLS certificate") })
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
	s.Await("the error", func() bool { return strings.Contains(log.String(), "name the root that issued it with --tls-ca") })
}

func TestBadACMESettingsNameTheirFlag(t *testing.T) {
	t.Parallel()
	junk := write(t, []byte("junk"), t.TempDir(), "junk")
	for want, spoil := range map[string]func(*server.Config){
		"--acme needs --advertise":      func(c *server.Config) { c.Advertise = "" },
		"--acme: ACME needs a DNS name": func(c *server.Config) { c.Advertise = "https://127.0.0.1" },
		"not an email address":          func(c *server.Config) { c.ACMEEmail = "ops" },
		"need --acme":                   func(c *server.Config) { c.ACME = false },
		"exclude each other":            func(c *server.Config) { c.TLSCert, c.TLSKey = junk, junk },
		"--acme-ca " + junk:             func(c *server.Config) { c.ACMECA = junk },
		"--tls-ca " + junk:              func(c *server.Config) { c.TLSCA = junk },
	} {
		config := server.Config{
			DataDir: t.TempDir(), Listen: "127.0.0.1:0", WireGuardListen: "127.0.0.1:0", ImageFactory: "http://127.0.0.1:0",
			ACME: true, Advertise: "https://" + acmeHost, ACMEDirectory: "https://127.0.0.1:0",
		}
		spoil(&config)
		require.ErrorContains(t, refusal(t, config), want)
	}
}
