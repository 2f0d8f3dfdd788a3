package client

import (
	"context"
	"errors"
	"io"
	"iter"
	"maps"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/util/tasks"
	"github.com/roostmetal/roost/proto/cosi"
	"github.com/roostmetal/roost/proto/roost"
)

// EventType says what an Event reports.
type EventType string

// The types of event.
const (
	// Created, Updated and Destroyed also report a resource that enters or leaves the query.
	Created   EventType = "created"
	Updated   EventType = "updated"
	Destroyed EventType = "destroyed"
	// Synced follows the initial contents, so that silence is never mistaken for emptiness. It
	// comes again each time an interrupted watch is back.
	Synced EventType = "synced"
	// Interrupted says that what was delivered may be stale until the next Synced.
	Interrupted EventType = "interrupted"
)

// Event is one step of a watch. Its resources are shared with the watch: clone before changing.
type Event struct {
	Type EventType
	// Resource is the new state; for Destroyed, the last one delivered.
	Resource *resource.Resource
	// Old is the state delivered before an Updated.
	Old *resource.Resource
	// Cause says why the watch was Interrupted.
	Cause error
}

// Watch yields what matches now as Created events, then Synced, then every change.
//
// Once established it outlives broken connections and server restarts. It resumes where it
// stopped, or else lists again and yields only the difference, so applying the events in order
// always gives the current contents. It ends with one error: that of ctx, of a first connection
// that failed, or of a refusal that a retry cannot cure.
func (r Reader) Watch(ctx context.Context, query Query) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		options, err := query.options()
		if err == nil {
			w := watcher{
				reader: r, resourceType: query.Type, filter: options, known: map[string]*resource.Resource{},
				yield: func(event Event) bool { return yield(event, nil) },
			}
			err = w.run(ctx)
		}
		if !errors.Is(err, errLoopLeft) {
			yield(Event{}, err)
		}
	}
}

// Until returns once done accepts what matches a query. It is given the matches by ID, at first and
// after each change, but never while they may be stale. The errors are those of Watch.
func (r Reader) Until(ctx context.Context, query Query, done func(matches map[string]*resource.Resource) bool) error {
	matches, current := map[string]*resource.Resource{}, false
	for event, err := range r.Watch(ctx, query) {
		if err != nil {
			return err
		}
		switch event.Type {
		case Created, Updated:
			matches[event.Resource.ID] = event.Resource
		case Destroyed:
			delete(matches, event.Resource.ID)
		case Synced, Interrupted:
			current = event.Type == Synced
		}
		if current && done(matches) {
			break
		}
	}
	return nil
}

// WaitFor is Until for one resource, which is nil while it does not exist. Even with an error it
// returns the resource as it was last seen.
func (r Reader) WaitFor(ctx context.Context, ref resource.Ref, done func(*resource.Resource) bool) (last *resource.Resource, err error) {
	err = r.Until(ctx, Query{Type: ref.Type, ID: ref.ID}, func(matches map[string]*resource.Resource) bool {
		last = matches[ref.ID]
		return done(last)
	})
	return last, err
}

// WaitGone returns once a resource does not exist.
func (r Reader) WaitGone(ctx context.Context, ref resource.Ref) error {
	_, err := r.WaitFor(ctx, ref, func(item *resource.Resource) bool { return item == nil })
	return err
}

var errLoopLeft = errors.New("the caller left the loop")

type watcher struct {
	reader       Reader
	resourceType string
	filter       *cosi.ListOptions
	yield        func(Event) bool

	// known is what the caller has been told.
	known map[string]*resource.Resource
	// unlisted holds, during a listing, the known IDs that it has not reached. Otherwise it is nil.
	unlisted map[string]*resource.Resource
	// bookmark is where to resume; without one the next stream lists.
	bookmark    []byte
	established bool
	interrupted bool
}

func (w *watcher) run(ctx context.Context) error {
	for retry := tasks.NewBackoff(50*time.Millisecond, time.Second); ; {
		opened, err := w.follow(ctx)
		code := status.Code(err)
		// A proxy that resets an idle stream shows as one of these.
		reset := code == codes.Internal || code == codes.Canceled
		switch {
		case errors.Is(err, errLoopLeft):
			return err
		case ctx.Err() != nil:
			return ctx.Err()
		case code == codes.FailedPrecondition && w.bookmark != nil:
			w.bookmark = nil
		case code == codes.Unavailable && w.established:
		case reset && opened:
		default:
			return err
		}
		if !w.interrupted {
			w.interrupted = true
			retry.Reset()
			if err := w.emit(Event{Type: Interrupted, Cause: err}); err != nil {
				return err
			}
		}
		if !retry.Sleep(ctx) {
			return ctx.Err()
		}
	}
}

// follow reads one stream until it fails, and reports whether the server had accepted it.
func (w *watcher) follow(ctx context.Context) (opened bool, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if _, known := resource.Lookup(w.resourceType); known {
		ctx = metadata.AppendToOutgoingContext(ctx, roost.LeanWatchHeader, "1")
	}
	listing := w.bookmark == nil
	stream, err := w.reader.state.Watch(ctx, &cosi.WatchRequest{
		Namespace: w.reader.namespaceOf(w.resourceType), Type: w.resourceType, ApiVersion: 1,
		Options: &cosi.WatchOptions{
			LabelQuery: w.filter.LabelQuery, IdQuery: w.filter.IdQuery, Aggregated: true,
			BootstrapContents: listing, StartFromBookmark: w.bookmark,
		},
	})
	if err != nil {
		return false, err
	}
	if listing {
		w.unlisted = maps.Clone(w.known)
	}
	for {
		reply, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			err = status.Error(codes.Unavailable, "the server ended the watch")
		}
		if err == nil && !opened && !listing {
			err = w.emitSynced()
		}
		if err != nil {
			return opened, err
		}
		opened, w.established = true, true
		for _, event := range reply.Event {
			if err := w.handle(event); err != nil {
				return true, err
			}
			if w.unlisted == nil {
				w.bookmark = event.Bookmark
			}
		}
	}
}

func (w *watcher) handle(event *cosi.Event) error {
	switch event.EventType {
	case cosi.EventType_CREATED, cosi.EventType_UPDATED:
		item, err := resource.FromReply(event.Resource)
		if err != nil {
			return err
		}
		return w.put(item)
	case cosi.EventType_DESTROYED:
		return w.drop(event.Resource.GetMetadata().GetId())
	case cosi.EventType_BOOTSTRAPPED:
		for _, id := range slices.Sorted(maps.Keys(w.unlisted)) {
			if err := w.drop(id); err != nil {
				return err
			}
		}
		w.unlisted = nil
		return w.emitSynced()
	case cosi.EventType_ERRORED:
		w.bookmark = nil
		return sentence(codes.Unavailable, "%s", event.GetError())
	}
	return nil
}

func (w *watcher) put(item *resource.Resource) error {
	old := w.known[item.ID]
	w.known[item.ID] = item
	delete(w.unlisted, item.ID)
	switch {
	case old == nil:
		return w.emit(Event{Type: Created, Resource: item})
	// Versions of computed resources start again with the server, so content is compared too.
	case w.unlisted != nil && old.Version == item.Version && old.Phase == item.Phase && resource.SameContent(old, item):
		return nil
	}
	return w.emit(Event{Type: Updated, Resource: item, Old: old})
}

func (w *watcher) drop(id string) error {
	last := w.known[id]
	if last == nil {
		return nil
	}
	delete(w.known, id)
	return w.emit(Event{Type: Destroyed, Resource: last})
}

func (w *watcher) emitSynced() error {
	w.interrupted = false
	return w.emit(Event{Type: Synced})
}

func (w *watcher) emit(event Event) error {
	if !w.yield(event) {
		return errLoopLeft
	}
	return nil
}
