// Package relay carries each cluster's Kubernetes endpoint to its control planes, for its members alone.
package relay

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/roostmetal/roost/internal/link"
	"github.com/roostmetal/roost/internal/util/tasks"
)

const (
	kubernetesPort = 6443

	maxRelayConns    = 256                    // per source and cluster
	relayBufferSize  = 8 << 10                // per direction; most connections are idle watches
	nextDialAfter    = 250 * time.Millisecond // before the next control plane is tried as well
	relayDialTimeout = 10 * time.Second
)

// Routes tells the relay about clusters. It is asked for every new connection.
type Routes interface {
	// Admits reports whether a link address is that of a member of the cluster.
	Admits(cluster string, source netip.Addr) bool
	// ControlPlanes returns link addresses, the preferred first.
	ControlPlanes(cluster string) []netip.Addr
}

// Relay is the Kubernetes endpoint of every cluster: one port each on the server's link
// address, passed on to a control plane without ending TLS.
type Relay struct {
	listen func(port uint16) (net.Listener, error)
	dial   func(context.Context, netip.AddrPort) (net.Conn, error)
	routes Routes

	running tasks.Group

	mu       sync.Mutex
	closed   bool
	clusters map[string]relayPort
}

type relayPort struct {
	port  uint16
	close func()
}

// New returns a relay with no open ports.
func New(listen func(port uint16) (net.Listener, error), dial func(context.Context, netip.AddrPort) (net.Conn, error), routes Routes) *Relay {
	return &Relay{listen: listen, dial: dial, routes: routes, clusters: map[string]relayPort{}}
}

// Open serves a cluster on a port. Repeating it changes nothing; a new port replaces the old.
func (r *Relay) Open(cluster string, port uint16) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return fmt.Errorf("cannot relay to cluster %q: %w", cluster, net.ErrClosed)
	}
	old, wasOpen := r.clusters[cluster]
	if wasOpen && old.port == port {
		return nil
	}
	listener, err := r.listen(port)
	if err != nil {
		return fmt.Errorf("cannot relay to cluster %q: %w", cluster, err)
	}
	if wasOpen {
		old.close()
	}
	ctx, cancel := context.WithCancel(context.Background())
	r.clusters[cluster] = relayPort{port: port, close: func() { cancel(); listener.Close() }}
	r.running.Go(func() { r.accept(ctx, cluster, link.LimitPerSource(ctx, listener, maxRelayConns)) })
	return nil
}

// CloseCluster frees a cluster's port at once, and ends its connections.
func (r *Relay) CloseCluster(cluster string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if open, ok := r.clusters[cluster]; ok {
		open.close()
		delete(r.clusters, cluster)
	}
}

// Close closes every cluster and waits for their connections to end.
func (r *Relay) Close() error {
	r.mu.Lock()
	r.closed = true
	for _, open := range r.clusters {
		open.close()
	}
	clear(r.clusters)
	r.mu.Unlock()
	r.running.Wait()
	return nil
}

func (r *Relay) accept(ctx context.Context, cluster string, listener net.Listener) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		r.running.Go(func() {
			defer client.Close()
			if !r.routes.Admits(cluster, link.Source(client.RemoteAddr())) {
				return
			}
			if server := r.dialFirst(ctx, r.routes.ControlPlanes(cluster)); server != nil {
				splice(ctx, client, server)
			}
		})
	}
}

// dialFirst returns a connection to whichever control plane answers first, or nil. Each is
// tried when the one before it has failed or kept silent for a moment.
func (r *Relay) dialFirst(ctx context.Context, controlPlanes []netip.Addr) net.Conn {
	ctx, cancel := context.WithTimeout(ctx, relayDialTimeout)
	defer cancel()
	results := make(chan net.Conn) // nil for a failure
	for pending := 0; pending > 0 || len(controlPlanes) > 0; {
		var impatience <-chan time.Time
		if len(controlPlanes) > 0 {
			target := netip.AddrPortFrom(controlPlanes[0], kubernetesPort)
			controlPlanes, pending, impatience = controlPlanes[1:], pending+1, time.After(nextDialAfter)
			r.running.Go(func() { r.offer(ctx, target, results) })
		}
		select {
		case conn := <-results:
			if conn != nil {
				return conn
			}
			pending--
		case <-impatience:
		case <-ctx.Done():
			return nil
		}
	}
	return nil
}

func (r *Relay) offer(ctx context.Context, target netip.AddrPort, results chan<- net.Conn) {
	conn, err := r.dial(ctx, target)
	if err != nil {
		conn = nil
	}
	select {
	case results <- conn:
	case <-ctx.Done():
		if conn != nil {
			conn.Close()
		}
	}
}

// splice copies both ways until both have ended. A clean end is passed on as such, so the
// other direction can finish; any failure ends both.
func splice(ctx context.Context, a, b net.Conn) {
	closeBoth := func() { a.Close(); b.Close() }
	defer closeBoth()
	defer context.AfterFunc(ctx, closeBoth)()

	pump := func(to, from net.Conn) {
		_, err := io.CopyBuffer(to, from, make([]byte, relayBufferSize))
		if errors.Join(err, link.CloseWrite(to)) != nil {
			closeBoth()
		}
	}
	var back tasks.Group
	back.Go(func() { pump(a, b) })
	pump(b, a)
	back.Wait()
}
