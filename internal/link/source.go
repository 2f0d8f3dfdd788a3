package link

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/time/rate"
	grpcpeer "google.golang.org/grpc/peer"
)

// Source returns the IP of a connection's remote address, which on the link identifies a
// machine. It is invalid for anything but TCP.
func Source(remote net.Addr) netip.Addr {
	address, _ := remote.(*net.TCPAddr)
	return address.AddrPort().Addr().Unmap()
}

// CallSource returns the Source of a gRPC call.
func CallSource(ctx context.Context) netip.Addr {
	if caller, ok := grpcpeer.FromContext(ctx); ok {
		return Source(caller.Addr)
	}
	return netip.Addr{}
}

// LimitPerSource wraps a listener so that it closes, unseen, any connection beyond the limit
// of those open from one address. Accepted connections keep their CloseWrite method, and are closed
// when ctx ends.
func LimitPerSource(ctx context.Context, inner net.Listener, limit int) net.Listener {
	return &limitedListener{Listener: inner, ctx: ctx, limit: limit, open: map[netip.Addr]int{}}
}

type limitedListener struct {
	net.Listener
	ctx   context.Context
	limit int

	mu   sync.Mutex
	open map[netip.Addr]int
}

func (l *limitedListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if source := Source(conn.RemoteAddr()); l.acquire(source) {
			forget := context.AfterFunc(l.ctx, func() { conn.Close() })
			return &limitedConn{Conn: conn, release: sync.OnceFunc(func() { forget(); l.release(source) })}, nil
		}
		conn.Close()
	}
}

func (l *limitedListener) acquire(source netip.Addr) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.open[source] >= l.limit {
		return false
	}
	l.open[source]++
	return true
}

func (l *limitedListener) release(source netip.Addr) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.open[source]--; l.open[source] == 0 {
		delete(l.open, source)
	}
}

type limitedConn struct {
	net.Conn
	release func()
}

func (c *limitedConn) Close() error {
	c.release()
	return c.Conn.Close()
}

func (c *limitedConn) CloseWrite() error {
	return CloseWrite(c.Conn)
}

// CloseWrite ends the sending half of a connection, if it has halves.
func CloseWrite(conn net.Conn) error {
	if halves, ok := conn.(interface{ CloseWrite() error }); ok {
		return halves.CloseWrite()
	}
	return errors.ErrUnsupported
}

const forgetSourceAfter = 10 * time.Minute

// PerSource keeps a value for each sender that outlasts its connections, so that reconnecting
// earns no new allowance. Senders that stay quiet are forgotten in two generations.
type PerSource[T any] struct {
	// New makes the value of a sender that has none.
	New func() *T

	mu            sync.Mutex
	recent, older map[netip.Addr]*T
	rotated       time.Time
}

// Get returns the value of a sender.
func (s *PerSource[T]) Get(source netip.Addr) *T {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.rotated) > forgetSourceAfter {
		s.recent, s.older, s.rotated = map[netip.Addr]*T{}, s.recent, time.Now()
	}
	value := s.recent[source]
	if value == nil {
		if value = s.older[source]; value == nil {
			value = s.New()
		}
		s.recent[source] = value
	}
	return value
}

// Allowances gives each sender a rate of its own.
func Allowances(perSecond rate.Limit, burst int) *PerSource[rate.Limiter] {
	return &PerSource[rate.Limiter]{New: func() *rate.Limiter { return rate.NewLimiter(perSecond, burst) }}
}
