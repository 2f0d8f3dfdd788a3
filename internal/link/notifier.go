package link

import (
	"net/netip"
	"sync"

	"github.com/roostmetal/roost/internal/util/tasks"
)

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
