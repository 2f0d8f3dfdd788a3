// Package wglink is a machine's end of SideroLink: provisioning, and real WireGuard over UDP or
// the gRPC tunnel with a user-space IP stack behind it.
//
// A Link lasts one boot and has its own key. It provisions only when a real machine would, reaches
// no address but the server's, and disappears without closing a connection.
package wglink

import (
	"context"
	"crypto/ecdh"
	"crypto/rand"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.zx2c4.com/wireguard/device"
)

// Talos's own timers, before Config.TimerSpeed.
const (
	checkInterval    = 30 * time.Second
	peerDownAfter    = 275 * time.Second
	firstRetry       = 500 * time.Millisecond
	lastRetry        = time.Minute
	streamRetry      = time.Second
	keepaliveSeconds = 25
)

// Config is fixed for the life of a link. Its functions are called with no lock held.
type Config struct {
	TalosVersion string
	// TimerSpeed divides the timers for liveness and retries.
	TimerSpeed float64
	// Accept decides about each incoming TCP connection.
	Accept func(from netip.Addr, port uint16) Verdict
	// Changed is called after Status may have changed, with the error of a failed attempt.
	Changed func(error)
}

// Settings follow the machine's config and META. An empty Target.Host removes the link.
type Settings struct {
	Target      Target
	UUID        string
	UniqueToken string
	// TunnelEnv replaces Target.Env for the tunnel, whose dialer does not follow changes.
	TunnelEnv map[string]string
	// Source is the machine's own address. A connection made from another one is dead.
	Source netip.Addr
}

// Status describes the interface. It is the zero value while there is none.
type Status struct {
	Address netip.Prefix
	Server  netip.Addr
	Tunnel  bool
}

// Link is the siderolink interface of one boot.
type Link struct {
	config   Config
	key      *ecdh.PrivateKey
	severed  atomic.Bool
	gone     atomic.Bool
	outdated chan struct{}

	mu       sync.Mutex
	settings Settings
	current  *iface
}

type iface struct {
	peering
	stack    *ipStack
	bind     *bind
	device   *device.Device
	endpoint string
}

// New returns a link with a fresh key. It does nothing until Run.
func New(config Config) (*Link, error) {
	key, err := ecdh.X25519().GenerateKey(rand.Reader)
	return &Link{config: config, key: key, outdated: make(chan struct{}, 1)}, err
}

// IsLinkAddress reports whether Talos takes addr for a SideroLink address.
func IsLinkAddress(addr netip.Addr) bool {
	bytes := addr.As16()
	return bytes[0] == 0xfd && bytes[7] == 0x03
}

// Configure provisions again only if the URL, the UUID or the unique token changed.
func (l *Link) Configure(s Settings) {
	l.mu.Lock()
	defer l.mu.Unlock()
	old := l.settings
	l.settings = s
	if old.Target.API != s.Target.API || old.UUID != s.UUID || old.UniqueToken != s.UniqueToken {
		select {
		case l.outdated <- struct{}{}:
		default:
		}
	}
}

// Sever drops all traffic to and from the server, or lets it flow again.
func (l *Link) Sever(severed bool) { l.severed.Store(severed) }

// Vanish silences the link for good.
func (l *Link) Vanish() { l.gone.Store(true) }

func (l *Link) cut() bool { return l.severed.Load() || l.gone.Load() }

func (l *Link) snapshot() (Settings, *iface) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.settings, l.current
}

// Status returns the present state of the interface.
func (l *Link) Status() Status {
	if _, i := l.snapshot(); i != nil {
		return Status{Address: i.address, Server: i.server, Tunnel: i.tunnel}
	}
	return Status{}
}

// Connected reports whether the last handshake is recent enough for Talos to call the link up.
func (l *Link) Connected() bool {
	_, i := l.snapshot()
	return i != nil && i.sinceHandshake() < l.scaled(peerDownAfter)
}

// Dial connects over "tcp" or "udp" to a port of the server. No other address can be reached.
func (l *Link) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	to, err := netip.ParseAddrPort(address)
	_, i := l.snapshot()
	if err != nil || i == nil || to.Addr() != i.server {
		return nil, fmt.Errorf("dial %s: no route to host", address)
	}
	return i.stack.dial(ctx, network, to)
}

// Run keeps the link up until boot ends. A tunnel's connection may outlive it, but not process.
func (l *Link) Run(process, boot context.Context) {
	defer l.replace(nil)
	defer l.Vanish()
	check := time.NewTicker(l.scaled(checkInterval))
	defer check.Stop()
	var (
		held    lease
		retry   <-chan time.Time
		backoff = firstRetry
	)
	for {
		select {
		case <-boot.Done():
			return
		case <-l.outdated:
			if held = (lease{}); retry != nil {
				continue // a controller that has failed sleeps through changes
			}
		case <-retry:
		case <-check.C:
			if retry != nil {
				continue
			}
			down := l.down()
			l.hastenHandshake()
			if !down {
				continue
			}
		}
		err := l.reconnect(process, boot, &held)
		if boot.Err() != nil {
			return
		}
		// The pause only ever grows: this controller does not reset it after a success.
		if retry = nil; err != nil {
			retry, backoff = time.After(l.scaled(backoff)), min(backoff*3/2, lastRetry)
		}
		l.config.Changed(err)
	}
}

func (l *Link) scaled(d time.Duration) time.Duration {
	return max(time.Duration(float64(d)/l.config.TimerSpeed), time.Millisecond)
}

// down reports whether there is an interface, and its server has been silent for too long.
func (l *Link) down() bool { return l.Status().Address.IsValid() && !l.Connected() }

// hastenHandshake keeps a healthy link from looking dead: WireGuard's own timers cannot be scaled.
func (l *Link) hastenHandshake() {
	if _, i := l.snapshot(); i != nil && l.config.TimerSpeed > 1 && i.sinceHandshake() > l.scaled(device.RekeyAfterTime) {
		peer := i.device.LookupPeer(i.serverKey)
		peer.ExpireCurrentKeypairs()
		_ = peer.SendHandshakeInitiation(false)
	}
}

// reconnect moves to the next endpoint, and provisions first if none is left.
func (l *Link) reconnect(process, boot context.Context, held *lease) (err error) {
	settings, current := l.snapshot()
	if settings.Target.Host == "" {
		l.replace(nil)
		return nil
	}
	if len(held.endpoints) == 0 {
		if *held, err = l.provision(boot, settings); err != nil {
			return err
		}
	}
	endpoint := held.endpoints[0]
	held.endpoints = held.endpoints[1:]

	if current == nil || current.peering != held.peering {
		if current, err = l.newInterface(held.peering); err != nil {
			return err
		}
		l.replace(current)
	}
	switch {
	case current.tunnel && current.endpoint != held.tunnelAddress:
		current.bind.useTunnel(process, held.tunnelAddress, l.tunnelPath, l.scaled(streamRetry), l.scaled(checkInterval))
		current.endpoint = held.tunnelAddress
	case !current.tunnel && current.endpoint != endpoint:
		located, err := settings.Target.locate(endpoint)
		if err == nil {
			err = current.bind.useUDP(boot, located)
		}
		if err != nil {
			return fmt.Errorf("the endpoint %q cannot be resolved: %w", endpoint, err)
		}
		current.endpoint = endpoint
	}
	return current.device.Up()
}

func (l *Link) newInterface(p peering) (*iface, error) {
	stack, err := newIPStack(p.address.Addr(), l.config.Accept)
	if err != nil {
		return nil, err
	}
	i := &iface{peering: p, stack: stack, bind: newBind(l.cut)}
	i.device = device.NewDevice(stack, i.bind, &device.Logger{Verbosef: device.DiscardLogf, Errorf: device.DiscardLogf})
	err = i.device.IpcSet(fmt.Sprintf("private_key=%x\npublic_key=%x\nendpoint=server\nallowed_ip=%s\npersistent_keepalive_interval=%d\n",
		l.key.Bytes(), p.serverKey[:], netip.PrefixFrom(p.server, p.server.BitLen()), keepaliveSeconds))
	if err != nil {
		i.device.Close()
		return nil, err
	}
	return i, nil
}

// tunnelPath returns how the tunnel would be dialled now, and from which address.
func (l *Link) tunnelPath() (Target, netip.Addr) {
	settings, _ := l.snapshot()
	settings.Target.Env = settings.TunnelEnv
	return settings.Target, settings.Source
}

func (l *Link) replace(next *iface) {
	l.mu.Lock()
	old := l.current
	l.current = next
	l.mu.Unlock()
	if old != nil {
		old.bind.send.Store(nil)
		old.bind.endTransport()
		old.device.Close()
	}
}

// sinceHandshake is very long if there has been none.
func (i *iface) sinceHandshake() time.Duration {
	state, _ := i.device.IpcGet()
	field := func(name string) int64 {
		_, rest, _ := strings.Cut(state, name+"=")
		text, _, _ := strings.Cut(rest, "\n")
		value, _ := strconv.ParseInt(text, 10, 64)
		return value
	}
	return time.Since(time.Unix(field("last_handshake_time_sec"), field("last_handshake_time_nsec")))
}
