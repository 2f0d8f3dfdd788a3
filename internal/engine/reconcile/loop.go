// Package reconcile runs the engine's loops. Every cluster and every host has one, and so do the
// jobs that span the fleet, such as the allocator.
//
// A loop is one goroutine, so a slow subject holds up no other. It takes a turn when it is woken,
// or at the time that its last turn asked for, and any number of wakes before a turn count as one.
// A turn that fails is taken again. A panic costs only the loop's subject: the same input would
// come again at every start, and would otherwise keep the whole server down for good.
//
// A loop that changes machines follows the order in Run, and stores its steps with Journal and Call.
package reconcile

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/util/tasks"
)

// retryPause follows a turn or a write that has failed.
const retryPause = time.Second

// Runner has what loops share. They run in its group until its context ends.
type Runner struct {
	tasks.Group
	Context context.Context
	Store   *store.Store
	Logger  *slog.Logger
}

// Loop reconciles one subject.
type Loop struct {
	runner  *Runner
	subject string
	ctx     context.Context
	cancel  context.CancelFunc
	bell    tasks.Bell
	wakes   atomic.Uint64
	faulted atomic.Bool
}

// NewLoop returns a loop that can be woken before it is started. The subject names it in the log.
func (r *Runner) NewLoop(subject string) *Loop {
	l := &Loop{runner: r, subject: subject, bell: tasks.NewBell()}
	l.ctx, l.cancel = context.WithCancel(r.Context)
	return l
}

// Start has the loop take turns. Each returns when to take the next unwoken, or zero for never.
func (l *Loop) Start(turn func() (again time.Time, err error)) {
	l.runner.Go(func() {
		for again := (time.Time{}); l.bell.Wait(l.ctx, again); {
			if !again.IsZero() && !time.Now().Before(again) {
				l.wakes.Add(1)
			}
			err := l.Try(func() (err error) {
				again, err = turn()
				return err
			})
			switch {
			case err == nil || l.ctx.Err() != nil:
			case errors.Is(err, ErrStale): // the write that outdated it has most likely woken the loop
				again = time.Now().Add(retryPause)
			default:
				l.runner.Logger.Warn("cannot record the next steps", "of", l.subject, "error", err)
				l.Rest(retryPause)
				l.Wake()
			}
		}
	})
}

// Wake asks for a turn. It never blocks.
func (l *Loop) Wake() {
	l.wakes.Add(1)
	l.bell.Ring()
}

// Wakes counts the reasons for a turn so far. A decision is current until the count moves on.
func (l *Loop) Wakes() uint64 { return l.wakes.Load() }

// Context ends with the loop.
func (l *Loop) Context() context.Context { return l.ctx }

// Stop ends the loop, and does not wait for it.
func (l *Loop) Stop() { l.cancel() }

// Try runs work for the loop's subject, and returns tasks.ErrPanic if it panics.
func (l *Loop) Try(work func() error) error { return tasks.Try(l.subject, work) }

// Rest pauses a turn, for a second at most. A pause in proportion to the turn's work bounds the
// share of a core that a busy loop takes.
func (l *Loop) Rest(pause time.Duration) { tasks.Sleep(l.ctx, min(pause, time.Second)) }

// member is a type that embeds a Loop.
type member interface {
	Wake()
	Stop()
}

// Set has the loops of all subjects of one kind, by name. The zero value is empty.
type Set[T member] struct {
	mu    sync.RWMutex
	loops map[string]T
}

// Keep starts or stops a subject's loop, so that there is one exactly while the subject exists,
// and wakes it.
func (s *Set[T]) Keep(name string, exists bool, start func(name string) T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.loops == nil {
		s.loops = map[string]T{}
	}
	switch l, running := s.loops[name]; {
	case exists && running:
		l.Wake()
	case exists:
		s.loops[name] = start(name)
		s.loops[name].Wake()
	case running:
		l.Stop()
		delete(s.loops, name)
	}
}

// Get returns a subject's loop, or nil.
func (s *Set[T]) Get(name string) T {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.loops[name]
}

// Wake wakes a subject's loop, if it has one.
func (s *Set[T]) Wake(name string) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if l, running := s.loops[name]; running {
		l.Wake()
	}
}

// WakeAll wakes every loop.
func (s *Set[T]) WakeAll() {
	for _, l := range s.All() {
		l.Wake()
	}
}

// All returns the loops in the order of their names.
func (s *Set[T]) All() (loops []T) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, name := range slices.Sorted(maps.Keys(s.loops)) {
		loops = append(loops, s.loops[name])
	}
	return loops
}
