package link_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"io"
	"net"
	"net/netip"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/internal/link"
	"github.com/roostmetal/roost/internal/testkit/testtool"
	"github.com/roostmetal/roost/proto/siderolink"
)

func TestTrafficFlowsBothWays(t *testing.T) {
	bothTransports(t, func(t *testing.T, tunnel bool) {
		s := startServer(t, link.Config{})
		m := s.join(t, tunnel)
		assert.Equal(t, m.connected(), s.Status(m.Address))
		assert.False(t, s.LastSeen(m.Address).IsZero())

		conn := s.dial(t, m)
		sent := make([]byte, 2<<20)
		rand.Read(sent)
		go func() {
			_, _ = conn.Write(sent)
			_ = link.CloseWrite(conn)
		}()
		echoed, err := io.ReadAll(conn)
		require.NoError(t, err)
		assert.True(t, bytes.Equal(sent, echoed))

		_, accepted := s.accept(t, m, 8090)
		assert.Equal(t, m.Address, link.Source(accepted.RemoteAddr()))

		_, err = s.Dial(t.Context(), netip.AddrPortFrom(m.Address, 1))
		assert.ErrorIs(t, err, syscall.ECONNREFUSED)
	})
}

func TestAnUploadRegainsItsSpeedAfterAnOutage(t *testing.T) {
	t.Parallel()
	s := startServer(t, link.Config{})
	m := s.join(t, true)
	conn := s.dial(t, m)

	// The window grows until all of the data, about 170 packets, is in flight at once.
	sent, echoed := make([]byte, 200_000), make([]byte, 200_000)
	rand.Read(sent)
	for range 2 {
		_, err := conn.Write(sent)
		require.NoError(t, err)
		_, err = io.ReadFull(conn, echoed)
		require.NoError(t, err)
	}

	before := s.RetransmissionTimeouts()
	m.wire.cut.Store(true)
	rand.Read(sent)
	_, err := conn.Write(sent)
	require.NoError(t, err)
	testtool.Await(t, "a retransmission", func() bool { return s.RetransmissionTimeouts() > before })
	m.wire.cut.Store(false)

	_, err = io.ReadFull(conn, echoed)
	require.NoError(t, err)
	assert.True(t, bytes.Equal(sent, echoed))
	assert.Less(t, s.RetransmissionTimeouts()-before, uint64(15), "lost packets each waited for a timeout")
}

func TestDialFailsWithoutASession(t *testing.T) {
	s := startServer(t, link.Config{})
	absent := newMachine(false)
	require.NoError(t, s.SetPeer(absent.Peer))
	for _, m := range []*machine{absent, newMachine(false)} {
		_, err := s.Dial(t.Context(), m.echoAddress())
		assert.ErrorIs(t, err, link.ErrNotConnected)
		assert.True(t, s.LastSeen(m.Address).IsZero())
	}
}

func TestSetPeerRefuses(t *testing.T) {
	s := startServer(t, link.Config{})
	known := s.join(t, true)
	address, key := link.NewAddress(), link.NewPrivateKey().Public()
	assert.ErrorIs(t, s.SetPeer(link.Peer{Address: address, PublicKey: known.PublicKey}), link.ErrKeyInUse)
	for name, peer := range map[string]link.Peer{
		"another's tunnel":     {Address: address, PublicKey: key, Virtual: known.Virtual},
		"the server's key":     {Address: address, PublicKey: s.PublicKey()},
		"no key":               {Address: known.Address},
		"the server's address": {Address: link.ServerAddress, PublicKey: key},
		"a foreign address":    {Address: netip.MustParseAddr("fd00::2"), PublicKey: key},
		"a real tunnel name":   {Address: address, PublicKey: key, Virtual: s.UDPAddr()},
		"a virtual endpoint":   {Address: address, PublicKey: key, Endpoint: known.Virtual},
	} {
		assert.Error(t, s.SetPeer(peer), name)
	}
	s.dial(t, known)
}

func TestSetPeerAgainChangesNothing(t *testing.T) {
	bothTransports(t, func(t *testing.T, tunnel bool) {
		s := startServer(t, link.Config{})
		m := s.join(t, tunnel)
		conn := s.dial(t, m)
		stale := m.Peer
		stale.Endpoint = s.UDPAddr()
		require.NoError(t, s.SetPeer(stale))
		requireEcho(t, conn)
		assert.Equal(t, m.connected(), s.Status(m.Address))
		assert.Empty(t, s.changes)
	})
}

func TestNewKeyEndsTheOldBoot(t *testing.T) {
	bothTransports(t, func(t *testing.T, tunnel bool) {
		s := startServer(t, link.Config{})
		old, bystander := s.join(t, tunnel), s.join(t, tunnel)
		dialled, other := s.dial(t, old), s.dial(t, bystander)
		_, accepted := s.accept(t, old, 8090)

		rebooted := newMachine(false)
		rebooted.Address, rebooted.Virtual = old.Address, old.Virtual
		require.NoError(t, s.SetPeer(rebooted.Peer))
		assert.Equal(t, link.Status{Address: old.Address, PublicKey: rebooted.PublicKey}, s.nextChange(t))
		requireBroken(t, dialled)
		requireBroken(t, accepted)
		requireEcho(t, other)

		rebooted.boot(t, s)
		assert.Equal(t, rebooted.connected(), s.nextChange(t))
		s.dial(t, rebooted)
		assert.NoError(t, s.SetPeer(link.Peer{Address: link.NewAddress(), PublicKey: old.PublicKey}), "the old key is free again")
	})
}

func TestRemovePeer(t *testing.T) {
	s := startServer(t, link.Config{})
	m := s.join(t, true)
	conn := s.dial(t, m)
	s.RemovePeer(m.Address)
	assert.False(t, s.nextChange(t).Connected)
	requireBroken(t, conn)
	assert.Equal(t, link.Status{Address: m.Address}, s.Status(m.Address))
	_, err := s.openStream(t.Context(), t, m.Virtual.String()).Recv()
	assert.Equal(t, codes.PermissionDenied, status.Code(err))
}

func TestSilentPeerDiesAndRevives(t *testing.T) {
	bothTransports(t, func(t *testing.T, tunnel bool) {
		s := startServer(t, link.Config{DeadAfter: 2 * time.Second})
		m := s.join(t, tunnel)
		go func() {
			for ctx := t.Context(); ctx.Err() == nil; <-time.After(50 * time.Millisecond) {
				m.hub.SendKeepalive()
			}
		}()
		conn := s.dial(t, m)

		m.wire.cut.Store(true)
		_, err := s.Dial(t.Context(), m.echoAddress())
		require.ErrorIs(t, err, link.ErrNotConnected, "a dial in progress ends with the session")
		dead := m.connected()
		dead.Connected = false
		assert.Equal(t, dead, s.nextChange(t))
		requireBroken(t, conn)

		m.wire.cut.Store(false)
		assert.Equal(t, m.connected(), s.nextChange(t))
	})
}

func TestQuietPeerIsProbedAndNotDisconnected(t *testing.T) {
	t.Parallel()
	s := startServer(t, link.Config{DeadAfter: 9 * time.Second})
	m := s.join(t, false) // it has no keepalive timer, so it speaks only when spoken to
	joined := s.LastSeen(m.Address)
	testtool.Await(t, "a later packet", func() bool { return s.LastSeen(m.Address).After(joined.Add(time.Second)) })
	assert.Empty(t, s.changes)
}

func TestRoamingIsReported(t *testing.T) {
	s := startServer(t, link.Config{})
	m := s.join(t, false)
	m.plugIn(t, s)
	m.hub.SendKeepalive()
	assert.Equal(t, m.connected(), s.nextChange(t))
	s.dial(t, m)
}

// The machine sends nothing unasked here, so only the hub can have started the handshakes.
func TestRestartsBringMachinesBack(t *testing.T) {
	bothTransports(t, func(t *testing.T, tunnel bool) {
		s := startServer(t, link.Config{})
		m := s.join(t, tunnel)
		held, _ := s.accept(t, m, 8092)

		for range 3 {
			m.wire.cut.Store(true) // as with kill -9, the machine hears no goodbye
			require.NoError(t, s.Close())
			s = startServer(t, s.config)
			m.wire.cut.Store(false)
			require.NoError(t, s.SetPeer(m.Peer))
			if tunnel {
				m.plugIn(t, s)
			}
			require.Equal(t, m.connected(), s.nextChange(t))
			s.dial(t, m)
		}

		listener, err := s.Listen(8092)
		require.NoError(t, err)
		defer listener.Close()
		_, err = held.Write([]byte("a log line"))
		require.NoError(t, err)
		requireBroken(t, held)
	})
}

func TestMachinesReachOnlyTheServerAsThemselves(t *testing.T) {
	t.Parallel()
	s := startServer(t, link.Config{})
	m, neighbour := s.join(t, false), s.join(t, false)

	// The impostor has a valid key, and sends from an address that is not that key's.
	impostor := newMachine(false)
	require.NoError(t, s.SetPeer(impostor.Peer))
	impostor.Address = neighbour.Address
	impostor.boot(t, s)
	require.True(t, s.nextChange(t).Connected)

	listener, err := s.Listen(8090)
	require.NoError(t, err)
	defer listener.Close()
	service := netip.AddrPortFrom(link.ServerAddress, 8090)
	for from, to := range map[*machine]netip.AddrPort{m: neighbour.echoAddress(), impostor: service} {
		ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
		_, err := from.net.DialContextTCPAddrPort(ctx, to)
		cancel()
		assert.ErrorIs(t, err, context.DeadlineExceeded)
	}
	conn, err := m.net.DialContextTCPAddrPort(t.Context(), service)
	require.NoError(t, err)
	conn.Close()
}

func TestListenerLifecycle(t *testing.T) {
	s := startServer(t, link.Config{})
	m := s.join(t, false)
	s.accept(t, m, 10000)
	listener, err := s.Listen(10000)
	require.NoError(t, err, "a port reopens while its old connections live")
	_, err = s.Listen(10000)
	require.ErrorIs(t, err, syscall.EADDRINUSE)

	accepted := make(chan error)
	go func() {
		_, err := listener.Accept()
		accepted <- err
	}()
	require.NoError(t, s.Close())
	assert.ErrorIs(t, await(t, accepted), net.ErrClosed)
	assert.ErrorIs(t, s.SetPeer(m.Peer), net.ErrClosed)
	assert.Empty(t, s.changes, "closing disconnects nobody")
}

func TestTunnelAdmission(t *testing.T) {
	s := startServer(t, link.Config{})
	m := newMachine(true)
	require.NoError(t, s.SetPeer(m.Peer))

	for name, want := range map[string]codes.Code{
		link.NewVirtualAddress().String(): codes.PermissionDenied,
		m.Virtual.Addr().String():         codes.InvalidArgument,
	} {
		_, err := s.openStream(t.Context(), t, name).Recv()
		assert.Equal(t, want, status.Code(err), name)
	}

	first := s.openStream(t.Context(), t, m.Virtual.String())
	_, err := first.Recv() // the hub's handshake
	require.NoError(t, err)
	second := s.openStream(t.Context(), t, m.Virtual.String())
	assert.Equal(t, codes.Aborted, status.Code(drain(first)))

	require.NoError(t, second.Send(&siderolink.PeerPacket{Data: make([]byte, 4096)}))
	assert.Equal(t, codes.InvalidArgument, status.Code(drain(second)))
}

func drain(stream siderolink.WireGuardOverGRPCService_CreateStreamClient) error {
	for {
		if _, err := stream.Recv(); err != nil {
			return err
		}
	}
}

func TestBlockedOnChangeHoldsUpOnlyItsOwnPeer(t *testing.T) {
	stuck := newMachine(false)
	release, changes := make(chan struct{}), make(chan link.Status, 64)
	s := startServer(t, link.Config{OnChange: func(status link.Status) {
		if status.Address == stuck.Address {
			<-release
		}
		changes <- status
	}})
	s.changes = changes

	order := map[link.Key]int{}
	for i := range 100 {
		stuck.PublicKey = link.NewPrivateKey().Public()
		order[stuck.PublicKey] = i
		require.NoError(t, s.SetPeer(stuck.Peer))
	}
	s.join(t, false)

	close(release)
	for last, seen := 0, 1; last < 99; seen++ {
		next := order[s.nextChange(t).PublicKey]
		require.Greater(t, next, last)
		require.LessOrEqual(t, seen, 17, "the backlog is bounded")
		last = next
	}
}

func TestReconnectsLeaveNoGoroutines(t *testing.T) {
	s := startServer(t, link.Config{})
	s.join(t, true)
	baseline := goleak.IgnoreCurrent()
	for range 200 {
		m := newMachine(true)
		require.NoError(t, s.SetPeer(m.Peer))
		stream := s.openStream(t.Context(), t, m.Virtual.String())
		require.NoError(t, stream.CloseSend())
		require.ErrorIs(t, drain(stream), io.EOF)
		s.RemovePeer(m.Address)
	}
	goleak.VerifyNone(t, baseline)
}

// BenchmarkMemoryPerPeer measures what the hub holds for a peer before any connection.
func BenchmarkMemoryPerPeer(b *testing.B) {
	const peers = 2000
	inUse := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapInuse + stats.StackInuse)
	}
	for b.Loop() {
		s := startServer(b, link.Config{})
		before := inUse()
		for range peers {
			require.NoError(b, s.SetPeer(newMachine(false).Peer))
		}
		b.ReportMetric((inUse()-before)/peers/1024, "KiB/peer")
	}
}
