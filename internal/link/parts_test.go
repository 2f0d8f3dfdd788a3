package link

import (
	"io"
	"net"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
)

func TestKeyText(t *testing.T) {
	// RFC 7748, section 6.1.
	private, err := ParseKey("dwdtCnMYpX08FsFyUbJmRd9ML4frwJkqsXf7pR25LCo=")
	require.NoError(t, err)
	assert.Equal(t, "hSDwCYkwp1R0i33ctD73Wg2/Og0mOBr066SpjqqbTmo=", private.Public().String())

	_, err = ParseKey("c2hvcnQ=")
	assert.Error(t, err)
}

func FuzzParseKey(f *testing.F) {
	f.Add(NewPrivateKey().String())
	f.Fuzz(func(t *testing.T, text string) {
		if key, err := ParseKey(text); err == nil {
			again, err := ParseKey(key.String())
			require.NoError(t, err)
			require.Equal(t, key, again)
		}
	})
}

func TestAdmitted(t *testing.T) {
	for name, tt := range map[string]struct {
		to       netip.Addr
		protocol tcpip.TransportProtocolNumber
		first    header.ICMPv6Type
		want     bool
	}{
		"TCP":            {ServerAddress, header.TCPProtocolNumber, 0, true},
		"ping":           {ServerAddress, header.ICMPv6ProtocolNumber, header.ICMPv6EchoRequest, true},
		"to a machine":   {NewAddress(), header.TCPProtocolNumber, 0, false},
		"UDP":            {ServerAddress, header.UDPProtocolNumber, 0, false},
		"a fragment":     {ServerAddress, header.IPv6FragmentHeader, 0, false},
		"an ICMP report": {ServerAddress, header.ICMPv6ProtocolNumber, header.ICMPv6DstUnreachable, false},
	} {
		ip := make(header.IPv6, header.IPv6MinimumSize+8)
		ip.Encode(&header.IPv6Fields{PayloadLength: 8, TransportProtocol: tt.protocol, DstAddr: tcpip.AddrFrom16(tt.to.As16())})
		ip.Payload()[0] = byte(tt.first)
		assert.Equal(t, tt.want, admitted(ip), name)
	}
}

func TestFullTunnelDropsInsteadOfWaiting(t *testing.T) {
	tunnels := newTunnels()
	open := func() (netip.AddrPort, *tunnelPipe) {
		virtual, pipe := NewVirtualAddress(), &tunnelPipe{outbound: make(chan []byte, tunnelSendQueue)}
		tunnels.allow(virtual, &peer{})
		_, err := tunnels.attach(virtual, pipe)
		require.NoError(t, err)
		return virtual, pipe
	}
	slow, slowPipe := open()
	other, otherPipe := open()
	for range 2 * tunnelSendQueue {
		tunnels.send([]byte("unread"), slow)
	}
	tunnels.send([]byte("on time"), other)
	assert.Len(t, slowPipe.outbound, tunnelSendQueue)
	assert.Equal(t, "on time", string(<-otherPipe.outbound))
}

func TestLimitPerSource(t *testing.T) {
	inner, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	listener := LimitPerSource(t.Context(), inner, 1)
	defer listener.Close()
	dial := func(source byte) net.Conn {
		dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, source)}}
		conn, err := dialer.Dial("tcp", inner.Addr().String())
		require.NoError(t, err)
		t.Cleanup(func() { conn.Close() })
		return conn
	}
	accept := func(want net.Conn) net.Conn {
		conn, err := listener.Accept()
		require.NoError(t, err)
		t.Cleanup(func() { conn.Close() })
		require.Equal(t, want.LocalAddr().String(), conn.RemoteAddr().String())
		return conn
	}

	first := accept(dial(1))
	excess := dial(1)
	accept(dial(2))
	_, err = excess.Read(make([]byte, 1))
	require.ErrorIs(t, err, io.EOF)

	first.Close()
	accept(dial(1))
}

func TestQuietSourcesAreForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := PerSource[int]{New: func() *int { return new(int) }}
		busy, quiet := netip.MustParseAddr("fd00::1"), netip.MustParseAddr("fd00::2")
		*table.Get(busy), *table.Get(quiet) = 1, 1
		for range 2 {
			time.Sleep(forgetSourceAfter + time.Second)
			assert.Equal(t, 1, *table.Get(busy))
		}
		assert.Zero(t, *table.Get(quiet))
	})
}
