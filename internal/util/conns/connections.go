// Package conns keeps the connections that a process accepts within its file descriptors.
package conns

import (
	"container/list"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// MaxStrangers is how many connections stay open on which no caller has proved who they are.
const MaxStrangers = 4096

// Connections bounds the connections that listeners accept. At the bound a newcomer displaces the
// oldest stranger, so a flood locks nobody out and ends no known caller's connection.
type Connections struct {
	// Max counts strangers and known callers together.
	Max int

	mu        sync.Mutex
	open      int
	strangers list.List
}

// Accepted is the bound that all listeners of this process share, since they share its file
// descriptors. A quarter of those is kept back: etcd ends the process if it cannot open a file.
var Accepted = &Connections{Max: descriptorLimit() - max(descriptorLimit()/4, 32)}

var fullNotices = rate.Sometimes{Interval: time.Minute}

// Bound returns a listener whose connections count towards Max.
func (c *Connections) Bound(listener net.Listener) net.Listener { return boundListener{listener, c} }

// Welcome ends a connection's time as a stranger. The connection is found by its local address.
func Welcome(local net.Addr) {
	if address, ok := local.(countedAddr); ok {
		owner := address.conn.owner
		owner.mu.Lock()
		defer owner.mu.Unlock()
		owner.strangers.Remove(address.conn.place)
	}
}

// WelcomeRequest is Welcome for the connection that a request came on.
func WelcomeRequest(r *http.Request) {
	local, _ := r.Context().Value(http.LocalAddrContextKey).(net.Addr)
	Welcome(local)
}

type boundListener struct {
	net.Listener
	owner *Connections
}

func (l boundListener) Accept() (net.Conn, error) {
	for {
		accepted, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		conn := &countedConn{Conn: accepted, owner: l.owner}
		displaced := l.owner.add(conn)
		if displaced != nil {
			displaced.Close()
		}
		if displaced != conn {
			return conn, nil
		}
		fullNotices.Do(func() {
			slog.Warn("refused a connection, as known callers hold all that the descriptor limit allows; raise it with LimitNOFILE or ulimit -n", "connections", l.owner.Max)
		})
	}
}

// add returns the stranger who must make room, which may be the newcomer.
func (c *Connections) add(conn *countedConn) (displaced *countedConn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.open++
	conn.place = c.strangers.PushBack(conn)
	if c.open <= c.Max && c.strangers.Len() <= MaxStrangers {
		return nil
	}
	return c.strangers.Remove(c.strangers.Front()).(*countedConn)
}

type countedConn struct {
	net.Conn
	owner  *Connections
	place  *list.Element
	closed sync.Once
}

// countedAddr is how a call finds its connection.
type countedAddr struct {
	net.Addr
	conn *countedConn
}

func (c *countedConn) LocalAddr() net.Addr { return countedAddr{c.Conn.LocalAddr(), c} }

// CloseWrite lets a server finish its answer to a client that is still sending.
func (c *countedConn) CloseWrite() error {
	if tcp, ok := c.Conn.(*net.TCPConn); ok {
		return tcp.CloseWrite()
	}
	return nil
}

func (c *countedConn) Close() error {
	c.closed.Do(func() {
		c.owner.mu.Lock()
		defer c.owner.mu.Unlock()
		c.owner.open--
		c.owner.strangers.Remove(c.place)
	})
	return c.Conn.Close()
}
