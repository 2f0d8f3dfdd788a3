// Package progress follows one cluster until it reaches a goal, and shows the way there: as a
// redrawn tree on a terminal, and as one plain line for each change that matters elsewhere.
//
// It only reads, so giving up changes nothing. A wait outlives restarts of the server, and one
// that ends early says what the cluster was still waiting for.
package progress

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/app/cli/output"
)

const (
	// settle gathers the events of one change, which arrive on several streams.
	settle = 50 * time.Millisecond
	// tick keeps the ages of waits moving, and notices a resized window.
	tick = time.Second
)

// Print shows the whole tree once. It fails unless the cluster is ready.
func Print(ctx context.Context, c *client.Client, cluster string, terminal output.Terminal) error {
	s, err := load(ctx, c.Resources().Reader, cluster)
	if err != nil {
		return err
	}
	if !s.exists() {
		return errDeleted(cluster)
	}
	width := unbounded
	if terminal.Size != nil {
		width, _ = terminal.Size()
	}
	root := s.tree()
	fmt.Fprintln(terminal, strings.Join(draw(terminal, root, width, unbounded, time.Now()), "\n"))
	switch {
	case s.ready():
		return nil
	case terminal.Size != nil: // the waits are on the screen already
		return fmt.Errorf("cluster %q is not ready", cluster)
	}
	return fmt.Errorf("cluster %q is not ready%s", cluster, outstanding(root))
}

// WaitReady returns once the cluster is ready, running and settled.
func WaitReady(ctx context.Context, c *client.Client, cluster string, terminal output.Terminal) error {
	return follow(ctx, c, cluster, terminal, "to be ready", func(s *state) (bool, error) {
		if !s.exists() {
			return true, errDeleted(cluster)
		}
		return s.ready(), nil
	})
}

// WaitGone returns once the removed resources are gone. Each is the cluster itself, or one of
// its MachineSets or MachineSetNodes.
func WaitGone(ctx context.Context, c *client.Client, cluster string, removed []*resource.Resource, terminal output.Terminal) error {
	return follow(ctx, c, cluster, terminal, "to release its machines", func(s *state) (bool, error) {
		if at := slices.IndexFunc(removed, s.reprieved); at >= 0 {
			return true, fmt.Errorf("%s was written again by someone else, which called off its removal", removed[at].Ref())
		}
		return !slices.ContainsFunc(removed, s.holds), nil
	})
}

func errDeleted(cluster string) error { return fmt.Errorf("cluster %q was deleted", cluster) }

// goal reports whether a wait is over, and with what result.
type goal func(*state) (over bool, result error)

// update is an event of the watch with that index, or the error that ended it.
type update struct {
	watch int
	event client.Event
	err   error
}

type follower struct {
	reader  client.Reader
	state   *state
	display display
	// stale holds the watches that are not current: at first with no cause, later with one.
	stale map[int]error
}

func follow(ctx context.Context, c *client.Client, cluster string, terminal output.Terminal, purpose string, reached goal) error {
	f := follower{reader: c.Resources().Reader, state: newState(cluster), display: newDisplay(terminal), stale: map[int]error{}}
	updates, stop := f.watch(ctx)
	defer stop()

	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	var settled <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return f.gaveUp(ctx.Err(), purpose)
		case u := <-updates:
			if errors.Is(u.err, context.DeadlineExceeded) || errors.Is(u.err, context.Canceled) {
				return f.gaveUp(u.err, purpose)
			} else if u.err != nil {
				return u.err
			}
			if f.apply(u); settled == nil {
				settled = time.After(settle)
			}
			continue
		case <-settled:
			settled = nil
		case <-ticker.C:
		}
		if over, result := f.check(ctx, reached); over {
			return result
		}
	}
}

// watch starts a watch for each part of the state. They have ended when stop returns.
func (f *follower) watch(ctx context.Context) (_ <-chan update, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	updates := make(chan update)
	var group sync.WaitGroup
	for i, query := range queries(f.state.cluster) {
		f.stale[i] = nil
		group.Go(func() {
			for event, err := range f.reader.Watch(ctx, query) {
				select {
				case updates <- update{i, event, err}:
				case <-ctx.Done():
					return
				}
			}
		})
	}
	return updates, func() {
		cancel()
		group.Wait()
	}
}

func (f *follower) apply(u update) {
	switch u.event.Type {
	case client.Created, client.Updated:
		f.state.resources[u.event.Resource.Ref()] = u.event.Resource
	case client.Destroyed:
		delete(f.state.resources, u.event.Resource.Ref())
	case client.Synced:
		delete(f.stale, u.watch)
	case client.Interrupted:
		f.stale[u.watch] = u.event.Cause
	}
}

// check shows the state and judges it. The streams are not ordered among themselves, so a goal
// that seems reached is confirmed by reading everything again.
func (f *follower) check(ctx context.Context, reached goal) (over bool, result error) {
	if over, _ := reached(f.state); over && len(f.stale) == 0 {
		if fresh, err := load(ctx, f.reader, f.state.cluster); err == nil {
			if over, result := reached(fresh); over {
				f.display.show(fresh.tree(), time.Now())
				return true, result
			}
		}
	}
	if root := f.tree(); root != nil {
		f.display.show(root, time.Now())
	}
	return false, nil
}

// tree returns nil until the first contents are complete.
func (f *follower) tree() *item {
	for _, cause := range f.stale {
		if cause == nil {
			return nil
		}
	}
	root := f.state.tree()
	if len(f.stale) > 0 {
		root.health = broken
		root.notes = slices.Insert(root.notes, 0, note{label: "waiting", text: "the connection to Roost is lost; this is the last known state, trying again"})
	}
	return root
}

func (f *follower) gaveUp(cause error, purpose string) error {
	cluster := f.state.cluster
	if errors.Is(cause, context.Canceled) {
		return &endedError{cause, fmt.Sprintf("stopped waiting; the work continues on the server, and `roost cluster status %s` follows it", cluster)}
	}
	message := fmt.Sprintf("timed out waiting for cluster %q %s; the work continues on the server", cluster, purpose)
	if root := f.tree(); root != nil {
		message += outstanding(root)
	}
	return &endedError{cause, message}
}

// endedError is the end of a context, in words that say what it means here.
type endedError struct {
	cause   error
	message string
}

func (e *endedError) Error() string { return e.message }
func (e *endedError) Unwrap() error { return e.cause }

// outstanding lists what a cluster waits for, each on a new line, those with a remedy first.
func outstanding(root *item) string {
	const most = 20
	var withRemedy, others []string
	now := time.Now()
	root.walk(func(it *item) {
		for _, n := range it.notes {
			line := "\n  " + it.name() + ": " + n.line(now)
			if n.remedy() != "" {
				withRemedy = append(withRemedy, line)
			} else {
				others = append(others, line)
			}
		}
		if it.health != fine && len(it.notes) == 0 && len(it.children) == 0 {
			others = append(others, "\n  "+it.name()+": "+it.status+it.detail)
		}
	})
	lines := slices.Concat(withRemedy, others)
	if len(lines) > most {
		lines = append(lines[:most], fmt.Sprintf("\n  and %d more; `roost cluster status %s --wait 0` shows all", len(lines)-most, root.id))
	}
	return strings.Join(lines, "")
}
