package doctor

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"golang.org/x/net/http/httpproxy"
	socks "golang.org/x/net/proxy"

	"github.com/roostmetal/roost/internal/model/joinargs"
)

var errProxyURL = errors.New("https_proxy is not a URL with a host and a port")

// proxyRefusal is the status with which a proxy answered CONNECT.
type proxyRefusal int

func (r proxyRefusal) Error() string { return fmt.Sprintf("%d %s", int(r), http.StatusText(int(r))) }

// checkProxy asks the proxy for the server both ways: Talos provisions by address, and opens the
// tunnel by name.
func (e *exam) checkProxy(ctx context.Context) Result {
	if _, err := e.proxyURL(); err != nil {
		return failed("%s", err).
			withFix("write it as http://USER:PASSWORD@HOST:PORT, with special characters in the password percent-encoded")
	}
	proxy := e.proxyInUse()
	switch {
	case proxy != nil:
	case e.variable("https_proxy") != "":
		return skipped("a machine bypasses the proxy for %s", e.endpoint())
	case e.variable("http_proxy") != "":
		return noted("the arguments set http_proxy, which the link ignores").
			withFix("add talos.environment=https_proxy=URL")
	default:
		return skipped("the arguments set no https_proxy")
	}

	connect := func(ctx context.Context, target string) error {
		if e.proxyFor(target) == nil {
			return nil
		}
		_, err := e.dial(ctx, target)
		return err
	}
	address, err := firstToWork(ctx, e.addresses, connect)
	if err != nil {
		return e.proxyFailure(proxy, address, err)
	}
	e.addresses = []string{address}
	if e.wantsTunnel && address != e.endpoint() {
		if err := connect(ctx, e.endpoint()); err != nil {
			return e.proxyFailure(proxy, e.endpoint(), err)
		}
	}
	if e.proxyFor(joinargs.EventSink) != nil {
		overlay := netip.PrefixFrom(netip.MustParseAddr(joinargs.ServerAddress), 64).Masked()
		return noted("%s connects to %s, but would also be sent the machine's events, which it cannot deliver", proxy.Host, e.endpoint()).
			withFix("add %s, 0.0.0.0 and the machines' subnets to no_proxy", overlay)
	}
	return passed("%s connects to %s", proxy.Host, e.endpoint())
}

func (e *exam) proxyFailure(proxy *url.URL, target string, err error) Result {
	refusal, answered := errors.AsType[proxyRefusal](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case untrusted:
		return failed("a machine would not trust the proxy %s: %s", proxy.Host, e.cause(err)).
			withFix("use the name in its certificate, and add its CA to the TrustedRootsConfig in talos.config.inline")
	case !answered:
		return failed("cannot reach %s through the proxy %s: %s", target, proxy.Host, e.cause(err)).
			withFix("check the scheme, host and port in https_proxy, and that the proxy runs and admits this network")
	case refusal == http.StatusProxyAuthRequired || refusal == http.StatusUnauthorized:
		problem := "refuses the user name or password"
		if proxy.User == nil {
			problem = "wants a user name and password"
		}
		return failed("the proxy %s %s (%s)", proxy.Host, problem, refusal).
			withFix("put the right ones in https_proxy, as %s://USER:PASSWORD@%s; Talos speaks only Basic authentication", proxy.Scheme, proxy.Host)
	case refusal >= http.StatusInternalServerError:
		return failed("the proxy %s cannot reach %s (%s)", proxy.Host, target, refusal).
			withFix("check that Roost runs, and that the proxy can resolve and reach it")
	}
	return failed("the proxy %s forbids CONNECT to %s (%s)", proxy.Host, target, refusal).
		withFix("allow CONNECT to port %s for both Roost's name and its addresses, or serve Roost on a port that is allowed, such as 443", e.port)
}

// proxyURL returns https_proxy, or nil if it is not set.
func (m *machine) proxyURL() (*url.URL, error) {
	text := m.variable("https_proxy")
	if text == "" {
		return nil, nil
	}
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	// Talos supplies no default port. An unescaped "/" or "#" makes a password look like a host.
	proxy, err := url.Parse(text)
	if err != nil || proxy.Hostname() == "" || proxy.Port() == "" || strings.Contains(proxy.Path+proxy.RawQuery+proxy.Fragment, "@") {
		return nil, errProxyURL
	}
	return proxy, nil
}

// proxyFor returns the proxy that a machine would use for a host and port, or nil.
func (m *machine) proxyFor(target string) *url.URL {
	proxy, _ := m.proxyURL()
	if proxy == nil {
		return nil
	}
	config := httpproxy.Config{HTTPSProxy: proxy.String(), NoProxy: m.variable("no_proxy")}
	proxy, _ = config.ProxyFunc()(&url.URL{Scheme: "https", Host: target}) // it fails only under CGI
	return proxy
}

// proxyInUse returns the proxy if any connection that the arguments ask for goes through it.
func (e *exam) proxyInUse() *url.URL {
	if e.wantsTunnel {
		return cmp.Or(e.proxyFor(e.addresses[0]), e.proxyFor(e.endpoint()))
	}
	return e.proxyFor(e.addresses[0])
}

// dial opens a TCP connection as a machine would. It lasts until ctx ends.
func (e *exam) dial(ctx context.Context, target string) (net.Conn, error) {
	if _, err := e.proxyURL(); err != nil {
		return nil, err
	}
	proxy := e.proxyFor(target)
	if proxy == nil {
		return e.dialDirect(ctx, "tcp", target)
	}
	conn, err := e.dialDirect(ctx, "tcp", proxy.Host)
	if err != nil {
		return nil, err
	}
	switch proxy.Scheme {
	case "socks5":
		var dialer socks.Dialer
		if dialer, err = socks.FromURL(proxy, dialled{conn}); err == nil {
			conn, err = dialer.Dial("tcp", target)
		}
	case "https":
		conn, err = connectThrough(tls.Client(conn, e.tlsConfig(proxy.Hostname())), proxy.User, target)
	default:
		conn, err = connectThrough(conn, proxy.User, target)
	}
	return conn, orTimeout(ctx, err)
}

// dialled hands the SOCKS client a connection that is already open.
type dialled struct{ conn net.Conn }

func (d dialled) Dial(string, string) (net.Conn, error) { return d.conn, nil }

func connectThrough(conn net.Conn, user *url.Userinfo, target string) (net.Conn, error) {
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: target}, Host: target, Header: http.Header{}}
	if user != nil {
		request.Header.Set("Proxy-Authorization", "Basic "+basicCredentials(user))
	}
	if err := request.Write(conn); err != nil {
		return nil, err
	}
	reader := bufio.NewReader(conn)
	response, err := http.ReadResponse(reader, request) //nolint:bodyclose // the body is the connection itself
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		return nil, proxyRefusal(response.StatusCode)
	}
	return bufferedConn{conn, reader}, nil
}

func basicCredentials(user *url.Userinfo) string {
	password, _ := user.Password()
	return base64.StdEncoding.EncodeToString([]byte(user.Username() + ":" + password))
}

// bufferedConn keeps what the server sent right behind the proxy's reply.
type bufferedConn struct {
	net.Conn
	reader *bufio.Reader
}

func (c bufferedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }
