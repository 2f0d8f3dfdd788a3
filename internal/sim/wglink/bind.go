package wglink

import (
	"bytes"
	"context"
	"errors"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"golang.zx2c4.com/wireguard/conn"
	"google.golang.org/grpc/metadata"

	"github.com/roostmetal/roost/proto/siderolink"
)

const (
	datagramQueue = 256
	maxDatagram   = 2048
)

// bind carries WireGuard's datagrams to its only peer, over whichever transport is current.
type bind struct {
	// cut reports that nothing gets in or out.
	cut    func() bool
	send   atomic.Pointer[func([]byte)]
	inbox  chan []byte
	closed chan struct{}
	// endTransport is used by the link's goroutine only.
	endTransport func()
}

func newBind(cut func() bool) *bind {
	return &bind{cut: cut, inbox: make(chan []byte, datagramQueue), endTransport: func() {}}
}

func (b *bind) Open(uint16) ([]conn.ReceiveFunc, uint16, error) {
	closed := make(chan struct{})
	b.closed = closed
	return []conn.ReceiveFunc{func(packets [][]byte, sizes []int, from []conn.Endpoint) (int, error) {
		select {
		case datagram := <-b.inbox:
			sizes[0], from[0] = copy(packets[0], datagram), onlyPeer{}
			return 1, nil
		case <-closed:
			return 0, net.ErrClosed
		}
	}}, 0, nil
}

func (b *bind) Close() error {
	if b.closed != nil {
		close(b.closed)
		b.closed = nil
	}
	return nil
}

func (b *bind) Send(datagrams [][]byte, _ conn.Endpoint) error {
	if send := b.send.Load(); send != nil && !b.cut() {
		for _, datagram := range datagrams {
			(*send)(datagram)
		}
	}
	return nil
}

func (*bind) ParseEndpoint(string) (conn.Endpoint, error) { return onlyPeer{}, nil }
func (*bind) SetMark(uint32) error                        { return nil }
func (*bind) BatchSize() int                              { return 1 }

func (b *bind) receive(datagram []byte) {
	if !b.cut() {
		offer(b.inbox, datagram)
	}
}

// offer drops the datagram when the queue is full, as any network may.
func offer(queue chan<- []byte, datagram []byte) {
	select {
	case queue <- datagram:
	default:
	}
}

func (b *bind) use(send func([]byte), end func()) {
	b.endTransport()
	b.send.Store(&send)
	b.endTransport = end
}

// useUDP connects the socket, so that like a NAT it takes datagrams from the endpoint alone.
func (b *bind) useUDP(ctx context.Context, endpoint string) error {
	socket, err := new(net.Dialer).DialContext(ctx, "udp", endpoint)
	if err != nil {
		return err
	}
	b.use(func(datagram []byte) { _, _ = socket.Write(datagram) }, func() { _ = socket.Close() })
	go func() {
		buffer := make([]byte, maxDatagram)
		for {
			n, err := socket.Read(buffer)
			if errors.Is(err, net.ErrClosed) {
				return
			} else if err == nil {
				b.receive(bytes.Clone(buffer[:n]))
			}
		}
	}()
	return nil
}

// tunnelPath returns how to dial the server now, and the machine's present address.
type tunnelPath func() (Target, netip.Addr)

// useTunnel keeps a stream open, without provisioning again. A machine that goes away does not
// close its connection, so the stream is left silent for the time of linger, or until ctx ends.
func (b *bind) useTunnel(ctx context.Context, address string, path tunnelPath, retry, linger time.Duration) {
	ctx, cancel := context.WithCancel(metadata.AppendToOutgoingContext(ctx, "x-siderolink-ipv6-addr", address))
	outbox, ended := make(chan []byte, datagramQueue), make(chan struct{})
	b.use(func(datagram []byte) { offer(outbox, bytes.Clone(datagram)) }, func() {
		close(ended)
		timer := time.AfterFunc(linger, cancel)
		context.AfterFunc(ctx, func() { timer.Stop() })
	})
	go func() {
		defer cancel()
		for {
			moved := func() bool { return false }
			if target, source := path(); !b.cut() {
				moved = func() bool { _, now := path(); return now != source }
				b.runStream(ctx, target, outbox, moved)
			}
			// The connection has no keepalive, so a machine that moved never learns of its end.
			for waited := false; !waited || moved(); waited = true {
				select {
				case <-ended:
					return
				case <-ctx.Done():
					return
				case <-time.After(retry):
				}
			}
		}
	}()
}

// runStream carries nothing while the machine has moved from the address that it dialled from.
func (b *bind) runStream(ctx context.Context, target Target, outbox <-chan []byte, moved func() bool) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	client, err := target.connect()
	if err != nil {
		return
	}
	defer client.Close()
	stream, err := siderolink.NewWireGuardOverGRPCServiceClient(client).CreateStream(ctx)
	if err != nil {
		return
	}
	go func() {
		for {
			select {
			case datagram := <-outbox:
				if !moved() && stream.Send(&siderolink.PeerPacket{Data: datagram}) != nil {
					return
				}
			case <-ctx.Done():
				return
			}
		}
	}()
	for {
		packet, err := stream.Recv()
		if err != nil {
			return
		}
		if !moved() {
			b.receive(packet.GetData())
		}
	}
}

// onlyPeer is the endpoint of the server, wherever the transport leads.
type onlyPeer struct{}

func (onlyPeer) ClearSrc()           {}
func (onlyPeer) SrcToString() string { return "" }
func (onlyPeer) DstToString() string { return "server" }
func (onlyPeer) DstToBytes() []byte  { return nil }
func (onlyPeer) DstIP() netip.Addr   { return netip.IPv6Loopback() }
func (onlyPeer) SrcIP() netip.Addr   { return netip.Addr{} }
