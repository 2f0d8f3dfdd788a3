package link

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"

	"golang.zx2c4.com/wireguard/conn"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/proto/siderolink"
)

const (
	virtualAddressHeader = "x-siderolink-ipv6-addr"

	maxTunnelDatagram = 2048 // the MTU and WireGuard's framing, with room to spare
	tunnelSendQueue   = 256  // datagrams per stream
	tunnelInboundSize = 64   // datagrams from all streams; full means that the streams wait

	// A machine that has just booted sends its own handshake as the stream opens.
	tunnelCallDelay = 200 * time.Millisecond
)

var (
	errPeerNotAllowed = status.Error(codes.PermissionDenied, "peer not allowed")
	errPeerReplaced   = status.Error(codes.Aborted, "peer replaced")
	errShuttingDown   = status.Error(codes.Unavailable, "the server is shutting down")
)

// RegisterTunnel offers WireGuard over gRPC. The service needs no authentication of its own:
// it admits only the virtual addresses of peers, and WireGuard checks every packet.
func (h *Hub) RegisterTunnel(server grpc.ServiceRegistrar) {
	siderolink.RegisterWireGuardOverGRPCServiceServer(server, tunnelService{hub: h})
}

type tunnelService struct {
	siderolink.UnimplementedWireGuardOverGRPCServiceServer
	hub *Hub
}

type packetStream = siderolink.WireGuardOverGRPCService_CreateStreamServer

func virtualAddressOf(ctx context.Context) (virtual netip.AddrPort, err error) {
	names := metadata.ValueFromIncomingContext(ctx, virtualAddressHeader)
	if len(names) != 1 {
		return virtual, status.Errorf(codes.InvalidArgument, "a tunnel needs exactly one %s header", virtualAddressHeader)
	}
	if virtual, err = netip.ParseAddrPort(names[0]); err != nil {
		return virtual, status.Errorf(codes.InvalidArgument, "the %s header is not [address]:port", virtualAddressHeader)
	}
	return virtual, nil
}

// ExpectsTunnel reports whether a call's metadata names the tunnel of a peer.
func (h *Hub) ExpectsTunnel(ctx context.Context) bool {
	virtual, err := virtualAddressOf(ctx)
	return err == nil && h.bind.tunnels.owner(virtual) != nil
}

func (s tunnelService) CreateStream(stream packetStream) error {
	virtual, err := virtualAddressOf(stream.Context())
	if err != nil {
		return err
	}

	ctx, end := context.WithCancelCause(stream.Context())
	defer end(nil)
	pipe := &tunnelPipe{outbound: make(chan []byte, tunnelSendQueue), end: end}
	tunnels := s.hub.bind.tunnels
	p, err := tunnels.attach(virtual, pipe)
	if err != nil {
		return err
	}
	defer tunnels.detach(virtual, pipe)
	s.hub.caller.call(p, tunnelCallDelay)

	Beside("a tunnel", end, func() error { return tunnels.copyIn(ctx, stream, virtual) })
	Beside("a tunnel", end, func() error { return pipe.copyOut(ctx, stream) })
	<-ctx.Done()
	if err := context.Cause(ctx); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

// tunnels routes datagrams between the device and the open streams.
type tunnels struct {
	inbound chan tunnelDatagram
	closed  chan struct{}

	mu      sync.RWMutex
	allowed map[netip.AddrPort]*peer
	open    map[netip.AddrPort]*tunnelPipe
}

type tunnelDatagram struct {
	data []byte
	from netip.AddrPort
}

// tunnelPipe is the hub's handle on one stream.
type tunnelPipe struct {
	outbound chan []byte
	end      context.CancelCauseFunc
}

func newTunnels() *tunnels {
	return &tunnels{
		inbound: make(chan tunnelDatagram, tunnelInboundSize),
		closed:  make(chan struct{}),
		allowed: map[netip.AddrPort]*peer{},
		open:    map[netip.AddrPort]*tunnelPipe{},
	}
}

func (t *tunnels) owner(virtual netip.AddrPort) *peer {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.allowed[virtual]
}

func (t *tunnels) allow(virtual netip.AddrPort, p *peer) {
	if !virtual.IsValid() {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.allowed[virtual] = p
}

func (t *tunnels) forbid(virtual netip.AddrPort) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.allowed, virtual)
	if pipe := t.open[virtual]; pipe != nil {
		pipe.end(errPeerReplaced)
		delete(t.open, virtual)
	}
}

func (t *tunnels) attach(virtual netip.AddrPort, pipe *tunnelPipe) (*peer, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	select {
	case <-t.closed:
		return nil, errShuttingDown
	default:
	}
	p := t.allowed[virtual]
	if p == nil {
		return nil, errPeerNotAllowed
	}
	if earlier := t.open[virtual]; earlier != nil {
		earlier.end(errPeerReplaced)
	}
	t.open[virtual] = pipe
	return p, nil
}

func (t *tunnels) detach(virtual netip.AddrPort, pipe *tunnelPipe) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.open[virtual] == pipe {
		delete(t.open, virtual)
	}
}

func (t *tunnels) close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	close(t.closed)
	for _, pipe := range t.open {
		pipe.end(errShuttingDown)
	}
}

// send never waits: like a network, it drops what the stream cannot take.
func (t *tunnels) send(datagram []byte, to netip.AddrPort) {
	t.mu.RLock()
	pipe := t.open[to]
	t.mu.RUnlock()
	if pipe == nil {
		return
	}
	select {
	case pipe.outbound <- bytes.Clone(datagram):
	default:
	}
}

func (t *tunnels) receive(packets [][]byte, sizes []int, from []conn.Endpoint) (int, error) {
	select {
	case datagram := <-t.inbound:
		sizes[0], from[0] = copy(packets[0], datagram.data), endpoint{datagram.from}
		return 1, nil
	case <-t.closed:
		return 0, net.ErrClosed
	}
}

func (t *tunnels) copyIn(ctx context.Context, stream packetStream, virtual netip.AddrPort) error {
	for {
		packet, err := stream.Recv()
		if err != nil {
			return err
		}
		if len(packet.GetData()) > maxTunnelDatagram {
			return status.Errorf(codes.InvalidArgument, "a tunnel packet holds at most %d bytes", maxTunnelDatagram)
		}
		select {
		case t.inbound <- tunnelDatagram{packet.GetData(), virtual}:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (p *tunnelPipe) copyOut(ctx context.Context, stream packetStream) error {
	for {
		select {
		case datagram := <-p.outbound:
			if err := stream.Send(&siderolink.PeerPacket{Data: datagram}); err != nil {
				return err
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
