package people

import (
	"net/netip"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const maxTracked = 16384

// allowance lets each key spend burst tries at once, and gives one back at every interval.
type allowance struct {
	burst    int
	interval time.Duration
	// whole has the time at which a key has all its tries again.
	whole *lru.Cache[string, time.Time]
}

func newAllowance(burst int, interval time.Duration) allowance {
	return allowance{burst, interval, newCache[time.Time](maxTracked)}
}

// charge is one try against one allowance.
type charge struct {
	allowance
	key string
}

func (c charge) owed(now time.Time) time.Duration {
	if whole, _ := c.whole.Get(c.key); whole.After(now) {
		return whole.Sub(now)
	}
	return 0
}

// throttle limits guessing. A try is paid for before it is judged, so that parallel ones gain nothing.
type throttle struct {
	mu                                     sync.Mutex
	pairs, sources, users, nobody, keyAsks allowance
	// familiar has the sources from which each user has logged in. Others' guesses do not lock those out.
	familiar *lru.Cache[string, struct{}]
}

func newThrottle() *throttle {
	return &throttle{
		pairs: newAllowance(5, time.Minute), sources: newAllowance(30, 10*time.Second),
		// Made-up names are counted apart, or a flood of them would make Roost forget a user's count.
		users: newAllowance(20, 5*time.Minute), nobody: newAllowance(20, 5*time.Minute),
		keyAsks: newAllowance(60, time.Second), familiar: newCache[struct{}](maxTracked),
	}
}

// guess pays for one try at a user's password or code. refund is for a try that was not wrong.
func (t *throttle) guess(email string, exists bool, source netip.Addr, now time.Time) (refund func(), err error) {
	charges := []charge{{t.pairs, pairOf(email, source)}, {t.sources, networkOf(source)}}
	switch {
	case !exists:
		charges = append(charges, charge{t.nobody, hashOf(email)})
	case !t.familiar.Contains(pairOf(email, source)):
		charges = append(charges, charge{t.users, email})
	}
	return t.spend(now, charges...)
}

func (t *throttle) welcome(email string, source netip.Addr) {
	t.familiar.Add(pairOf(email, source), struct{}{})
}

func (t *throttle) spend(now time.Time, charges ...charge) (refund func(), err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var wait time.Duration
	for _, c := range charges {
		wait = max(wait, c.owed(now)-time.Duration(c.burst-1)*c.interval)
	}
	if wait > 0 {
		return nil, status.Errorf(codes.ResourceExhausted, "too many attempts; try again in %s", wait.Truncate(time.Second)+time.Second)
	}
	for _, c := range charges {
		c.whole.Add(c.key, now.Add(c.owed(now)+c.interval))
	}
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		for _, c := range charges {
			c.whole.Add(c.key, now.Add(c.owed(now)-c.interval))
		}
	}, nil
}

func pairOf(email string, source netip.Addr) string { return hashOf(email + " " + networkOf(source)) }

// networkOf counts an IPv6 /64 as one source, since one host has all of it.
func networkOf(source netip.Addr) string {
	if source = source.Unmap(); source.Is6() {
		return netip.PrefixFrom(source, 64).Masked().String()
	}
	return source.String()
}

// SourceOf returns the address in a peer's host:port, or the zero one.
func SourceOf(hostPort string) netip.Addr {
	parsed, _ := netip.ParseAddrPort(hostPort) // all peers without one share an allowance
	return parsed.Addr().Unmap()
}

func newCache[T any](size int) *lru.Cache[string, T] {
	cache, _ := lru.New[string, T](size) // fails only for a size below 1
	return cache
}
