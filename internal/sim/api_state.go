package sim

import (
	"context"
	"crypto/sha256"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/roostmetal/roost/proto/cosi"
	"github.com/roostmetal/roost/proto/talos/resources"
)

var errReadOnly = status.Error(codes.PermissionDenied, "resources are read-only")

// Resources are not stored. They are computed from the boot when asked for, and a watch sends the
// difference after each update.
type (
	resourceKey struct{ kind, id string }

	resourceVersion struct {
		digest           [sha256.Size]byte
		number           int
		created, updated time.Time
	}

	resource struct {
		resourceVersion
		spec proto.Message
	}
)

// render computes the resources of a type, and counts up the version of those that changed. Locked.
func (b *boot) render(t *resourceType) map[string]resource {
	all := map[string]resource{}
	for id, spec := range t.specs(b) {
		data, _ := proto.MarshalOptions{Deterministic: true}.Marshal(spec) // export reports a failure
		key := resourceKey{t.name, id}
		version := b.versions[key]
		if digest := sha256.Sum256(data); digest != version.digest {
			if version.number == 0 {
				version.created = time.Now()
			}
			version.digest, version.number, version.updated = digest, version.number+1, time.Now()
			b.versions[key] = version
		}
		all[id] = resource{version, spec}
	}
	return all
}

func (t *resourceType) export(namespace, id string, r resource) (*cosi.Resource, error) {
	out := &cosi.Resource{Metadata: &cosi.Metadata{Namespace: namespace, Type: t.name, Id: id, Version: "undefined", Phase: "running"}}
	if r.spec == nil {
		return out, nil
	}
	out.Metadata.Version = strconv.Itoa(r.number)
	if t.name == resources.TypeMachineConfig { // tells talosctl that the YAML form is one string
		out.Metadata.Annotations = map[string]string{"talos.dev/yaml-spec": "1"}
	}
	out.Metadata.Created, out.Metadata.Updated = timestamppb.New(r.created), timestamppb.New(r.updated)
	data, err := proto.Marshal(r.spec)
	if err != nil {
		return nil, err
	}
	text, err := specYAML(r.spec)
	out.Spec = &cosi.Spec{ProtoSpec: data, YamlSpec: text}
	return out, err
}

type stateService struct {
	cosi.UnimplementedStateServer
	*boot
}

type stateRequest interface {
	GetNamespace() string
	GetType() string
}

// query is a permitted read of one type in one namespace.
type query struct {
	*resourceType
	asked stateRequest
	ids   *regexp.Regexp
	// labelled is set if only resources with labels are wanted, which none has.
	labelled bool
}

func (s stateService) newQuery(ctx context.Context, request stateRequest, ids string, labels []*cosi.LabelQuery) (query, error) {
	t := findResourceType(request.GetType(), s.minor())
	switch {
	case t == nil:
		return query{}, status.Errorf(codes.PermissionDenied, "there is no resource type %q", request.GetType())
	case t.sensitive && !isAdmin(ctx):
		return query{}, errNotAuthorized
	case !slices.Contains(namespaces, request.GetNamespace()):
		return query{}, status.Errorf(codes.PermissionDenied, "there is no namespace %q", request.GetNamespace())
	}
	pattern, err := regexp.Compile(ids)
	labelled := len(labels) > 0 && !slices.ContainsFunc(labels, func(q *cosi.LabelQuery) bool {
		return !slices.ContainsFunc(q.GetTerms(), func(term *cosi.LabelTerm) bool { return !term.GetInvert() })
	})
	return query{t, request, pattern, labelled}, err
}

// run is locked.
func (q query) run(b *boot) map[string]resource {
	if q.asked.GetNamespace() != q.namespace || q.labelled {
		return nil
	}
	all := b.render(q.resourceType)
	maps.DeleteFunc(all, func(id string, _ resource) bool { return !q.ids.MatchString(id) })
	return all
}

func (s stateService) Get(ctx context.Context, request *cosi.GetRequest) (*cosi.GetResponse, error) {
	q, err := s.newQuery(ctx, request, "", nil)
	if err != nil {
		return nil, err
	}
	var found resource
	if s.locked(func() { found = q.run(s.boot)[request.GetId()] }); found.spec == nil {
		return nil, status.Errorf(codes.NotFound, "there is no resource %s(%s/%s)", q.name, request.GetNamespace(), request.GetId())
	}
	exported, err := q.export(q.namespace, request.GetId(), found)
	return &cosi.GetResponse{Resource: exported}, err
}

func (s stateService) List(request *cosi.ListRequest, stream grpc.ServerStreamingServer[cosi.ListResponse]) error {
	q, err := s.newQuery(stream.Context(), request, request.GetOptions().GetIdQuery().GetRegexp(), request.GetOptions().GetLabelQuery())
	if err != nil {
		return err
	}
	var all map[string]resource
	s.locked(func() { all = q.run(s.boot) })
	for _, id := range slices.Sorted(maps.Keys(all)) {
		exported, err := q.export(q.namespace, id, all[id])
		if err != nil {
			return err
		}
		if err := stream.Send(&cosi.ListResponse{Resource: exported}); err != nil {
			return err
		}
	}
	return nil
}

func (s stateService) Watch(request *cosi.WatchRequest, stream grpc.ServerStreamingServer[cosi.WatchResponse]) error {
	options, single := request.GetOptions(), request.Id != nil
	ids := options.GetIdQuery().GetRegexp()
	switch {
	case options == nil:
		return status.Error(codes.Internal, "runtime error: invalid memory address or nil pointer dereference")
	case single && options.GetBootstrapContents():
		return status.Error(codes.Unimplemented, "a watch of one resource cannot ask for bootstrap contents")
	case single:
		ids = "^" + regexp.QuoteMeta(request.GetId()) + "$"
	}
	q, err := s.newQuery(stream.Context(), request, ids, options.GetLabelQuery())
	if err != nil {
		return err
	}
	var known map[string]resource
	s.locked(func() { known = q.run(s.boot) })
	w := watcher{q, stream}
	if err := stream.Send(&cosi.WatchResponse{}); err != nil {
		return err
	}
	if single || options.GetBootstrapContents() {
		err = w.sendDifference(nil, known)
	}
	if err == nil && single && len(known) == 0 {
		err = w.send(cosi.EventType_DESTROYED, request.GetId(), resource{}, resource{})
	}
	if err == nil && options.GetBootstrapContents() && request.GetApiVersion() >= 1 {
		err = w.send(cosi.EventType_BOOTSTRAPPED, "", resource{}, resource{})
	}
	for err == nil {
		var current map[string]resource
		if err = s.await(stream.Context(), func() bool {
			current = q.run(s.boot)
			return !maps.EqualFunc(known, current, func(a, b resource) bool { return a.number == b.number })
		}); err == nil {
			err, known = w.sendDifference(known, current), current
		}
	}
	return err
}

type watcher struct {
	query
	stream grpc.ServerStreamingServer[cosi.WatchResponse]
}

func (w watcher) sendDifference(before, after map[string]resource) error {
	ids := slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(after))
	slices.Sort(ids)
	for _, id := range slices.Compact(ids) {
		var err error
		switch old, current := before[id], after[id]; {
		case old.spec == nil:
			err = w.send(cosi.EventType_CREATED, id, current, resource{})
		case current.spec == nil:
			err = w.send(cosi.EventType_DESTROYED, id, old, resource{})
		case old.number != current.number:
			err = w.send(cosi.EventType_UPDATED, id, current, old)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (w watcher) send(what cosi.EventType, id string, current, old resource) (err error) {
	event := &cosi.Event{EventType: what}
	if event.Resource, err = w.export(w.asked.GetNamespace(), id, current); err == nil && old.spec != nil {
		event.Old, err = w.export(w.asked.GetNamespace(), id, old)
	}
	if err != nil {
		return err
	}
	return w.stream.Send(&cosi.WatchResponse{Event: []*cosi.Event{event}})
}

func (stateService) Create(context.Context, *cosi.CreateRequest) (*cosi.CreateResponse, error) {
	return nil, errReadOnly
}

func (stateService) Update(context.Context, *cosi.UpdateRequest) (*cosi.UpdateResponse, error) {
	return nil, errReadOnly
}

func (stateService) Destroy(context.Context, *cosi.DestroyRequest) (*cosi.DestroyResponse, error) {
	return nil, errReadOnly
}
