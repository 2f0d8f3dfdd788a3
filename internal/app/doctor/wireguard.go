package doctor

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync"
	"time"

	"golang.zx2c4.com/wireguard/conn"
	"golang.zx2c4.com/wireguard/device"
	"golang.zx2c4.com/wireguard/tun"
)

const (
	linkMTU       = 1280
	maxDatagram   = 2048
	handshakePoll = 10 * time.Millisecond
)

// carrier moves WireGuard's datagrams. Its owner unblocks it when the check ends.
type carrier struct {
	send    func([]byte) error
	receive func() ([]byte, error)
}

// handshake returns once the server has proved its key over the carrier. No address is allowed
// inside the link, so Roost finds nothing there that it could take for a machine.
func handshake(ctx context.Context, l lease, c carrier) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	b := &bind{send: c.send, fail: fail, inbox: make(chan []byte)}
	go func() {
		for ctx.Err() == nil {
			datagram, err := c.receive()
			if err != nil {
				fail(err)
				return
			}
			select {
			case b.inbox <- datagram:
			case <-ctx.Done():
			}
		}
	}()

	wg := device.NewDevice(deadEnd{make(chan tun.Event)}, b, device.NewLogger(device.LogLevelSilent, ""))
	defer wg.Close()
	// A keepalive makes the device start the handshake, as on a machine.
	err := wg.IpcSet(fmt.Sprintf("private_key=%x\npublic_key=%x\nendpoint=server\npersistent_keepalive_interval=25\n", l.key.Bytes(), l.serverKey.Bytes()))
	if err != nil {
		return err
	}
	if err := wg.Up(); err != nil {
		return err
	}
	for {
		if state, err := wg.IpcGet(); err != nil || !strings.Contains(state, "last_handshake_time_sec=0\n") {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(handshakePoll):
		}
	}
}

// bind joins a WireGuard device to a carrier.
type bind struct {
	fail   context.CancelCauseFunc
	inbox  chan []byte
	closed chan struct{}

	sending sync.Mutex
	send    func([]byte) error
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
	b.sending.Lock()
	defer b.sending.Unlock()
	for _, datagram := range datagrams {
		if err := b.send(datagram); err != nil {
			b.fail(err)
			return err
		}
	}
	return nil
}

func (*bind) ParseEndpoint(string) (conn.Endpoint, error) { return onlyPeer{}, nil }
func (*bind) SetMark(uint32) error                        { return nil }
func (*bind) BatchSize() int                              { return 1 }

// onlyPeer is the endpoint of the server, wherever the carrier leads.
type onlyPeer struct{}

func (onlyPeer) ClearSrc()           {}
func (onlyPeer) SrcToString() string { return "" }
func (onlyPeer) DstToString() string { return "server" }
func (onlyPeer) DstToBytes() []byte  { return nil }
func (onlyPeer) DstIP() netip.Addr   { return netip.IPv6Loopback() }
func (onlyPeer) SrcIP() netip.Addr   { return netip.Addr{} }

// deadEnd is a network interface that sends nothing and drops what it is given.
type deadEnd struct{ events chan tun.Event }

func (d deadEnd) Read([][]byte, []int, int) (int, error) {
	<-d.events
	return 0, os.ErrClosed
}

func (d deadEnd) Close() error {
	close(d.events)
	return nil
}

func (d deadEnd) Events() <-chan tun.Event                 { return d.events }
func (deadEnd) Write(packets [][]byte, _ int) (int, error) { return len(packets), nil }
func (deadEnd) File() *os.File                             { return nil }
func (deadEnd) MTU() (int, error)                          { return linkMTU, nil }
func (deadEnd) Name() (string, error)                      { return "siderolink", nil }
func (deadEnd) BatchSize() int                             { return 1 }
