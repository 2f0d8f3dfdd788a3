package frontdoor

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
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
)

const acmeHost = "roost.localhost"

var briskPace = acmePace{firstRetry: 100 * time.Millisecond, lastRetry: time.Second, recheck: time.Hour}

func eventually(t *testing.T, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, time.Minute, 20*time.Millisecond)
}

// journal collects a log.
type journal struct{ testtool.Transcript }

func (j *journal) await(t *testing.T, want string) string {
	t.Helper()
	var text string
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		text = j.String()
		assert.Contains(c, text, want)
	}, time.Minute, 20*time.Millisecond)
	return text
}

func acmeSettings(t *testing.T, directoryURL string, roots *x509.CertPool) (ACME, *journal) {
	log := &journal{}
	return ACME{
		Host: acmeHost, Email: "ops@example.com", DirectoryURL: directoryURL, DirectoryRoots: roots,
		CacheDir: t.TempDir(), Logger: slog.New(slog.NewTextHandler(log, nil)),
	}, log
}

func startACMEDoor(ctx context.Context, t *testing.T, listener net.Listener, settings ACME) *testDoor {
	t.Helper()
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

	files := must(filepath.Glob(filepath.Join(settings.CacheDir, "*", "*.pem")))
	require.Len(t, files, 1)
	assert.Equal(t, os.FileMode(0o600), must(os.Stat(files[0])).Mode())
	require.NoError(t, os.Truncate(files[0], 100))
	_, err = restart(settings)
	assert.ErrorIs(t, err, ErrNoCertificateYet)
	log.await(t, "will be replaced")
}

func TestACMEExplainsAClosedPortThenRecoversAndRenews(t *testing.T) {
	t.Parallel()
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
	eventually(t, func() bool {
		now := d.served(acmeHost)
		return assert.NotNil(t, now, "renewal interrupts nothing") && !now.Equal(first)
	})
}

func TestACMEExplainsTroubleWithTheCA(t *testing.T) {
	limiting := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "7200")
		w.WriteHeader(http.StatusTooManyRequests)
		fmt.Fprint(w, `{"type": "urn:ietf:params:acme:error:rateLimited"}`)
	}))
	defer limiting.Close()
	roots := x509.NewCertPool()
	roots.AddCert(limiting.Certificate())
	gone := listen(t, "127.0.0.1:0")
	gone.Close()

	for want, ca := range map[string]pebble{
		`across restarts" retry_in=2h0m0s`: {directoryURL: limiting.URL, directoryRoots: roots},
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
