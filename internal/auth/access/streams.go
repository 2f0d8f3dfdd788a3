package access

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/internal/state/store"
)

var (
	errKeyEnded   = status.Error(codes.Unauthenticated, "invalid signature: the key has expired or was removed")
	errAccessFell = status.Error(codes.PermissionDenied, "the call was ended because its caller's access was reduced")
)

// place is a cluster, or the cluster that a machine is in. The zero value is the whole fleet.
type place struct{ cluster, machine string }

func (p place) clusterIn(r store.Reader) string {
	if p.machine == "" {
		return p.cluster
	}
	if member := store.Members.Get(r, p.machine); member != nil {
		return member.Cluster
	}
	return ""
}

// reliance is the access that a call was found to have at a place.
type reliance struct {
	role   Role
	groups []string
}

// call is one RPC or HTTP request that has reached the guard. It holds the caller as they are now,
// the audit entry in the making, and the access that its checks relied on, so that review can end it
// when that access falls.
type call struct {
	guard  *Guard
	caller atomic.Pointer[Caller]
	record record

	mu     sync.Mutex
	relied map[place]reliance
	// changed is closed and replaced when the caller is.
	changed chan struct{}
	end     context.CancelCauseFunc
}

type callKey struct{}

func newCall(g *Guard) *call {
	c := &call{guard: g, changed: make(chan struct{}), relied: map[place]reliance{}}
	c.caller.Store(&Caller{})
	return c
}

// callOf returns an anonymous call for a context that has not passed the guard.
func callOf(ctx context.Context) *call {
	if c, ok := ctx.Value(callKey{}).(*call); ok {
		return c
	}
	return newCall(nil)
}

// rely returns the caller's role at a place, and has the call ended if it falls.
func (c *call) rely(at place) (*Caller, Role) {
	c.mu.Lock()
	defer c.mu.Unlock()
	caller := c.caller.Load()
	if c.guard == nil || at == (place{}) {
		return caller, caller.Role
	}
	cluster := at.clusterIn(c.guard.store.Snapshot())
	c.relied[at] = reliance{caller.RoleOn(cluster), caller.Groups(cluster)}
	return caller, c.relied[at].role
}

// Changed returns a channel that is closed when CallerOf may give another answer. Take it first.
func Changed(ctx context.Context) <-chan struct{} {
	c := callOf(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.changed
}

// review brings the caller up to date with the store, and ends a call that has lost access that it relied on.
func (c *call) review() {
	c.mu.Lock()
	defer c.mu.Unlock()
	r, was := c.guard.store.Snapshot(), c.caller.Load()
	now, err := resolve(c.guard.store, was.Credential, was)
	if err != nil {
		c.end(errKeyEnded)
		return
	}
	if now.own < was.own {
		c.end(errAccessFell)
	}
	for at, had := range c.relied {
		if now == was && at.machine == "" {
			continue
		}
		cluster := at.clusterIn(r)
		groups := now.Groups(cluster)
		if now.RoleOn(cluster) < had.role || slices.ContainsFunc(had.groups, func(group string) bool { return !slices.Contains(groups, group) }) {
			c.end(errAccessFell)
		}
	}
	if now != was {
		c.caller.Store(now)
		close(c.changed)
		c.changed = make(chan struct{})
	}
}

// whileAllowed serves a call that is checked only once and could otherwise be read forever. If it
// ends the call, it returns why.
func (c *call) whileAllowed(ctx context.Context, serve func(context.Context) error) error {
	caller := c.caller.Load()
	if caller.Name == "" {
		return serve(ctx)
	}
	ctx, c.end = context.WithCancelCause(ctx)
	defer c.end(nil)
	if expires := caller.Credential.Expires; !expires.IsZero() {
		defer time.AfterFunc(time.Until(expires), func() { c.end(errKeyEnded) }).Stop()
	}
	c.guard.open.Store(c, nil)
	defer c.guard.open.Delete(c)
	c.review() // a commit may have come since the credential was checked
	err := context.Cause(ctx)
	if !ended(err) {
		err = serve(ctx)
	}
	if cause := context.Cause(ctx); ended(cause) {
		return cause
	}
	return err
}

func ended(cause error) bool { return errors.Is(cause, errKeyEnded) || errors.Is(cause, errAccessFell) }
