package frontdoor

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/acme"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/roostmetal/roost/internal/testkit/testtool"
	"github.com/roostmetal/roost/internal/util/pki"
)

const acmeHost = "roost.localhost"

var briskPace = acmePace{first: 100 * time.Millisecond, longest: time.Second}

func boundTo(listener net.Listener) netip.AddrPort { return listener.Addr().(*net.TCPAddr).AddrPort() }

// journal collects a log.
type journal struct{ testtool.Transcript }

func (j *journal) await(t *testing.T, want string) string {
	t.Helper()
	testtool.AwaitText(t, j, want)
	return j.String()
}

func acmeSettings(t *testing.T, directoryURL string, roots *x509.CertPool) (ACME, *journal) {
	log := &journal{}
	return ACME{
		Host: acmeHost, Email: "ops@example.com", DirectoryURL: directoryURL, DirectoryRoots: roots,
		Bound: boundTo(listen(t, "127.0.0.1:0")), CacheDir: t.TempDir(), Logger: slog.New(slog.NewTextHandler(log, nil)),
	}, log
}

func startACMEDoor(ctx context.Context, t *testing.T, listener net.Listener, settings ACME) *testDoor {
	t.Helper()
	settings.Bound = boundTo(listener)
	config, err := acmeTLSConfig(ctx, settings, briskPace)
	require.NoError(t, err)
	return startDoorWith(t, listener, config, nil, defaultLimits)
}

func TestACMECertificateServesEveryClientAndSurvivesARestart(t *testing.T) {
	t.Parallel()
	listener := listen(t, "127.0.0.1:0")
	ca := startPebble(t, listener, 90*day)
	settings, log := acmeSettings(t, ca.directoryURL, ca.directoryRoots)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	d := startACMEDoor(ctx, t, listener, settings)
	log.await(t, "obtained a TLS certificate")

	trusting := &tls.Config{RootCAs: ca.issuedRoots, ServerName: acmeHost}
	conn, err := grpc.NewClient(d.address, grpc.WithTransportCredentials(credentials.NewTLS(trusting)))
	require.NoError(t, err)
	defer conn.Close()
	_, err = grpc_health_v1.NewHealthClient(conn).Check(t.Context(), &grpc_health_v1.HealthCheckRequest{})
	require.NoError(t, err)
	assert.False(t, <-d.viaHTTP)
	browser := &http.Client{Transport: &http.Transport{TLSClientConfig: trusting, ForceAttemptHTTP2: true, DisableKeepAlives: true}}
	assert.Equal(t, "HTTP/2.0", get(t, browser, "https://"+d.address))

	issued := d.served(acmeHost)
	require.NotNil(t, issued)
	assert.True(t, issued.Equal(d.served("")), "without SNI")
	assert.True(t, issued.Equal(d.served("other.localhost")))
	assert.Nil(t, d.served(acmeHost, acme.ALPNProto), "the challenge is over")

	stop()
	restart := func(settings ACME) (*tls.Certificate, error) {
		config, err := ACMETLSConfig(ctx, settings) // ctx has ended, so only the cache can answer
		require.NoError(t, err)
		return config.GetCertificate(&tls.ClientHelloInfo{})
	}
	cached, err := restart(settings)
	require.NoError(t, err)
	assert.True(t, issued.Equal(cached.Leaf))

	otherCA := settings
	otherCA.DirectoryURL += "/production"
	_, err = restart(otherCA)
	assert.ErrorIs(t, err, ErrNoCertificateYet)

	files := must(filepath.Glob(filepath.Join(settings.CacheDir, "*", "certificates", "*", acmeHost, "*.key")))
	require.Len(t, files, 1)
	assert.Equal(t, os.FileMode(0o600), must(os.Stat(files[0])).Mode())
	require.NoError(t, os.Truncate(files[0], 100))
	_, err = restart(settings)
	assert.ErrorIs(t, err, ErrNoCertificateYet)
	log.await(t, "will be replaced")
}

// certmagic has one open challenge for each name in a process, so tests of one name take turns.
func TestACMEExplainsAClosedPortThenRecoversAndRenews(t *testing.T) {
	closed := listen(t, "127.0.0.1:0")
	ca := startPebble(t, closed, 4*time.Second)
	closed.Close()
	settings, log := acmeSettings(t, ca.directoryURL, ca.directoryRoots)
	config, err := acmeTLSConfig(t.Context(), settings, briskPace)
	require.NoError(t, err)
	assert.Contains(t, log.await(t, "make TCP port 443"), "urn:ietf:params:acme:error:", "the CA's own reason")

	d := startDoorWith(t, listen(t, closed.Addr().String()), config, nil, defaultLimits)
	log.await(t, "obtained a TLS certificate")
	first := d.served(acmeHost)
	require.NotNil(t, first)
	testtool.Await(t, "a renewal", func() bool {
		now := d.served(acmeHost)
		return assert.NotNil(t, now, "renewal interrupts nothing") && !now.Equal(first)
	})
}

func TestACMEKeepsTheAccountAndCertificateOfFormat1(t *testing.T) {
	listener := listen(t, "127.0.0.1:0")
	ca := startPebble(t, listener, 90*day)
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: ca.directoryRoots}, DisableKeepAlives: true}
	former := acme.Client{Key: pki.NewKey(), DirectoryURL: ca.directoryURL, HTTPClient: &http.Client{Transport: transport}}
	account, err := former.Register(t.Context(), &acme.Account{}, acme.AcceptTOS)
	require.NoError(t, err)
	upgrade := func(age time.Duration) (ACME, *journal, *x509.Certificate) {
		settings, log := acmeSettings(t, ca.directoryURL, ca.directoryRoots)
		settings.Email = "" // certmagic must not ask for one
		dir := filepath.Join(settings.CacheDir, fmt.Sprintf("%.8x", sha256.Sum256([]byte(ca.directoryURL))))
		stored := must(NewAuthority(time.Now()).issue([]string{acmeHost}, time.Now().Add(-age)))
		require.NoError(t, os.Mkdir(dir, 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(dir, "account.key"), keyPEM(former.Key), 0o600))
		require.NoError(t, os.WriteFile(filepath.Join(dir, acmeHost+".pem"), pairPEM(stored), 0o600))
		return settings, log, stored.Leaf
	}

	settings, _, stored := upgrade(0)
	keeper := must(newACMEKeeper(settings, briskPace))
	assert.True(t, stored.Equal(must(keeper.certificate(&tls.ClientHelloInfo{})).Leaf))
	assert.False(t, keeper.due(), "it needs no order")

	settings, log, stored := upgrade(80 * day)
	assert.True(t, stored.Equal(settings.Cached().Leaf))
	startACMEDoor(t.Context(), t, listener, settings)
	log.await(t, "obtained a TLS certificate")
	assert.False(t, stored.Equal(settings.Cached().Leaf), "the old file does not replace the renewal")
	accounts := must(filepath.Glob(filepath.Join(settings.CacheDir, "*", "acme", "*", "users", "*", "*.json")))
	require.Len(t, accounts, 1)
	assert.Contains(t, string(must(os.ReadFile(accounts[0]))), `"`+account.URI+`"`)
}

func TestACMEExplainsTroubleWithTheCA(t *testing.T) {
	limiting := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/problem+json")
		w.WriteHeader(http.StatusTooManyRequests)
		fmt.Fprint(w, `{"type": "urn:ietf:params:acme:error:rateLimited"}`)
	}))
	defer limiting.Close()
	roots := x509.NewCertPool()
	roots.AddCert(limiting.Certificate())
	gone := listen(t, "127.0.0.1:0")
	gone.Close()

	for want, ca := range map[string]pebble{
		`across restarts" retry_in=1h0m0s`: {directoryURL: limiting.URL, directoryRoots: roots},
		"give Roost the root certificate":  {directoryURL: limiting.URL, directoryRoots: x509.NewCertPool()},
		"let this host reach":              {directoryURL: "https://" + gone.Addr().String()},
	} {
		t.Run(want, func(t *testing.T) {
			settings, log := acmeSettings(t, ca.directoryURL, ca.directoryRoots)
			_, err := ACMETLSConfig(t.Context(), settings)
			require.NoError(t, err)
			assert.Equal(t, 1, strings.Count(log.await(t, want), "level=ERROR"))
		})
	}
}

func TestACMEKnowsNoCAButTheNamedOne(t *testing.T) {
	for _, named := range []string{"", "https://127.0.0.1:0"} {
		settings, _ := acmeSettings(t, named, nil)
		issuers := must(newACMEKeeper(settings, briskPace)).magic.Issuers // this calls nobody
		require.Len(t, issuers, 1)
		assert.Equal(t, cmp.Or(named, acme.LetsEncryptURL), issuers[0].(unattended).CA)
		assert.Empty(t, issuers[0].(unattended).TestCA)
	}
}

func TestACMERefusesUnusableSettings(t *testing.T) {
	ended, end := context.WithCancel(t.Context())
	end()
	for want, spoil := range map[string]func(*ACME){
		"127.0.0.1 is an IP address": func(a *ACME) { a.Host = "127.0.0.1" },
		"[::1] is an IP address":     func(a *ACME) { a.Host = "[::1]" },
		`"localhost" is none`:        func(a *ACME) { a.Host = "localhost" },
		`"../x.localhost" is none`:   func(a *ACME) { a.Host = "../x.localhost" },
		"not an email address":       func(a *ACME) { a.Email = "ops" },
		"must be an https URL":       func(a *ACME) { a.DirectoryURL = "http://127.0.0.1" },
		"needs a cache directory":    func(a *ACME) { a.CacheDir = "" },
	} {
		settings, _ := acmeSettings(t, "https://127.0.0.1:0", nil)
		spoil(&settings)
		_, err := ACMETLSConfig(ended, settings)
		assert.ErrorContains(t, err, want)
	}
}
