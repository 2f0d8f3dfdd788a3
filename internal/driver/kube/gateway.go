package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/roostmetal/roost/internal/driver/talos"
	"github.com/roostmetal/roost/internal/model/fleet"
)

const (
	// A machine that loses power closes nothing, so a quiet connection is pinged.
	pingAfter   = 3 * time.Second
	pingTimeout = 7 * time.Second
	idleTimeout = time.Minute
	// shunFor is how long a control plane that failed is tried last.
	shunFor       = 30 * time.Second
	streamBuffer  = 1 << 20
	maxHeaderSize = 256 << 10
	maxGateways   = 4096
)

// ErrUnreachable means that a request was not sent, or changed nothing.
var ErrUnreachable = errors.New("no control plane answers")

// Gateways keeps a Gateway for each cluster in use.
type Gateways struct {
	// Latest, if set, looks a cluster up again for each connection, as its CA may have been rotated.
	Latest func(name string) *fleet.Cluster

	dial          talos.Dialer
	controlPlanes func(cluster string) []netip.Addr
	byUUID        *lru.Cache[string, *Gateway]
}

// NewGateways returns gateways that try control planes in the order that controlPlanes gives.
func NewGateways(dial talos.Dialer, controlPlanes func(cluster string) []netip.Addr) *Gateways {
	byUUID, _ := lru.New[string, *Gateway](maxGateways) // fails only for a size below 1
	return &Gateways{dial: dial, controlPlanes: controlPlanes, byUUID: byUUID}
}

// Close ends idle connections.
func (gs *Gateways) Close() {
	for _, g := range gs.byUUID.Values() {
		g.shared.CloseIdleConnections()
	}
}

// To returns the gateway of a cluster.
func (gs *Gateways) To(cluster *fleet.Cluster) (*Gateway, error) {
	if g, ok := gs.byUUID.Get(cluster.UUID); ok {
		return g, nil
	}
	if _, err := adminTLS(cluster.Secrets); err != nil {
		return nil, err
	}
	g := &Gateway{
		controlPlanes: func() []netip.Addr { return gs.controlPlanes(cluster.Name) },
		shared:        gs.transport(cluster, "h2", "http/1.1"), upgrading: gs.transport(cluster, "http/1.1"),
		failed: map[netip.Addr]time.Time{},
	}
	g.shared.ForceAttemptHTTP2, g.upgrading.DisableKeepAlives = true, true
	if first, raced, _ := gs.byUUID.PeekOrAdd(cluster.UUID, g); raced {
		return first, nil
	}
	return g, nil
}

// dialError marks a failure that came before any of a request was sent.
type dialError struct{ error }

func (gs *Gateways) transport(cluster *fleet.Cluster, protocols ...string) *http.Transport {
	return &http.Transport{
		DialTLSContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			secrets := cluster.Secrets
			if gs.Latest != nil {
				if latest := gs.Latest(cluster.Name); latest != nil && latest.UUID == cluster.UUID {
					secrets = latest.Secrets
				}
			}
			trust, err := adminTLS(secrets)
			if err != nil {
				return nil, dialError{err}
			}
			trust.NextProtos = protocols
			conn, err := dialTLS(ctx, gs.dial, netip.MustParseAddrPort(address).Addr(), trust)
			if err != nil {
				return nil, dialError{brief(err)}
			}
			return conn, nil
		},
		DisableCompression: true, IdleConnTimeout: idleTimeout, MaxResponseHeaderBytes: maxHeaderSize,
		HTTP2: &http.HTTP2Config{SendPingTimeout: pingAfter, PingTimeout: pingTimeout, MaxReceiveBufferPerStream: streamBuffer},
	}
}

// Gateway sends requests to one cluster's API as its administrator, whatever host they name.
//
// A request moves on to the next control plane only if it cannot have changed anything.
type Gateway struct {
	controlPlanes func() []netip.Addr
	// HTTP/2 cannot switch protocols, so such a request gets a connection of its own.
	shared, upgrading *http.Transport

	mu     sync.Mutex
	failed map[netip.Addr]time.Time
}

// RoundTrip leaves the request's body for the caller to close.
func (g *Gateway) RoundTrip(r *http.Request) (*http.Response, error) {
	transport, repeatable := g.shared, r.Method == http.MethodGet && r.ContentLength == 0
	if r.Header.Get("Upgrade") != "" {
		transport, repeatable = g.upgrading, false
	}
	cause := errors.New("none is online")
	for _, address := range g.candidates() {
		attempt := r.Clone(r.Context())
		attempt.URL.Scheme, attempt.URL.Host, attempt.Host = "https", netip.AddrPortFrom(address, apiPort).String(), ""
		if r.Body != nil && r.Body != http.NoBody {
			attempt.Body = io.NopCloser(r.Body)
		}
		response, err := transport.RoundTrip(attempt)
		if err == nil || r.Context().Err() != nil {
			return response, err
		}
		g.shun(address)
		cause = brief(err)
		if _, unsent := errors.AsType[dialError](err); !unsent && !repeatable {
			return nil, fmt.Errorf("the control plane did not answer, and may have carried out the request: %w", cause)
		}
	}
	return nil, fmt.Errorf("%w: %w", ErrUnreachable, cause)
}

func (g *Gateway) candidates() []netip.Addr {
	addresses := g.controlPlanes()
	g.mu.Lock()
	defer g.mu.Unlock()
	maps.DeleteFunc(g.failed, func(_ netip.Addr, at time.Time) bool { return time.Since(at) > shunFor })
	slices.SortStableFunc(addresses, func(a, b netip.Addr) int { return g.failed[a].Compare(g.failed[b]) })
	return addresses
}

func (g *Gateway) shun(address netip.Addr) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.failed[address] = time.Now()
}
