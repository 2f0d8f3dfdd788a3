// Package tasks holds the small tools that Roost's background loops share.
package tasks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	lru "github.com/hashicorp/golang-lru/v2"
)

// Group is a set of goroutines that may be started at any time, even during Wait. The zero value
// is ready to use.
type Group struct {
	mu      sync.Mutex
	closed  bool
	running sync.WaitGroup
}

// Go runs a function, unless Wait has been called. A panic ends only that function.
func (g *Group) Go(run func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.closed {
		g.running.Go(func() { _ = Contain("a background task", run) })
	}
}

// Wait closes the group and waits for its goroutines.
func (g *Group) Wait() {
	g.mu.Lock()
	g.closed = true
	g.mu.Unlock()
	g.running.Wait()
}

// Bell wakes one loop. Any number of rings before it looks count as one.
type Bell chan struct{}

// NewBell returns a bell that has not rung.
func NewBell() Bell { return make(Bell, 1) }

// Ring never blocks.
func (b Bell) Ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}

// Wait returns when the bell rings or the deadline comes, unless that is zero. It reports whether
// ctx is still live.
func (b Bell) Wait(ctx context.Context, deadline time.Time) bool {
	var expired <-chan time.Time
	if !deadline.IsZero() {
		timer := time.NewTimer(time.Until(deadline))
		defer timer.Stop()
		expired = timer.C
	}
	select {
	case <-b:
	case <-expired:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Sleep pauses, and reports whether ctx is still live.
func Sleep(ctx context.Context, pause time.Duration) bool {
	return Bell(nil).Wait(ctx, time.Now().Add(pause))
}

// Gate bounds how many goroutines do something costly at once, so that in a rush each finishes
// in its turn instead of all running out of time together.
type Gate struct {
	places chan struct{}
	hold   time.Duration
}

// NewGate returns a gate with so many places. Whoever has held one for longer than hold loses it
// and carries on, so that those who hang keep nobody waiting.
func NewGate(places int, hold time.Duration) Gate { return Gate{make(chan struct{}, places), hold} }

// Enter waits for a place. leave may be called more than once.
func (g Gate) Enter(ctx context.Context) (leave func(), err error) {
	select {
	case g.places <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	expiry := time.AfterFunc(g.hold, func() { <-g.places })
	return func() {
		if expiry.Stop() {
			<-g.places
		}
	}, nil
}

// Backoff is the pause between tries of something that keeps failing. The pause doubles with each
// try, up to a longest one, and Reset returns it to the first. It is for one goroutine at a time.
type Backoff struct{ backoff.ExponentialBackOff }

// NewBackoff returns a backoff whose next pause is the first.
func NewBackoff(first, longest time.Duration) *Backoff {
	return &Backoff{backoff.ExponentialBackOff{InitialInterval: first, MaxInterval: longest, Multiplier: 2}}
}

// NewJitteredBackoff is NewBackoff with each pause cut short by up to half, at random, so that
// those who failed together do not come back together.
func NewJitteredBackoff(first, longest time.Duration) *Backoff {
	b := NewBackoff(first*3/4, longest*3/4)
	b.RandomizationFactor = 1.0 / 3
	return b
}

// Sleep takes the next pause, and reports whether ctx is still live.
func (b *Backoff) Sleep(ctx context.Context) bool { return Sleep(ctx, b.NextBackOff()) }

// PauseAfter returns the pause that a Backoff takes after so many failures in a row: none after
// none, and the first after one. It is pure, for decisions that keep the count themselves.
func PauseAfter(failures int, first, longest time.Duration) (pause time.Duration) {
	for b := NewBackoff(first, longest); failures > 0 && pause < longest; failures-- {
		pause = b.NextBackOff()
	}
	return pause
}

// ErrPanic is what a contained panic becomes. Its cause goes only to the log, since it may quote a secret.
var ErrPanic = errors.New("a bug in Roost stopped it; the server's log has the details")

const (
	// logInterval keeps a panic that comes at every turn of a loop from flooding the log.
	logInterval = time.Minute
	// restartPause keeps a loop that panics at once from taking a whole core.
	restartPause = time.Second
)

var (
	panics        atomic.Int64
	lastLogged, _ = lru.New[string, time.Time](1024) // fails only for a size below 1
)

// Contain runs work, and returns ErrPanic if it panics. One bug then costs one request, cluster or
// host, and not the server with every machine's link. The subject names that one in the log.
// Work must release its locks with defer.
func Contain(subject string, work func()) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = Recovered(subject, cause)
		}
	}()
	work()
	return nil
}

// Try is Contain for work that can also fail.
func Try(subject string, work func() error) (err error) {
	panicked := Contain(subject, func() { err = work() })
	return cmp.Or(panicked, err)
}

// Recovered counts and logs a panic that a library caught, and returns ErrPanic. Call it while the
// panic's stack is still there.
func Recovered[Cause any](subject string, cause Cause) error {
	panics.Add(1)
	text := fmt.Sprint(cause)
	if last, _ := lastLogged.Get(subject + text); time.Since(last) >= logInterval {
		lastLogged.Add(subject+text, time.Now())
		slog.Error("a bug in Roost was contained; please report it", "subject", subject, "panic", text, "stack", string(debug.Stack()))
	}
	return ErrPanic
}

// Persist runs a loop until it returns or ctx ends, and starts it again after each panic.
func Persist(ctx context.Context, subject string, loop func()) {
	for Contain(subject, loop) != nil {
		if !Sleep(ctx, restartPause) {
			return
		}
	}
}

// Panics returns how many panics this process has contained.
func Panics() int64 { return panics.Load() }
