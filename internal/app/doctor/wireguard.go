package doctor

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync"
	"time"

	"golang.zx2c4.com/wireguard/conn"
	"golang.zx2c4.com/wireguard/device"
	"golang.zx2c4.com/wireguard/tun/tuntest"

	"github.com/roostmetal/roost/internal/util/tasks"
)

const (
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

	// No packet crosses the link, so an interface that leads nowhere will do.
	wg := device.NewDevice(tuntest.NewChannelTUN().TUN(), b, device.NewLogger(device.LogLevelSilent, ""))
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
		if !tasks.Sleep(ctx, handshakePoll) {
			return context.Cause(ctx)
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
			sizes[0], from[0] = copy(packets[0], datagram), onlyPeer()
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

func (*bind) ParseEndpoint(string) (conn.Endpoint, error) { return onlyPeer(), nil }
func (*bind) SetMark(uint32) error                        { return nil }
func (*bind) BatchSize() int                              { return 1 }

// onlyPeer stands for the server, wherever the carrier leads.
func onlyPeer() conn.Endpoint {
	return &conn.StdNetEndpoint{AddrPort: netip.AddrPortFrom(netip.IPv6Loopback(), 0)}
}
