package link

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/roostmetal/roost/internal/util/tasks"
)

const (
	// The pace keeps the answers below the backlog at which WireGuard thinks itself under
	// attack and admits only 20 handshakes a second from each address.
	callsPerSecond = 500
	callBurst      = 32

	// After these attempts, about 1, 2 and 4 s apart, WireGuard's own timer carries on.
	callAttempts                = 4
	firstCallWait, lastCallWait = time.Second, 4 * time.Second
)

// caller starts handshakes with peers that have no session. A machine does not notice that
// the server has restarted, and on its own would use its old session for two minutes.
type caller struct {
	wake tasks.Bell

	mu       sync.Mutex
	due      []*peer
	attempts map[*peer]int // has an entry for each peer that is due or waiting to be
}

func newCaller() *caller {
	return &caller{wake: tasks.NewBell(), attempts: map[*peer]int{}}
}

// call begins a round of attempts after a delay, or prolongs the current round.
func (c *caller) call(p *peer, delay time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, calling := c.attempts[p]; !calling {
		c.schedule(p, delay)
	}
	c.attempts[p] = 0
}

func (c *caller) schedule(p *peer, delay time.Duration) {
	time.AfterFunc(delay, func() {
		c.mu.Lock()
		c.due = append(c.due, p)
		c.mu.Unlock()
		c.wake.Ring()
	})
}

func (c *caller) run(ctx context.Context) {
	pace := rate.NewLimiter(callsPerSecond, callBurst)
	for c.wake.Wait(ctx, time.Time{}) {
		c.mu.Lock()
		due := c.due
		c.due = nil
		c.mu.Unlock()

		for _, p := range due {
			if p.needsCall() && pace.Wait(ctx) != nil {
				return
			}
			c.attempt(p)
		}
	}
}

func (c *caller) attempt(p *peer) {
	needed := p.needsCall()
	// Two handshakes that cross cancel each other, so give way to the machine's.
	if needed && p.lastInitiation.age() > firstCallWait {
		p.wg.ExpireCurrentKeypairs()            // lifts the limit of one handshake per 5 s
		_ = p.wg.SendHandshakeInitiation(false) // the device logs its own failures
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	made := c.attempts[p] + 1
	if !needed || made == callAttempts {
		delete(c.attempts, p)
		return
	}
	c.attempts[p] = made
	wait := tasks.PauseAfter(made, firstCallWait, lastCallWait)
	c.schedule(p, wait+rand.N(wait/4))
}

func (p *peer) needsCall() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return !p.retired && !p.hasSession()
}
