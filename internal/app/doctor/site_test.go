package doctor_test

import (
	"bufio"
	"crypto/tls"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/app/doctor"
	"github.com/roostmetal/roost/internal/model/joinargs"
	"github.com/roostmetal/roost/internal/server"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/testkit/doctortest"
	"github.com/roostmetal/roost/internal/testkit/servertest"
)

const (
	password = "open-sesame"
	noProxy  = "talos.environment=no_proxy=fdae:41e4:649b:9303::/64"
	// Loopback is never proxied, so a name behind the proxy needs another address. Only the test's
	// proxy is asked for it, and connects to loopback instead.
	farAddress = "192.0.2.10"
)

// site is a server, and the name and time servers of the network that the doctor runs in.
type site struct {
	*servertest.Server
	t       *testing.T
	port    string
	token   string
	root    string
	options doctor.Options
}

// newSite starts a server that is called roost.test, on loopback.
func newSite(t *testing.T, changes ...func(*server.Config)) *site {
	t.Parallel()
	s := &site{t: t, Server: servertest.Start(t, changes...)}
	_, s.port, _ = net.SplitHostPort(s.Config.Listen)
	s.Config.Advertise = "https://roost.test:" + s.port
	s.Restart()
	s.token, s.root = intent.DefaultToken(s.Store().Snapshot()), string(mustRead(t, s.Env["ROOST_CA_FILE"]))
	s.options = doctor.Options{Timeout: 30 * time.Second}
	s.resolveTo("127.0.0.1")
	s.setClock(0)
	return s
}

func (s *site) resolveTo(address string) {
	names := map[string]string{"roost.test": address, "alias.test": address, "proxy.test": "127.0.0.1", "time.test": "127.0.0.1"}
	s.options.DNSServers = []string{doctortest.ServeNames(s.t, doctortest.Socket(s.t), names)}
}

func (s *site) setClock(offset time.Duration) {
	s.options.NTPServers = []string{doctortest.ServeTime(s.t, doctortest.Socket(s.t), offset)}
}

func (s *site) args(tunnel bool) string {
	return strings.Join(joinargs.Home{URL: s.URL, TrustRoot: s.root}.KernelArgs(s.token, tunnel), " ")
}

// examine runs the doctor, and checks that it keeps the secrets.
func (s *site) examine(args ...string) doctor.Report {
	s.t.Helper()
	s.options.KernelArgs = strings.Join(args, " ")
	report, err := doctor.Run(s.t.Context(), s.options)
	require.NoError(s.t, err)
	require.NotContains(s.t, fmt.Sprint(report), s.token)
	require.NotContains(s.t, fmt.Sprint(report), "sesame")
	return report
}

// requireReport checks the statuses in order, and that the first failure or else the whole report
// has these words.
func requireReport(t *testing.T, report doctor.Report, statuses string, words ...string) {
	t.Helper()
	var got []string
	for _, result := range report {
		got = append(got, string(result.Status))
	}
	require.Equal(t, statuses, strings.Join(got, " "), "%+v", report)
	text := fmt.Sprint(report)
	if first, failed := report.FirstFailure(); failed {
		require.NotEmpty(t, first.Fix)
		text = fmt.Sprint(first)
	}
	for _, word := range words {
		require.Contains(t, text, word)
	}
}

// behindProxy puts the server behind a proxy that wants the password and connects to the allowed
// hosts. It returns the arguments for that proxy.
func (s *site) behindProxy(allowed ...string) string {
	return s.behindProxyOfKind("http", func(conn net.Conn) { s.serveConnect(conn, allowed) })
}

func (s *site) behindProxyOfKind(scheme string, serve func(net.Conn)) string {
	s.resolveTo(farAddress)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(s.t, err)
	var running sync.WaitGroup
	s.t.Cleanup(func() {
		listener.Close()
		running.Wait()
	})
	running.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			running.Go(func() { serve(conn) })
		}
	})
	return fmt.Sprintf("talos.environment=https_proxy=%s://site:%s@proxy.test:%d", scheme, password, listener.Addr().(*net.TCPAddr).Port)
}

func (s *site) serveConnect(conn net.Conn, allowed []string) {
	defer conn.Close()
	request, err := http.ReadRequest(bufio.NewReader(conn))
	if err != nil {
		return
	}
	answer := func(code int) { fmt.Fprintf(conn, "HTTP/1.1 %d %s\r\n\r\n", code, password) }
	if request.Header.Get("Proxy-Authorization") != "Basic "+base64.StdEncoding.EncodeToString([]byte("site:"+password)) {
		answer(http.StatusProxyAuthRequired)
		return
	}
	if !slices.Contains(allowed, request.URL.Hostname()) {
		answer(http.StatusForbidden)
		return
	}
	upstream, err := net.Dial("tcp", "127.0.0.1:"+s.port)
	if err != nil {
		answer(http.StatusBadGateway)
		return
	}
	answer(http.StatusOK)
	relay(conn, upstream)
}

// serveSOCKS asks for no password, and leads every connection to the server.
func (s *site) serveSOCKS(conn net.Conn) {
	defer conn.Close()
	// The greeting and the request each come in one piece.
	for _, reply := range [][]byte{{5, 0}, {5, 0, 0, 1, 0, 0, 0, 0, 0, 0}} {
		_, _ = conn.Read(make([]byte, 512))
		_, _ = conn.Write(reply)
	}
	if upstream, err := net.Dial("tcp", "127.0.0.1:"+s.port); err == nil {
		relay(conn, upstream)
	}
}

func relay(conn, upstream net.Conn) {
	defer upstream.Close()
	go func() { _, _ = io.Copy(conn, upstream) }()
	_, _ = io.Copy(upstream, conn)
}

// front is a load balancer that ends TLS, and passes on what intercept does not answer.
type front struct {
	http1     bool
	intercept func(http.ResponseWriter, *http.Request) bool
}

// behind returns the home that machines have when a front stands before the server.
func (s *site) behind(f front) joinargs.Home {
	transport := &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, ForceAttemptHTTP2: true}
	s.t.Cleanup(transport.CloseIdleConnections)
	forward := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "https", Host: "127.0.0.1:" + s.port})
	forward.Transport = transport
	balancer := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if f.intercept == nil || !f.intercept(w, r) {
			forward.ServeHTTP(w, r)
		}
	}))
	balancer.EnableHTTP2 = !f.http1
	balancer.StartTLS()
	s.t.Cleanup(balancer.Close)
	return joinargs.Home{URL: balancer.URL, TrustRoot: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: balancer.Certificate().Raw}))}
}

func mustRead(t *testing.T, path string) []byte {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return data
}

// pack returns documents, each given without its apiVersion, as a config for the command line.
func pack(t *testing.T, documents ...string) string {
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1))
	require.NoError(t, err)
	text := "apiVersion: v1alpha1\n" + strings.Join(documents, "\n---\napiVersion: v1alpha1\n")
	return base64.StdEncoding.EncodeToString(encoder.EncodeAll([]byte(text), nil))
}
