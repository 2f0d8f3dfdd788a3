package frontdoor

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
)

func TestMain(m *testing.M) {
	goleak.VerifyTestMain(m,
		goleak.IgnoreAnyFunction("github.com/caddyserver/certmagic.(*RingBufferRateLimiter).loop"), // one for each ACME account
		goleak.IgnoreAnyFunction("github.com/caddyserver/certmagic.keepLockfileFresh"),             // ends within 5 s
	)
}

type testDoor struct {
	address string
	roots   *x509.CertPool
	stop    func() error
	// viaHTTP tells, for each unary gRPC call, whether it came through net/http.
	viaHTTP chan bool
}

func rootsOf(authority *Authority) *x509.CertPool {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(authority.CertificatePEM())
	return roots
}

func startDoor(t *testing.T, limits limits) *testDoor {
	t.Helper()
	authority := NewAuthority(time.Now())
	return startDoorWith(t, listen(t, "127.0.0.1:0"), authority.TLSConfig([]string{"127.0.0.1"}), rootsOf(authority), limits)
}

func listen(t *testing.T, address string) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", address)
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener
}

func startDoorWith(t *testing.T, listener net.Listener, config *tls.Config, roots *x509.CertPool, limits limits) *testDoor {
	t.Helper()
	d := &testDoor{address: listener.Addr().String(), roots: roots, viaHTTP: make(chan bool, 8)}

	api := grpc.NewServer(grpc.UnaryInterceptor(func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
		d.viaHTTP <- ctx.Value(http.ServerContextKey) != nil
		return next(ctx, request)
	}))
	grpc_health_v1.RegisterHealthServer(api, health.NewServer())
	web := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/hijack" {
			conn, _, _ := http.NewResponseController(w).Hijack()
			_, _ = io.WriteString(conn, "!")
			return
		}
		assert.NotNil(t, r.TLS)
		_, _ = io.WriteString(w, r.Proto)
	})

	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan error)
	go func() { stopped <- serve(ctx, listener, config, api, web, limits) }()
	d.stop = sync.OnceValue(func() error { cancel(); return <-stopped })
	t.Cleanup(func() { assert.NoError(t, d.stop()) })
	return d
}

func (d *testDoor) client(t *testing.T, h2 bool) *http.Client {
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: d.roots}, ForceAttemptHTTP2: h2}
	t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, Timeout: 20 * time.Second}
}

// served returns the certificate that a handshake yields, or nil if it fails. An empty name sends no SNI.
func (d *testDoor) served(name string, protocols ...string) *x509.Certificate {
	conn, err := tls.Dial("tcp", d.address, &tls.Config{ServerName: name, NextProtos: protocols, InsecureSkipVerify: true})
	if err != nil {
		return nil
	}
	defer conn.Close()
	return conn.ConnectionState().PeerCertificates[0]
}

func get(t *testing.T, client *http.Client, url string) string {
	t.Helper()
	response, err := client.Get(url)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return string(body)
}

func (d *testDoor) dialSilently(t *testing.T) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", d.address)
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

func requireClosedByServer(t *testing.T, conn net.Conn) {
	t.Helper()
	require.NoError(t, conn.SetDeadline(time.Now().Add(20*time.Second)))
	_, err := io.ReadAll(conn)
	if failure, ok := err.(net.Error); ok { //nolint:errorlint // straight from the connection
		require.False(t, failure.Timeout())
	}
}

func TestEachClientReachesItsServer(t *testing.T) {
	d := startDoor(t, defaultLimits)
	assert.Equal(t, "HTTP/1.1", get(t, d.client(t, false), "https://"+d.address))
	assert.Equal(t, "HTTP/2.0", get(t, d.client(t, true), "https://"+d.address))
	assert.Contains(t, get(t, d.client(t, false), "http://"+d.address), "use https://")

	conn, err := grpc.NewClient(d.address, grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{RootCAs: d.roots})))
	require.NoError(t, err)
	defer conn.Close()
	_, err = grpc_health_v1.NewHealthClient(conn).Check(t.Context(), &grpc_health_v1.HealthCheckRequest{})
	require.NoError(t, err)
	assert.False(t, <-d.viaHTTP)

	const emptyMessage = "\x00\x00\x00\x00\x00"
	response, err := d.client(t, true).Post("https://"+d.address+grpc_health_v1.Health_Check_FullMethodName, "application/grpc", strings.NewReader(emptyMessage))
	require.NoError(t, err)
	defer response.Body.Close()
	_, err = io.ReadAll(response.Body)
	require.NoError(t, err)
	require.Equal(t, "0", response.Trailer.Get("Grpc-Status"))
	assert.True(t, <-d.viaHTTP)
}

func TestSilentConnectionTimesOut(t *testing.T) {
	d := startDoor(t, limits{pending: 8, timeout: 50 * time.Millisecond, grace: time.Hour})
	requireClosedByServer(t, d.dialSilently(t))
}

func TestSilentConnectionMakesWayWhenFull(t *testing.T) {
	d := startDoor(t, limits{pending: 1, timeout: time.Hour, grace: 50 * time.Millisecond})
	silent := d.dialSilently(t)
	assert.Equal(t, "HTTP/1.1", get(t, d.client(t, false), "https://"+d.address))
	requireClosedByServer(t, silent)
}

func TestStoppingClosesEverything(t *testing.T) {
	d := startDoor(t, limits{pending: 8, timeout: time.Hour, grace: time.Hour})
	silent := d.dialSilently(t)
	noPreface, err := tls.Dial("tcp", d.address, &tls.Config{RootCAs: d.roots, NextProtos: []string{"h2"}})
	require.NoError(t, err)
	defer noPreface.Close()
	hijacked, err := tls.Dial("tcp", d.address, &tls.Config{RootCAs: d.roots})
	require.NoError(t, err)
	defer hijacked.Close()
	_, err = io.WriteString(hijacked, "GET /hijack HTTP/1.1\r\nHost: roost\r\n\r\n")
	require.NoError(t, err)
	_, err = hijacked.Read(make([]byte, 1))
	require.NoError(t, err)

	require.NoError(t, d.stop())
	for _, conn := range []net.Conn{silent, noPreface, hijacked} {
		requireClosedByServer(t, conn)
	}
}

func TestLosingTheListenerIsAnError(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	listener.Close()
	assert.ErrorIs(t, Serve(t.Context(), listener, &tls.Config{}, grpc.NewServer(), http.NotFoundHandler()), net.ErrClosed)
}

func TestAPanicIsLoggedAndAnAbortIsNot(t *testing.T) {
	var logged strings.Builder
	mux := http.NewServeMux()
	mux.HandleFunc("/abort", func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	mux.HandleFunc("/setup/{secret}", func(http.ResponseWriter, *http.Request) { panic("a bug") })
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&logged, nil)))
	handler := LogPanics(mux)
	get := func(path string) {
		require.PanicsWithValue(t, http.ErrAbortHandler, func() {
			handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), http.MethodGet, path, nil))
		})
	}
	get("/abort")
	require.Empty(t, logged.String())
	get("/setup/planted")
	require.Contains(t, logged.String(), `subject=/setup/{secret} panic="a bug"`)
	require.NotContains(t, logged.String(), "planted")
}
