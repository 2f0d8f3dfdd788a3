package api

import (
	"context"
	"errors"
	"regexp"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/server/api/view"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/util/tasks"
	"github.com/roostmetal/roost/proto/cosi"
	"github.com/roostmetal/roost/proto/roost"
)

// maxBatchBytes bounds one message of an aggregated watch.
const maxBatchBytes = 1 << 20

// table returns the resources of a type, if the caller may read them.
func (s *service) table(ctx context.Context, namespace, fullType string) (*view.Table, error) {
	def, known := resource.Lookup(fullType)
	switch {
	case !known:
		return nil, status.Errorf(codes.NotFound, "this Roost has no type %q; `roost get resourcedefinitions` lists them", fullType)
	case namespace != def.Namespace:
		return nil, status.Errorf(codes.NotFound, "%s live in namespace %q, not %q", fullType, def.Namespace, namespace)
	case fullType == resource.TalosVersions.Type:
		if err := s.Projector.LoadTalosVersions(ctx); err != nil {
			return nil, status.Error(codes.Unavailable, err.Error())
		}
	}
	if err := access.RequireType(ctx, access.Read, fullType); err != nil {
		return nil, err
	}
	if fullType == resource.JoinTokenStatuses.Type {
		s.Projector.CountTokenUses()
	}
	return s.View.Table(fullType), nil
}

func (s *service) Get(ctx context.Context, request *cosi.GetRequest) (*cosi.GetResponse, error) {
	table, err := s.table(ctx, request.Namespace, request.Type)
	if err != nil {
		return nil, err
	}
	r := table.Get(request.Id)
	if r == nil {
		return nil, status.Errorf(codes.NotFound, "%s does not exist", resource.Ref{Type: request.Type, ID: request.Id})
	}
	if err := access.RequireResource(ctx, access.Read, r); err != nil {
		return nil, err
	}
	wire, err := reply(ctx, r)
	return &cosi.GetResponse{Resource: wire}, err
}

// filter matches resources by label and ID. It never matches nil.
type filter func(*resource.Resource) bool

// newFilter compares labels as the caller sees them, or a selector could spell out a masked value.
func newFilter(ctx context.Context, labels []*cosi.LabelQuery, id *cosi.IDQuery) (filter, error) {
	for _, query := range labels {
		for _, term := range query.GetTerms() {
			if _, known := cosi.LabelTerm_Operation_name[int32(term.GetOp())]; !known {
				return nil, status.Errorf(codes.Unimplemented, "label operator %d is unknown", term.GetOp())
			}
		}
	}
	pattern, err := regexp.Compile(id.GetRegexp())
	if err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "the ID pattern is malformed: %v", err)
	}
	level := access.Redaction(ctx)
	return func(r *resource.Resource) bool {
		if r == nil || !pattern.MatchString(r.ID) {
			return false
		}
		return len(labels) == 0 || maskLabels(level, r.Labels).MatchesAny(labels)
	}, nil
}

func (s *service) List(request *cosi.ListRequest, stream grpc.ServerStreamingServer[cosi.ListResponse]) error {
	table, err := s.table(stream.Context(), request.Namespace, request.Type)
	if err != nil {
		return err
	}
	matches, err := newFilter(stream.Context(), request.GetOptions().GetLabelQuery(), request.GetOptions().GetIdQuery())
	if err != nil {
		return err
	}
	all, _ := table.List()
	for _, r := range all {
		if !matches(r) || !access.CallerOf(stream.Context()).MayRead(r) {
			continue
		}
		wire, err := reply(stream.Context(), r)
		if err != nil {
			return err
		}
		if err := stream.Send(&cosi.ListResponse{Resource: wire}); err != nil {
			return err
		}
	}
	return nil
}

// watch is one Watch call.
type watch struct {
	stream  grpc.ServerStreamingServer[cosi.WatchResponse]
	request *cosi.WatchRequest
	// caller is as at the start, so that the watch is of one set of resources.
	caller  access.Caller
	lean    bool
	matches filter
	cursor  *view.Cursor
	batch   []*cosi.Event
	bytes   int
}

func (s *service) Watch(request *cosi.WatchRequest, stream grpc.ServerStreamingServer[cosi.WatchResponse]) error {
	table, err := s.table(stream.Context(), request.Namespace, request.Type)
	if err != nil {
		return err
	}
	w := &watch{stream: stream, request: request, caller: access.CallerOf(stream.Context())}
	w.lean = len(metadata.ValueFromIncomingContext(stream.Context(), roost.LeanWatchHeader)) > 0
	first, err := w.open(table)
	if err != nil {
		return statusOf(err)
	}
	if err := stream.Send(&cosi.WatchResponse{}); err != nil {
		return err
	}
	if err := first(); err != nil {
		return err
	}
	if request.GetOptions().GetBootstrapBookmark() {
		if err := w.send(&cosi.Event{EventType: cosi.EventType_NOOP, Resource: w.tombstone(), Bookmark: w.cursor.Bookmark()}); err != nil {
			return err
		}
	}
	return w.follow()
}

// open places the cursor, and returns what to send before the changes.
func (w *watch) open(table *view.Table) (first func() error, err error) {
	options, id := w.request.GetOptions(), w.request.GetId()
	byID, resuming, tail := w.request.Id != nil, len(options.GetStartFromBookmark()) > 0, max(0, int(options.GetTailEvents()))
	contents := options.GetBootstrapContents()
	switch {
	case byID && contents, byID && len(options.GetLabelQuery()) > 0:
		return nil, status.Error(codes.Unimplemented, "a watch of one ID takes neither bootstrap contents nor label queries")
	case contents && resuming, contents && tail > 0, resuming && tail > 0:
		return nil, status.Error(codes.InvalidArgument, "bootstrap contents, tail events and a bookmark exclude each other")
	case byID:
		w.matches = func(r *resource.Resource) bool { return r != nil && r.ID == id }
	default:
		if w.matches, err = newFilter(w.stream.Context(), options.GetLabelQuery(), options.GetIdQuery()); err != nil {
			return nil, err
		}
	}
	asked := w.matches
	w.matches = func(r *resource.Resource) bool { return asked(r) && w.caller.MayRead(r) }
	first = func() error { return nil }
	switch {
	case resuming:
		w.cursor, err = table.Resume(options.GetStartFromBookmark())
	case byID && tail == 0:
		var current *resource.Resource
		if current, w.cursor = table.Follow(id); current != nil {
			err = access.RequireResource(w.stream.Context(), access.Read, current)
		}
		first = func() error {
			if current == nil {
				return w.send(&cosi.Event{EventType: cosi.EventType_DESTROYED, Resource: w.tombstone(), Bookmark: w.cursor.Bookmark()})
			}
			return w.sendChange(view.Event{New: current}, w.cursor.Bookmark())
		}
	case contents:
		var all []*resource.Resource
		all, w.cursor = table.List()
		first = func() error { return w.bootstrap(all) }
	default:
		w.cursor = table.Tail(tail, func(e view.Event) bool { return w.matches(e.Old) || w.matches(e.New) })
	}
	return first, err
}

func (w *watch) bootstrap(all []*resource.Resource) error {
	for _, r := range all {
		if err := w.sendChange(view.Event{New: r}, nil); err != nil {
			return err
		}
	}
	if w.request.ApiVersion < 1 {
		return nil
	}
	return w.send(&cosi.Event{EventType: cosi.EventType_BOOTSTRAPPED, Resource: w.tombstone(), Bookmark: w.cursor.Bookmark()})
}

var errAccessChanged = errors.New("the caller's access has changed; start the watch again")

// byPolicy reports whether the AccessPolicy decides what the watch shows.
func (w *watch) byPolicy() bool { return w.caller.Role < intent.KindOf(w.request.Type).Read }

// whileSameAccess returns a context that ends when the policy may show the caller other resources.
func (w *watch) whileSameAccess() (context.Context, context.CancelFunc) {
	ctx, end := context.WithCancel(w.stream.Context())
	if w.byPolicy() {
		var watcher tasks.Group
		watcher.Go(func() {
			defer end() // also after a panic, since nothing would notice a change any more
			for ctx.Err() == nil {
				changed := access.Changed(ctx)
				if !access.CallerOf(ctx).SameAccess(w.caller) {
					end()
				}
				select {
				case <-changed:
				case <-ctx.Done():
				}
			}
		})
	}
	return ctx, end
}

func (w *watch) follow() error {
	ctx, end := w.whileSameAccess()
	defer end()
	for {
		if !w.cursor.Ready() {
			if err := w.flush(); err != nil {
				return err
			}
		}
		event, err := w.cursor.Next(ctx)
		if w.byPolicy() && !access.CallerOf(ctx).SameAccess(w.caller) {
			if err := access.RequireType(ctx, access.Read, w.request.Type); err != nil {
				return err
			}
			err = errAccessChanged
		}
		switch again := errors.Is(err, view.ErrFellBehind) || errors.Is(err, errAccessChanged); {
		case again && w.request.ApiVersion >= 1:
			return errors.Join(w.send(&cosi.Event{EventType: cosi.EventType_ERRORED, Resource: w.tombstone(), Error: new(err.Error())}), w.flush())
		case again:
			return status.Error(codes.ResourceExhausted, err.Error())
		case err != nil:
			return statusOf(err)
		}
		if err := w.sendChange(event, w.cursor.Bookmark()); err != nil {
			return err
		}
	}
}

// sendChange shows a resource that enters the filter as created, and one that leaves it as destroyed.
func (w *watch) sendChange(change view.Event, bookmark []byte) (err error) {
	event, subject := &cosi.Event{Bookmark: bookmark}, change.New
	switch was, is := w.matches(change.Old), w.matches(change.New); {
	case was && is:
		event.EventType = cosi.EventType_UPDATED
		if !w.lean {
			if event.Old, err = reply(w.stream.Context(), change.Old); err != nil {
				return err
			}
		}
	case is:
		event.EventType = cosi.EventType_CREATED
	case !was:
		return nil
	default:
		if event.EventType = cosi.EventType_DESTROYED; subject == nil || !w.caller.MayRead(subject) {
			subject = change.Old
		}
	}
	encode := (*resource.Resource).Reply
	if w.lean {
		encode = (*resource.Resource).LeanReply
	}
	if event.Resource, err = replyAs(w.stream.Context(), subject, encode); err != nil {
		return err
	}
	return w.send(event)
}

func (w *watch) send(event *cosi.Event) error {
	w.batch, w.bytes = append(w.batch, event), w.bytes+proto.Size(event)
	if w.request.GetOptions().GetAggregated() && w.bytes < maxBatchBytes {
		return nil
	}
	return w.flush()
}

func (w *watch) flush() error {
	if len(w.batch) == 0 {
		return nil
	}
	response := &cosi.WatchResponse{Event: w.batch}
	w.batch, w.bytes = nil, 0
	return w.stream.Send(response)
}

func (w *watch) tombstone() *cosi.Resource {
	meta := resource.Metadata{Namespace: w.request.Namespace, Type: w.request.Type, ID: w.request.GetId()}
	return &cosi.Resource{Metadata: meta.Proto(), Spec: &cosi.Spec{}}
}
