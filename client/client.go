// Package client is the Go SDK for Roost. The command line uses nothing else to reach the server.
//
// A Client is safe for concurrent use. It connects on its first call and reconnects by itself.
// A call made while the server is away fails at once; only watches retry. Every error keeps its
// gRPC status, and a failure to connect or to sign in names the cause and the way out.
package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"

	"github.com/roostmetal/roost/client/siderov1"
)

// MaxMessageSize bounds one request or reply.
const MaxMessageSize = 64 << 20

// Client is a connection to one Roost server.
type Client struct {
	conn     *grpc.ClientConn
	endpoint string
	address  string
	// tls is nil on a cleartext connection.
	tls *tls.Config
	// signer is a service account's. It is nil for a person, whose key changes with each login.
	signer *siderov1.Signer
	person bool
}

// Option configures a Client.
type Option func(*settings) error

type settings struct {
	signer *siderov1.Signer
	person bool
	tls    *tls.Config
	dial   []grpc.DialOption
}

// WithServiceAccountKey signs every call with the value of OMNI_SERVICE_ACCOUNT_KEY.
func WithServiceAccountKey(value string) Option {
	return func(s *settings) error {
		name, key, err := siderov1.DecodeServiceAccount(value)
		if err != nil {
			return err
		}
		s.signer = &siderov1.Signer{Identity: name, Key: key}
		return nil
	}
}

// WithCAFile trusts the certificates in a PEM file, besides the system's.
func WithCAFile(path string) Option {
	return func(s *settings) error {
		pem, err := os.ReadFile(path)
		if err == nil {
			err = s.trust(pem)
		}
		if err != nil {
			return fmt.Errorf("CA file %s: %w; use ca.pem from the server's data directory", path, err)
		}
		return nil
	}
}

// WithCAPEM trusts PEM certificates, besides the system's.
func WithCAPEM(pem []byte) Option {
	return func(s *settings) error { return s.trust(pem) }
}

// WithInsecureSkipTLSVerify accepts any server certificate. Whoever can intercept the connection
// can then act as the caller.
func WithInsecureSkipTLSVerify() Option {
	return func(s *settings) error {
		s.tls.InsecureSkipVerify = true
		return nil
	}
}

// WithDialOptions adds gRPC options, which win over the client's own.
func WithDialOptions(options ...grpc.DialOption) Option {
	return func(s *settings) error {
		s.dial = append(s.dial, options...)
		return nil
	}
}

func (s *settings) trust(pem []byte) error {
	if s.tls.RootCAs == nil {
		var err error
		if s.tls.RootCAs, err = x509.SystemCertPool(); err != nil {
			s.tls.RootCAs = x509.NewCertPool()
		}
	}
	if !s.tls.RootCAs.AppendCertsFromPEM(pem) {
		return errors.New("no PEM certificate found")
	}
	return nil
}

// New returns a client for an endpoint: https://host[:port] or host[:port] for TLS, and grpc://
// or http:// for cleartext.
func New(endpoint string, opts ...Option) (*Client, error) {
	address, secure, err := ParseEndpoint(endpoint)
	if err != nil {
		return nil, err
	}
	s := settings{tls: &tls.Config{MinVersion: tls.VersionTLS12}}
	for _, apply := range opts {
		if err := apply(&s); err != nil {
			return nil, err
		}
	}
	c := &Client{endpoint: endpoint, address: address, signer: s.signer, person: s.person}
	transport := insecure.NewCredentials()
	if secure {
		c.tls, transport = s.tls, credentials.NewTLS(s.tls)
	}
	// gRPC's own ceiling of two minutes would leave a wait blind long after a restart.
	reconnect := backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: 3 * time.Second}
	dial := append([]grpc.DialOption{
		grpc.WithTransportCredentials(transport),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: 10 * time.Second}),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: time.Minute}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(MaxMessageSize), grpc.MaxCallSendMsgSize(MaxMessageSize)),
		grpc.WithChainUnaryInterceptor(c.explainUnary),
		grpc.WithChainStreamInterceptor(c.explainStream),
	}, s.dial...)
	if s.signer != nil {
		dial = append(dial,
			grpc.WithChainUnaryInterceptor(s.signer.UnaryInterceptor()),
			grpc.WithChainStreamInterceptor(s.signer.StreamInterceptor()))
	}
	// The name goes to the dialer as it is, so that a proxy can resolve it.
	if c.conn, err = grpc.NewClient("passthrough:///"+address, dial...); err != nil {
		return nil, fmt.Errorf("set up the connection to %s: %w", endpoint, err)
	}
	return c, nil
}

// ParseEndpoint returns the host:port that an endpoint means, and whether it uses TLS.
func ParseEndpoint(endpoint string) (address string, secure bool, err error) {
	text := endpoint
	if !strings.Contains(text, "://") {
		text = "https://" + text
	}
	u, err := url.Parse(text)
	switch {
	case err != nil || u.Hostname() == "":
	case u.Scheme == "https":
		return net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "443")), true, nil
	case u.Scheme == "grpc" || u.Scheme == "http":
		return net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "80")), false, nil
	}
	return "", false, fmt.Errorf("endpoint %q is not a server address; write it as https://roost.example.com:8443", endpoint)
}

// Endpoint returns the endpoint as it was given.
func (c *Client) Endpoint() string { return c.endpoint }

// Conn returns the signed connection, for services that have no sub-client.
func (c *Client) Conn() grpc.ClientConnInterface { return c.conn }

// Close ends the connection and every call on it.
func (c *Client) Close() error { return c.conn.Close() }

// httpGet asks the server's port for a path, with the trust that the client's calls have.
func (c *Client) httpGet(ctx context.Context, path string, header http.Header) (*http.Response, error) {
	scheme := "https"
	if c.tls == nil {
		scheme = "http"
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, scheme+"://"+c.address+path, nil)
	if err != nil {
		return nil, err
	}
	request.Header = header
	transport := &http.Transport{TLSClientConfig: c.tls.Clone(), Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true}
	return transport.RoundTrip(request)
}

const credentialsHelp = "load the server's admin.env with `set -a; source DATA_DIR/admin.env; set +a`, " +
	"or set OMNI_ENDPOINT and OMNI_SERVICE_ACCOUNT_KEY to what `roost serviceaccount create NAME` printed for an admin"

// What an Environment can lack.
var (
	ErrNoEndpoint    = errors.New("no server is named: OMNI_ENDPOINT is not set; " + credentialsHelp)
	ErrNoCredentials = errors.New("no credentials: OMNI_SERVICE_ACCOUNT_KEY is not set; " + credentialsHelp)
)

// Environment is what environment variables say about the server and the caller.
type Environment struct {
	// Endpoint comes from OMNI_ENDPOINT or ROOST_ENDPOINT. The first that is set wins.
	Endpoint string
	// ServiceAccountKey comes from SIDERO_, OMNI_ or ROOST_SERVICE_ACCOUNT_KEY.
	ServiceAccountKey string
	// CAFile comes from ROOST_CA_FILE.
	CAFile string
}

// ReadEnvironment reads the variables through getenv, such as os.Getenv. It drops the quotes and
// carriage returns that env files leave around values.
func ReadEnvironment(getenv func(string) string) Environment {
	first := func(names ...string) string {
		for _, name := range names {
			if value := strings.Trim(getenv(name), " \t\r\n\"'"); value != "" {
				return value
			}
		}
		return ""
	}
	return Environment{
		Endpoint:          first("OMNI_ENDPOINT", "ROOST_ENDPOINT"),
		ServiceAccountKey: first("SIDERO_SERVICE_ACCOUNT_KEY", "OMNI_SERVICE_ACCOUNT_KEY", "ROOST_SERVICE_ACCOUNT_KEY"),
		CAFile:            first("ROOST_CA_FILE"),
	}
}

// Connect returns a client for this environment. The options are applied after it.
func (e Environment) Connect(opts ...Option) (*Client, error) {
	if e.Endpoint == "" {
		return nil, ErrNoEndpoint
	}
	if e.ServiceAccountKey == "" {
		return nil, ErrNoCredentials
	}
	own := []Option{WithServiceAccountKey(e.ServiceAccountKey)}
	if e.CAFile != "" {
		own = append(own, WithCAFile(e.CAFile))
	}
	return New(e.Endpoint, append(own, opts...)...)
}

// FromEnv returns a client for the process's Environment.
func FromEnv(opts ...Option) (*Client, error) { return ReadEnvironment(os.Getenv).Connect(opts...) }
