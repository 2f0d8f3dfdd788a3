package relay

import (
	"context"
	"io"
	"net"
	"net/netip"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/roostmetal/roost/internal/link"
	"github.com/roostmetal/roost/internal/testkit/testtool"
)

var (
	member, stranger          = netip.MustParseAddr("127.0.0.1"), netip.MustParseAddr("127.0.0.2")
	healthy, refusing, silent = link.NewAddress(), link.NewAddress(), link.NewAddress()
)

// relayFixture has one healthy control plane, which answers once the client has finished.
type relayFixture struct {
	*Relay
	t             *testing.T
	controlPlanes []netip.Addr
	ports         map[uint16]net.Listener
	reached       chan struct{}
}

func (f *relayFixture) Admits(cluster string, source netip.Addr) bool {
	return cluster == "prod" && source == member
}

func (f *relayFixture) ControlPlanes(string) []netip.Addr { return f.controlPlanes }

func newRelayFixture(t *testing.T, controlPlanes ...netip.Addr) *relayFixture {
	t.Helper()
	f := &relayFixture{t: t, controlPlanes: controlPlanes, ports: map[uint16]net.Listener{}, reached: make(chan struct{}, maxRelayConns)}
	apiServer := testtool.Listen(t)
	go func() {
		for conn, err := apiServer.Accept(); err == nil; conn, err = apiServer.Accept() {
			f.reached <- struct{}{}
			go func() {
				defer conn.Close()
				request, _ := io.ReadAll(conn)
				_, _ = conn.Write(append([]byte("re: "), request...))
			}()
		}
	}()
	f.Relay = New(
		func(port uint16) (net.Listener, error) {
			f.ports[port] = testtool.Listen(t)
			return f.ports[port], nil
		},
		func(ctx context.Context, target netip.AddrPort) (net.Conn, error) {
			switch target {
			case netip.AddrPortFrom(healthy, 6443):
				return net.Dial("tcp", apiServer.Addr().String())
			case netip.AddrPortFrom(silent, 6443):
				<-ctx.Done()
			}
			return nil, syscall.ECONNREFUSED
		}, f)
	t.Cleanup(func() { f.Close() })
	require.NoError(t, f.Open("prod", 10000))
	return f
}

func (f *relayFixture) dial(source netip.Addr, port uint16) net.Conn {
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: source.AsSlice()}}
	conn, err := dialer.Dial("tcp", f.ports[port].Addr().String())
	require.NoError(f.t, err)
	require.NoError(f.t, conn.SetDeadline(time.Now().Add(20*time.Second)))
	f.t.Cleanup(func() { conn.Close() })
	return conn
}

// ask returns "" for a connection that was turned away.
func (f *relayFixture) ask(source netip.Addr, port uint16) string {
	conn := f.dial(source, port)
	_, _ = io.WriteString(conn, "hello")
	_ = link.CloseWrite(conn)
	answer, _ := io.ReadAll(conn)
	return string(answer)
}

func TestRelayFailsOverAndPassesHalfCloses(t *testing.T) {
	assert.Equal(t, "re: hello", newRelayFixture(t, refusing, silent, healthy).ask(member, 10000))
	assert.Empty(t, newRelayFixture(t, refusing).ask(member, 10000))
	assert.Empty(t, newRelayFixture(t).ask(member, 10000))
}

func TestRelayAdmitsOnlyMembers(t *testing.T) {
	f := newRelayFixture(t, healthy)
	require.NoError(t, f.Open("other", 10001))
	assert.Empty(t, f.ask(stranger, 10000))
	assert.Empty(t, f.ask(member, 10001))
	assert.Empty(t, f.reached)
}

func TestRelayBoundsConnectionsPerSource(t *testing.T) {
	f := newRelayFixture(t, healthy)
	for range maxRelayConns {
		f.dial(member, 10000)
		<-f.reached
	}
	assert.Empty(t, f.ask(member, 10000))
}

func TestRelayOpensOnceAndClosesConnections(t *testing.T) {
	f := newRelayFixture(t, healthy)
	first := f.ports[10000]
	require.NoError(t, f.Open("prod", 10000))
	assert.Same(t, first, f.ports[10000])

	held := f.dial(member, 10000)
	<-f.reached
	f.CloseCluster("prod")
	_, err := io.ReadAll(held)
	require.NoError(t, err)

	require.NoError(t, f.Open("prod", 10000))
	assert.Equal(t, "re: hello", f.ask(member, 10000))
	require.NoError(t, f.Close())
	assert.ErrorIs(t, f.Open("prod", 10000), net.ErrClosed)
}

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

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }
