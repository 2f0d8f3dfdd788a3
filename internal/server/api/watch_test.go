package api_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/cosi"
	"github.com/roostmetal/roost/proto/omni"
)

type watcher struct {
	t       *testing.T
	stream  grpc.ServerStreamingClient[cosi.WatchResponse]
	pending []*cosi.Event
	// largest is the most events that one message held.
	largest int
}

func (f *fixture) open(request *cosi.WatchRequest) (*watcher, error) {
	request.Namespace = "default"
	stream, err := f.state.Watch(f.ctx, request)
	require.NoError(f.t, err)
	ready, err := stream.Recv()
	require.Empty(f.t, ready.GetEvent(), "the first message has no events")
	return &watcher{t: f.t, stream: stream}, err
}

func (f *fixture) watch(request *cosi.WatchRequest) *watcher {
	f.t.Helper()
	w, err := f.open(request)
	require.NoError(f.t, err)
	return w
}

func classes(options *cosi.WatchOptions) *cosi.WatchRequest {
	return &cosi.WatchRequest{Type: classType, Options: options, ApiVersion: 1}
}

func (w *watcher) next() *cosi.Event {
	w.t.Helper()
	if len(w.pending) == 0 {
		message, err := w.stream.Recv()
		require.NoError(w.t, err)
		w.pending, w.largest = message.Event, max(w.largest, len(message.Event))
	}
	event := w.pending[0]
	w.pending = w.pending[1:]
	return event
}

// expect reads events written as "TYPE id@version", and returns the last.
func (w *watcher) expect(events ...string) (last *cosi.Event) {
	w.t.Helper()
	for _, want := range events {
		last = w.next()
		require.NotNil(w.t, last.Resource.Spec)
		require.Equal(w.t, "running", last.Resource.Metadata.Phase)
		require.Equal(w.t, want, fmt.Sprintf("%s %s@%s", last.EventType, last.Resource.Metadata.Id, last.Resource.Metadata.Version))
	}
	return last
}

func TestWatchForms(t *testing.T) {
	f := start(t)
	f.apply(class("b", "on", ""), class("a"))
	on := []*cosi.LabelQuery{{Terms: []*cosi.LabelTerm{{Key: "on"}}}}

	present := f.watch(&cosi.WatchRequest{Type: classType, Id: new("a")})
	absent := f.watch(&cosi.WatchRequest{Type: classType, Id: new("c"), Options: &cosi.WatchOptions{TailEvents: -1}})
	plain, old := f.watch(classes(nil)), f.watch(&cosi.WatchRequest{Type: classType, Options: &cosi.WatchOptions{BootstrapContents: true}})
	filtered := f.watch(classes(&cosi.WatchOptions{BootstrapContents: true, LabelQuery: on}))
	byPattern := f.watch(classes(&cosi.WatchOptions{IdQuery: &cosi.IDQuery{Regexp: "^c$"}}))
	aggregated := f.watch(classes(&cosi.WatchOptions{BootstrapContents: true, BootstrapBookmark: true, Aggregated: true}))
	beginning := f.watch(classes(&cosi.WatchOptions{BootstrapBookmark: true})).expect("NOOP @undefined").Bookmark

	f.apply(class("a", "on", ""))
	f.apply(class("b"))
	f.apply(class("c", "on", ""))
	require.NoError(t, f.destroy(class("a"), ""))
	changes := []string{"UPDATED a@2", "UPDATED b@2", "CREATED c@1", "DESTROYED a@2"}

	require.Equal(t, "1", present.expect("CREATED a@1", "UPDATED a@2").Old.Metadata.Version)
	present.expect("DESTROYED a@2")
	absent.expect("DESTROYED c@undefined", "CREATED c@1")
	middle := plain.expect(changes[:2]...).Bookmark
	plain.expect(changes[2:]...)
	require.Equal(t, 1, plain.largest)
	old.expect("CREATED a@1", "CREATED b@1", changes[0])
	require.Equal(t, beginning, filtered.expect("CREATED b@1", "BOOTSTRAPPED @undefined").Bookmark)
	filtered.expect("CREATED a@2", "DESTROYED b@2", "CREATED c@1", "DESTROYED a@2")
	byPattern.expect("CREATED c@1")
	aggregated.expect("CREATED a@1", "CREATED b@1", "BOOTSTRAPPED @undefined", "NOOP @undefined")
	aggregated.expect(changes...)
	require.Greater(t, aggregated.largest, 1)

	f.watch(classes(&cosi.WatchOptions{StartFromBookmark: beginning})).expect(changes...)
	f.watch(classes(&cosi.WatchOptions{StartFromBookmark: middle})).expect(changes[2:]...)
	f.watch(&cosi.WatchRequest{Type: classType, Id: new("a"), Options: &cosi.WatchOptions{StartFromBookmark: middle}}).expect(changes[3])
	f.watch(classes(&cosi.WatchOptions{TailEvents: 3})).expect(changes[1:]...)
	f.watch(&cosi.WatchRequest{Type: classType, Id: new("b"), Options: &cosi.WatchOptions{TailEvents: 99}}).expect("CREATED b@1", "UPDATED b@2")

	for request, code := range map[*cosi.WatchRequest]codes.Code{
		{Type: classType, Id: new("a"), Options: &cosi.WatchOptions{BootstrapContents: true}}:     codes.Unimplemented,
		{Type: classType, Id: new("a"), Options: &cosi.WatchOptions{LabelQuery: on}}:              codes.Unimplemented,
		classes(&cosi.WatchOptions{BootstrapContents: true, TailEvents: 1}):                       codes.InvalidArgument,
		classes(&cosi.WatchOptions{BootstrapContents: true, StartFromBookmark: middle}):           codes.InvalidArgument,
		classes(&cosi.WatchOptions{TailEvents: 1, StartFromBookmark: middle}):                     codes.InvalidArgument,
		classes(&cosi.WatchOptions{StartFromBookmark: []byte("junk")}):                            codes.FailedPrecondition,
		{Type: resource.Clusters.Type, Options: &cosi.WatchOptions{StartFromBookmark: beginning}}: codes.FailedPrecondition,
	} {
		requireCode(t, code, second(f.open(request)))
	}
	f.Restart()
	f.Await("the client to reconnect", func() bool { return second(f.get(class("b"))) == nil })
	requireCode(t, codes.FailedPrecondition, second(f.open(classes(&cosi.WatchOptions{StartFromBookmark: middle}))))
}

func TestAReaderThatFallsBehindIsToldAndHoldsNobodyUp(t *testing.T) {
	f := start(t)
	current, old := f.watch(classes(nil)), f.watch(&cosi.WatchRequest{Type: classType})
	// More than the history and any flow control window hold, while nobody reads.
	r := resource.MachineClasses.New("c", &omni.MachineClassSpec{})
	r.Annotations["note"] = strings.Repeat("x", 1<<20)
	for range 2 {
		require.NoError(t, f.Store().Update(f.ctx, func(tx *store.Tx) error {
			for range 35 {
				store.Resources(classType).Put(tx, r.ID, r)
			}
			return nil
		}))
	}
	event := current.next()
	for event.EventType != cosi.EventType_ERRORED {
		event = current.next()
	}
	require.Contains(t, event.GetError(), "too far behind")
	messages, err := drain(old.stream, nil)
	requireCode(t, codes.ResourceExhausted, err)
	for _, message := range messages {
		require.NotEqual(t, cosi.EventType_ERRORED, message.Event[0].EventType)
	}
}
