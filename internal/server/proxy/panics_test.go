package proxy

import (
	"crypto/tls"
	"net/netip"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

// faultyRoutes meet a bug in the first connection.
type faultyRoutes struct {
	*relayFixture
	connections atomic.Int32
}

func (r *faultyRoutes) ControlPlanes(cluster string) []netip.Addr {
	if r.connections.Add(1) == 1 {
		panic("a bug")
	}
	return r.relayFixture.ControlPlanes(cluster)
}

func TestAPanicCostsOneRelayedConnection(t *testing.T) {
	f := newRelayFixture(t, healthy)
	f.routes = &faultyRoutes{relayFixture: f}
	require.NoError(t, f.Open("prod", 10001))
	require.Empty(t, f.ask(member, 10001))
	require.Equal(t, "re: hello", f.ask(member, 10001))
}

func TestAPanicCostsOneHandshakeWithTrustd(t *testing.T) {
	listener, trust, stopped := listen(t), newTrust(t, "ours"), make(chan error)
	var handshakes atomic.Int32
	go func() {
		stopped <- ServeTrustd(t.Context(), listener, func(netip.Addr) (Trust, bool) {
			if handshakes.Add(1) == 1 {
				panic("a bug")
			}
			return trust, true
		})
	}()
	t.Cleanup(func() { <-stopped })
	shakeHands := func() error {
		conn, err := tls.Dial("tcp", listener.Addr().String(), &tls.Config{InsecureSkipVerify: true, NextProtos: []string{"h2"}})
		if err == nil {
			conn.Close()
		}
		return err
	}
	require.Error(t, shakeHands())
	require.NoError(t, shakeHands())
}
