// Package frontdoor owns Roost's one TLS port and the certificates for it.
//
// Connections are told apart once, by what the client offers in ALPN, so gRPC gets its own
// fast transport while browsers and kubectl get net/http. Nothing here authenticates anyone.
package frontdoor

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/mholt/acmez/v3"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/roostmetal/roost/internal/util/tasks"
)

// limits bounds what a stranger can hold before completing a handshake.
type limits struct {
	pending int           // handshakes in progress
	timeout time.Duration // for each
	grace   time.Duration // after which one gives up its place if a newcomer needs it
}

var defaultLimits = limits{pending: 1024, timeout: 10 * time.Second, grace: 2 * time.Second}

const (
	headerTimeout  = 10 * time.Second
	idleTimeout    = 2 * time.Minute
	maxHeaderBytes = 64 << 10
	acceptBackoff  = 100 * time.Millisecond

	plainHTTPAnswer = "HTTP/1.0 400 Bad Request\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\n" +
		"This is Roost, and this port speaks only TLS: use https:// instead of http://.\n"
)

// RPCServer is a gRPC server.
type RPCServer interface {
	http.Handler
	Serve(net.Listener) error
	Stop()
}

// Serve runs until ctx ends, which is not an error, or the listener fails. It has then
// stopped the gRPC server and closed the listener and every connection, hijacked ones too.
//
// TLS ends here, so the gRPC server must have no transport credentials of its own. The
// configuration's GetConfigForClient is not used.
func Serve(ctx context.Context, listener net.Listener, config *tls.Config, grpcServer RPCServer, handler http.Handler) error {
	return serve(ctx, listener, config, grpcServer, handler, defaultLimits)
}

func serve(parent context.Context, listener net.Listener, config *tls.Config, grpcServer RPCServer, handler http.Handler, limits limits) error {
	group, ctx := errgroup.WithContext(parent)
	d := &door{
		config: withRouting(config),
		limits: limits,
		slots:  make(chan struct{}, limits.pending),
		evict:  make(chan struct{}),
		grpc:   newHandoff(listener.Addr()),
		web:    newHandoff(listener.Addr()),
	}
	webServer := &http.Server{
		Handler:           withGRPCFallback(grpcServer, handler),
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ReadHeaderTimeout: headerTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		// Strangers can fill this log at will.
		ErrorLog: slog.NewLogLogger(slog.Default().Handler(), slog.LevelDebug),
	}

	group.Go(func() error { return errors.Join(grpcServer.Serve(d.grpc), grpc.ErrServerStopped) })
	group.Go(func() error { return webServer.Serve(d.web) })
	group.Go(func() error { return d.accept(ctx, listener) })
	<-ctx.Done()
	listener.Close()
	webServer.Close()
	grpcServer.Stop()
	if err := group.Wait(); parent.Err() == nil {
		return fmt.Errorf("stopped serving on %s: %w", listener.Addr(), err)
	}
	return nil
}

// LogPanics reports a handler's panic, which net/http would mention only among strangers' errors.
func LogPanics(handler http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer func() {
			cause := recover()
			if cause == nil {
				return
			}
			if err, _ := cause.(error); !errors.Is(err, http.ErrAbortHandler) {
				// The pattern and not the path, which may hold a secret.
				_ = tasks.Recovered(r.Pattern, cause)
			}
			panic(http.ErrAbortHandler)
		}()
		handler.ServeHTTP(w, r)
	})
}

// withGRPCFallback serves the gRPC clients, such as reverse proxies, that also offer HTTP/1.
func withGRPCFallback(grpcServer RPCServer, handler http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		contentType := r.Header.Get("Content-Type")
		if rest, ok := strings.CutPrefix(contentType, "application/grpc"); ok && !strings.HasPrefix(rest, "-web") {
			grpcServer.ServeHTTP(w, r)
			return
		}
		handler.ServeHTTP(w, r)
	})
}

// door completes the handshakes, and hands each connection to the gRPC server or the HTTP server.
// A handshake holds a place in slots. When none is free, a send on evict ends one that is past its grace.
type door struct {
	config    *tls.Config
	limits    limits
	slots     chan struct{}
	evict     chan struct{}
	grpc, web *handoff
}

func (d *door) accept(ctx context.Context, listener net.Listener) error {
	var handshakes sync.WaitGroup
	defer handshakes.Wait()
	for {
		raw, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return err
		}
		if err != nil { // out of file descriptors, most likely, which passes
			if !tasks.Sleep(ctx, acceptBackoff) {
				return ctx.Err()
			}
			continue
		}
		conn := &clientConn{Conn: raw, forget: context.AfterFunc(ctx, func() { raw.Close() })}

		// Every slot is freed soon after ctx ends, because its connection is closed.
		select {
		case d.slots <- struct{}{}:
		default:
			select {
			case d.slots <- struct{}{}:
			case d.evict <- struct{}{}:
				d.slots <- struct{}{}
			}
		}
		handshakes.Go(func() {
			defer func() { <-d.slots }()
			if tasks.Contain("a TLS handshake", func() { d.admit(ctx, conn) }) != nil {
				conn.Close()
			}
		})
	}
}

func (d *door) admit(ctx context.Context, conn *clientConn) {
	ctx, done := context.WithTimeout(ctx, d.limits.timeout)
	defer done()
	defer time.AfterFunc(d.limits.grace, func() {
		select {
		case <-d.evict:
			done()
		case <-ctx.Done():
		}
	}).Stop()

	secured := tls.Server(conn, d.config)
	if err := secured.HandshakeContext(ctx); err != nil {
		if notTLS, ok := errors.AsType[tls.RecordHeaderError](err); ok && notTLS.Conn != nil {
			answerPlainHTTP(conn)
		}
		conn.Close()
		return
	}
	switch {
	case secured.ConnectionState().NegotiatedProtocol == acmez.ACMETLS1Protocol:
		secured.Close() // the handshake was the whole proof
	case conn.offersOnlyH2:
		d.grpc.give(secured)
	default:
		d.web.give(secured)
	}
}

func answerPlainHTTP(conn *clientConn) {
	_ = conn.SetDeadline(time.Now().Add(time.Second))
	_, _ = io.WriteString(conn, plainHTTPAnswer)
	// Closing with the request unread would send a reset, which can overtake the answer.
	if tcp, ok := conn.Conn.(interface{ CloseWrite() error }); ok && tcp.CloseWrite() == nil {
		_, _ = io.CopyN(io.Discard, conn, maxHeaderBytes)
	}
}

// withRouting returns a configuration that offers both HTTP versions and notes on each
// clientConn what the client offered.
func withRouting(base *tls.Config) *tls.Config {
	config := base.Clone()
	config.NextProtos = append([]string{"h2", "http/1.1"}, base.NextProtos...)
	config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		offered := hello.SupportedProtos
		hello.Conn.(*clientConn).offersOnlyH2 = slices.Contains(offered, "h2") && !slices.Contains(offered, "http/1.1")
		return nil, nil
	}
	return config
}

// clientConn is an accepted connection, which is closed when serving ends.
type clientConn struct {
	net.Conn
	forget       func() bool
	offersOnlyH2 bool
}

func (c *clientConn) Close() error {
	c.forget()
	return c.Conn.Close()
}

// handoff is a listener whose connections were accepted elsewhere.
type handoff struct {
	address net.Addr
	conns   chan net.Conn
	closed  chan struct{}
	once    sync.Once
}

func newHandoff(address net.Addr) *handoff {
	return &handoff{address: address, conns: make(chan net.Conn), closed: make(chan struct{})}
}

func (h *handoff) give(conn net.Conn) {
	select {
	case h.conns <- conn:
	case <-h.closed:
		conn.Close()
	}
}

func (h *handoff) Accept() (net.Conn, error) {
	select {
	case conn := <-h.conns:
		return conn, nil
	case <-h.closed:
		return nil, net.ErrClosed
	}
}

func (h *handoff) Close() error {
	h.once.Do(func() { close(h.closed) })
	return nil
}

func (h *handoff) Addr() net.Addr { return h.address }
