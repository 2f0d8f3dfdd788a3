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
	"time"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/app/cli/output"
	"github.com/roostmetal/roost/internal/util/tasks"
)

const (
	// gather is the time for the events of one change, which arrive on several streams.
	gather = 50 * time.Millisecond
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
		return fmt.Errorf("cluster %q was deleted", cluster)
	}
	width := unbounded
	if terminal.Size != nil {
		width, _ = terminal.Size()
	}
	root := s.tree()
	fmt.Fprintln(terminal, strings.Join(draw(terminal, root, width, unbounded, time.Now()), "\n"))
	switch failure := s.report().GetSummary().GetFailure(); {
	case s.ready():
		return nil
	case failure != nil:
		return &client.FailedError{Cluster: cluster, Wait: failure}
	case terminal.Size != nil: // the waits are on the screen already
		return fmt.Errorf("cluster %q is not ready", cluster)
	}
	return fmt.Errorf("cluster %q is not ready%s", cluster, outstanding(root))
}

// WaitReady shows a cluster for as long as the SDK's WaitReady lasts.
func WaitReady(ctx context.Context, c *client.Client, cluster string, terminal output.Terminal) error {
	return follow(ctx, c, cluster, terminal, "to be ready", func(ctx context.Context) error {
		return c.WaitReady(ctx, cluster, client.ReadyOptions{})
	})
}

// WaitGone returns once the removed resources are gone. Each is the cluster itself, or one of
// its MachineSets or MachineSetNodes.
func WaitGone(ctx context.Context, c *client.Client, cluster string, removed []*resource.Resource, terminal output.Terminal) error {
	return follow(ctx, c, cluster, terminal, "to release its machines", func(ctx context.Context) error {
		for _, item := range removed {
			if err := awaitRemoval(ctx, c, item); err != nil {
				return err
			}
		}
		return nil
	})
}

// awaitRemoval takes a resource that was made anew under the same ID for another one.
func awaitRemoval(ctx context.Context, c *client.Client, removed *resource.Resource) error {
	calledOff := false
	_, err := c.Resources().WaitFor(ctx, removed.Ref(), func(current *resource.Resource) bool {
		gone := current == nil || !current.Created.Equal(removed.Created)
		calledOff = !gone && current.Phase == resource.Running && current.Version > removed.Version
		return gone || calledOff
	})
	if calledOff {
		return fmt.Errorf("%s was written again by someone else, which called off its removal", removed.Ref())
	}
	return err
}

// update is an event of the watch with that index, or the error that ended it.
type update struct {
	watch int
	event client.Event
	err   error
}

// follower keeps the state of a cluster current, for a display.
type follower struct {
	reader  client.Reader
	state   *state
	display display
	// stale holds the watches that are not current: at first with no cause, later with one.
	stale map[int]error
}

// follow shows a cluster until await returns. purpose says what that waits for.
func follow(ctx context.Context, c *client.Client, cluster string, terminal output.Terminal, purpose string, await func(context.Context) error) error {
	f := follower{reader: c.Resources().Reader, state: newState(cluster), display: newDisplay(terminal), stale: map[int]error{}}
	var group tasks.Group
	defer group.Wait()
	following, stop := context.WithCancel(ctx)
	defer stop()
	updates, verdict := f.watch(following, &group), make(chan error, 1)
	group.Go(func() { verdict <- tasks.Try("the wait", func() error { return await(following) }) })

	redraw := time.NewTimer(tick)
	defer redraw.Stop()
	for gathering := false; ; {
		select {
		case err := <-verdict:
			return f.finish(ctx, err, purpose)
		case u := <-updates:
			if u.err != nil {
				return f.finish(ctx, u.err, purpose)
			}
			if f.apply(u); !gathering {
				gathering = true
				redraw.Reset(gather)
			}
		case <-redraw.C:
			if root := f.tree(); root != nil {
				f.display.show(root, time.Now())
			}
			gathering = false
			redraw.Reset(tick)
		}
	}
}

// watch starts a watch for each part of the state.
func (f *follower) watch(ctx context.Context, group *tasks.Group) <-chan update {
	updates := make(chan update)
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
	return updates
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

// finish shows how the wait ended. The streams may lag behind the verdict, so it reads everything again.
func (f *follower) finish(ctx context.Context, verdict error, purpose string) error {
	if errors.Is(verdict, context.DeadlineExceeded) || errors.Is(verdict, context.Canceled) {
		return f.gaveUp(verdict, purpose)
	}
	if last, err := load(ctx, f.reader, f.state.cluster); err == nil {
		f.display.show(last.tree(), time.Now())
	}
	return verdict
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
