package wglink

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"

	"golang.org/x/net/http/httpproxy"
	"golang.org/x/net/proxy"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
)

// API is a parsed siderolink.api value.
type API struct {
	Host      string
	Plaintext bool
	JoinToken string
	Tunnel    bool
	// Query is the whole of it. Any change to it is a new link config to Talos.
	Query string
}

// ParseAPI reads the URL as Talos does: only grpc:// or no scheme is plaintext, and the path is ignored.
// Its errors never repeat the URL, which holds the join token.
func ParseAPI(text string) (API, error) {
	if before, _, _ := strings.Cut(text, "?"); !strings.Contains(before, "://") {
		text = "grpc://" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" || strings.ContainsAny(u.Hostname(), "[]") {
		return API{}, errors.New("not a URL like https://host:port?jointoken=TOKEN")
	}
	query := u.Query()
	tunnel := query.Get("grpc_tunnel")
	return API{
		Host:      net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "443")),
		Plaintext: u.Scheme == "grpc",
		Query:     u.RawQuery,
		JoinToken: query.Get("jointoken"),
		Tunnel:    tunnel == "true" || tunnel == "y",
	}, nil
}

// Target is the server and all that it takes to reach it.
type Target struct {
	API
	// Roots are PEM certificates trusted besides the system's.
	Roots []string
	// Env holds the machine's proxy variables. Those of the process are never used.
	Env map[string]string
	// Resolve is the machine's resolver. It returns what to dial for a host. Nil leaves that to the process.
	Resolve func(host string) (string, error)
}

// locate is Resolve for a host and port.
func (t Target) locate(address string) (string, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil || t.Resolve == nil {
		return address, err
	}
	host, err = t.Resolve(host)
	return net.JoinHostPort(host, port), err
}

// Proxies returns what chooses the proxy for a URL, as a machine with these variables does.
func Proxies(env map[string]string) func(*url.URL) (*url.URL, error) {
	config := httpproxy.Config{
		HTTPProxy:  cmp.Or(env["HTTP_PROXY"], env["http_proxy"]),
		HTTPSProxy: cmp.Or(env["HTTPS_PROXY"], env["https_proxy"]),
		NoProxy:    cmp.Or(env["NO_PROXY"], env["no_proxy"]),
	}
	return config.ProxyFunc()
}

// ProxyFor returns the proxy that env chooses for a gRPC connection to host, or nil.
func ProxyFor(env map[string]string, host string) (*url.URL, error) {
	return Proxies(env)(&url.URL{Scheme: "https", Host: host})
}

// NewClient returns a gRPC client that holds no buffers while idle and connects only through dial.
func NewClient(host string, config *tls.Config, dial func(context.Context, string) (net.Conn, error)) (*grpc.ClientConn, error) {
	creds := insecure.NewCredentials()
	if config != nil {
		creds = credentials.NewTLS(config)
	}
	return grpc.NewClient("passthrough:///"+host, grpc.WithTransportCredentials(creds), grpc.WithContextDialer(dial),
		grpc.WithReadBufferSize(0))
}

func (t Target) connect() (*grpc.ClientConn, error) {
	if t.Plaintext {
		return NewClient(t.Host, nil, t.dial)
	}
	return NewClient(t.Host, t.tlsConfig(), t.dial)
}

func (t Target) tlsConfig() *tls.Config {
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	for _, root := range t.Roots {
		roots.AppendCertsFromPEM([]byte(root))
	}
	return &tls.Config{RootCAs: roots}
}

func (t Target) dial(ctx context.Context, host string) (net.Conn, error) {
	via, err := ProxyFor(t.Env, host)
	if err != nil {
		return nil, errors.New("the proxy variable is not a URL")
	}
	if via == nil {
		if host, err = t.locate(host); err != nil {
			return nil, err
		}
		return new(net.Dialer).DialContext(ctx, "tcp", host)
	}
	if _, err := t.locate(net.JoinHostPort(via.Hostname(), via.Port())); err != nil {
		return nil, err
	}
	if via.Scheme == "http" || via.Scheme == "https" {
		return t.dialHTTPProxy(ctx, via, host)
	}
	dialer, err := proxy.FromURL(via, proxy.Direct)
	socks, ok := dialer.(proxy.ContextDialer)
	if err != nil || !ok {
		return nil, fmt.Errorf("a proxy cannot have the scheme %q", via.Scheme)
	}
	return socks.DialContext(ctx, "tcp", host)
}

func (t Target) dialHTTPProxy(ctx context.Context, via *url.URL, host string) (net.Conn, error) {
	dial, port := new(net.Dialer).DialContext, "80"
	if via.Scheme == "https" {
		dial, port = (&tls.Dialer{Config: t.tlsConfig()}).DialContext, "443"
	}
	conn, err := dial(ctx, "tcp", net.JoinHostPort(via.Hostname(), cmp.Or(via.Port(), port)))
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()

	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: host}, Host: host, Header: http.Header{}}
	if via.User != nil {
		password, _ := via.User.Password()
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(via.User.Username()+":"+password)))
	}
	reader := bufio.NewReader(conn)
	if err = request.Write(conn); err == nil {
		err = readConnectReply(reader, request)
	}
	if err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("proxy %s: %w", via.Host, err)
	}
	return bufferedConn{conn, reader}, nil
}

func readConnectReply(reader *bufio.Reader, request *http.Request) error {
	response, err := http.ReadResponse(reader, request) //nolint:bodyclose // the body is the tunnel itself
	if err == nil && response.StatusCode != http.StatusOK {
		return fmt.Errorf("CONNECT refused: %s", response.Status)
	}
	return err
}

// bufferedConn keeps what the server sent right behind the proxy's reply.
type bufferedConn struct {
	net.Conn
	reader *bufio.Reader
}

func (c bufferedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }
