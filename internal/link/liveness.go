package link

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.zx2c4.com/wireguard/device"

	"github.com/roostmetal/roost/internal/util/tasks"
)

// roamDelay is how long after a packet its endpoint is looked at. The device records the
// endpoint only after it has told us of the packet, and a busy peer should cost few looks.
const roamDelay = 20 * time.Millisecond

// peer is the live state of one boot. A new key makes a new peer.
type peer struct {
	address netip.Addr
	key     Key
	wg      *device.Peer
	changes *notifier
	virtual netip.AddrPort // guarded by Hub.configuring

	// Read or written for every packet, so kept outside the lock.
	session        atomic.Bool
	refreshPending atomic.Bool
	lastSeen       instant
	lastInitiation instant

	mu      sync.Mutex
	status  Status
	retired bool
	conns   map[*tcpConn]struct{}
}

func newPeer(want Peer, wg *device.Peer, changes *notifier) *peer {
	p := &peer{address: want.Address, key: want.PublicKey, wg: wg, changes: changes}
	p.status = Status{Address: p.address, PublicKey: p.key}
	if !want.Virtual.IsValid() {
		p.status.Endpoint = want.Endpoint
	}
	return p
}

// observe receives the device's trace, its only prompt sign of authentic packets that carry
// no data. The alternative is to poll a text dump of every peer's counters. The tests fail
// if an upgrade of wireguard-go rewords these lines.
func (h *Hub) observe(format string, args ...any) {
	switch format {
	case "%v - Receiving keepalive packet", "%v - Received handshake response":
		if p := h.peerIn(args); p != nil {
			p.heard()
		}
	case "%v - Received handshake initiation":
		// Not yet a session: it could be a replay, and our answer may never arrive.
		if p := h.peerIn(args); p != nil {
			p.lastInitiation.mark()
		}
	}
}

func (h *Hub) peerIn(traceArgs []any) *peer {
	wg, _ := traceArgs[0].(*device.Peer)
	h.mu.RLock()
	defer h.mu.RUnlock()
	return h.byDevice[wg]
}

// heard notes an authentic packet. It runs on the device's goroutines and must not call
// back into the device.
func (p *peer) heard() {
	p.lastSeen.mark()
	if !p.hasSession() {
		p.mu.Lock()
		p.session.Store(!p.retired)
		p.mu.Unlock()
		go p.refresh()
	}
	if p.refreshPending.CompareAndSwap(false, true) {
		time.AfterFunc(roamDelay, func() {
			p.refreshPending.Store(false)
			p.refresh()
		})
	}
}

func (p *peer) hasSession() bool {
	return p.session.Load()
}

// refresh reports a new session or endpoint.
func (p *peer) refresh() {
	from := currentEndpoint(p.wg)

	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.hasSession() {
		return
	}
	next := p.status
	next.Connected = true
	if isVirtual(from) {
		next.Endpoint = netip.AddrPort{}
	} else if from.IsValid() {
		next.Endpoint = from
	}
	p.reportLocked(next)
}

func (p *peer) reportLocked(next Status) {
	if next != p.status {
		p.status = next
		p.changes.post(next)
	}
}

func (p *peer) currentStatus() Status {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.status
}

// watchSilence probes peers that have gone quiet and disconnects those that stay so.
func (h *Hub) watchSilence(ctx context.Context) {
	probeAfter := h.deadAfter * 3 / 5
	for tasks.Sleep(ctx, max(h.deadAfter/32, time.Millisecond)) {
		for _, p := range h.silentFor(probeAfter) {
			if p.lastSeen.age() < h.deadAfter {
				// A live machine answers even if its keepalives were lost. The device sends
				// one of these per 5 s at most, and logs its own failures.
				_ = p.wg.SendHandshakeInitiation(false)
				continue
			}
			p.declareDead()
		}
	}
}

func (h *Hub) silentFor(silence time.Duration) []*peer {
	h.mu.RLock()
	defer h.mu.RUnlock()
	var silent []*peer
	for _, p := range h.byAddress {
		if p.hasSession() && p.lastSeen.age() >= silence {
			silent = append(silent, p)
		}
	}
	return silent
}

// declareDead keeps the session's keys, so one packet from the machine revives it.
func (p *peer) declareDead() {
	p.mu.Lock()
	conns := p.endSessionLocked()
	next := p.status
	next.Connected = false
	p.reportLocked(next)
	p.mu.Unlock()

	abortAll(conns)
	p.wg.FlushStagedPackets()
}

// retire ends the peer for good, without a report, and returns its last status.
func (p *peer) retire() Status {
	p.mu.Lock()
	p.retired = true
	conns := p.endSessionLocked()
	last := p.status
	p.status.Connected = false
	p.mu.Unlock()

	abortAll(conns)
	return last
}

func (p *peer) endSessionLocked() []*tcpConn {
	p.session.Store(false)
	conns := slices.Collect(maps.Keys(p.conns))
	p.conns = nil
	return conns
}

// adopt ties a connection to the current session, and reports false if there is none.
func (p *peer) adopt(conn *tcpConn) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.hasSession() {
		return false
	}
	if p.conns == nil {
		p.conns = map[*tcpConn]struct{}{}
	}
	p.conns[conn] = struct{}{}
	return true
}

func (p *peer) release(conn *tcpConn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.conns, conn)
}

// instant is an atomic reading of the monotonic clock, so that a step of the wall clock
// cannot disconnect the fleet. Its zero value is "never".
type instant struct{ atomic.Int64 }

// epoch lies far enough back for "never" to be older than any timeout.
var epoch = time.Now().Add(-365 * 24 * time.Hour)

func (i *instant) mark() {
	i.Store(int64(time.Since(epoch)))
}

func (i *instant) age() time.Duration {
	return time.Since(epoch) - time.Duration(i.Load())
}

const maxPendingChanges = 16 // per address

// notifier delivers changes outside every lock, on one short-lived goroutine per address,
// so that a slow handler for one machine holds up no other.
type notifier struct {
	onChange func(Status)
	running  sync.WaitGroup

	mu      sync.Mutex
	closed  bool
	pending map[netip.Addr][]Status // has an entry while the address's goroutine runs
}

func newNotifier(onChange func(Status)) *notifier {
	return &notifier{onChange: onChange, pending: map[netip.Addr][]Status{}}
}

func (n *notifier) post(status Status) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.closed || n.onChange == nil {
		return
	}
	queue, delivering := n.pending[status.Address]
	if len(queue) == maxPendingChanges {
		queue = queue[1:]
	}
	n.pending[status.Address] = append(queue, status)
	if !delivering {
		n.running.Go(func() {
			for next, ok := n.take(status.Address); ok; next, ok = n.take(status.Address) {
				_ = tasks.Contain("a change of a link", func() { n.onChange(next) })
			}
		})
	}
}

func (n *notifier) take(address netip.Addr) (Status, bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	queue := n.pending[address]
	if len(queue) == 0 || n.closed {
		delete(n.pending, address)
		return Status{}, false
	}
	n.pending[address] = queue[1:]
	return queue[0], true
}

func (n *notifier) close() {
	n.mu.Lock()
	n.closed = true
	n.mu.Unlock()
	n.running.Wait()
}
