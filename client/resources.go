package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"math/rand/v2"
	"regexp"
	"time"

	"google.golang.org/grpc"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/util/tasks"
	"github.com/roostmetal/roost/proto/cosi"
	"github.com/roostmetal/roost/proto/roost"
)

// Resources reads and writes the resources of the State API.
type Resources struct {
	Reader
	roost roost.RoostServiceClient
}

// Reader gets, lists and watches resources: Roost's own, or a machine's.
type Reader struct {
	state     cosi.StateClient
	namespace string
}

// Resources returns the sub-client for Roost's resources.
func (c *Client) Resources() Resources {
	return Resources{Reader: newReader(c.conn, ""), roost: roost.NewRoostServiceClient(c.conn)}
}

func newReader(conn grpc.ClientConnInterface, namespace string) Reader {
	return Reader{state: cosi.NewStateClient(conn), namespace: namespace}
}

// InNamespace returns a sub-client that looks in one namespace instead of each type's own.
func (r Resources) InNamespace(namespace string) Resources {
	r.namespace = namespace
	return r
}

func (r Reader) namespaceOf(resourceType string) string {
	if def, ok := resource.Lookup(resourceType); ok {
		return cmp.Or(r.namespace, def.Namespace)
	}
	return cmp.Or(r.namespace, resource.DefaultNamespace)
}

// Query picks resources of one type. The other fields narrow it when they are set.
type Query struct {
	// Type is the full name, such as resource.Clusters.Type.
	Type string
	// ID picks one resource, which need not exist. It excludes IDRegexp.
	ID string
	// IDRegexp is a Go regular expression that IDs must contain a match of.
	IDRegexp string
	// Selector is a label selector, such as "omni.sidero.dev/available, omni.sidero.dev/cores >= 8".
	Selector string
}

func (q Query) options() (*cosi.ListOptions, error) {
	options := &cosi.ListOptions{}
	switch {
	case q.ID != "" && q.IDRegexp != "":
		return nil, errors.New("an ID and an ID pattern exclude each other; give one")
	case q.ID != "":
		options.IdQuery = &cosi.IDQuery{Regexp: "^" + regexp.QuoteMeta(q.ID) + "$"}
	case q.IDRegexp != "":
		options.IdQuery = &cosi.IDQuery{Regexp: q.IDRegexp}
	}
	if q.Selector != "" {
		labels, err := resource.ParseSelector(q.Selector)
		if err != nil {
			return nil, err
		}
		options.LabelQuery = []*cosi.LabelQuery{labels}
	}
	return options, nil
}

// Get returns one resource.
func (r Reader) Get(ctx context.Context, ref resource.Ref) (*resource.Resource, error) {
	reply, err := r.state.Get(ctx, &cosi.GetRequest{
		Namespace: r.namespaceOf(ref.Type), Type: ref.Type, Id: ref.ID, Options: &cosi.GetOptions{},
	})
	if err != nil {
		return nil, err
	}
	return resource.FromReply(reply.Resource)
}

// List returns the resources that match, in the order of their IDs.
func (r Reader) List(ctx context.Context, query Query) ([]*resource.Resource, error) {
	options, err := query.options()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var list []*resource.Resource
	for reply, err := range replies(r.state.List(ctx, &cosi.ListRequest{Namespace: r.namespaceOf(query.Type), Type: query.Type, Options: options})) {
		if err != nil {
			return nil, err
		}
		item, err := resource.FromReply(reply.Resource)
		if err != nil {
			return nil, err
		}
		list = append(list, item)
	}
	return list, nil
}

// Create stores a new resource and returns it as stored.
func (r Resources) Create(ctx context.Context, item *resource.Resource) (*resource.Resource, error) {
	wire, err := item.Proto()
	if err != nil {
		return nil, err
	}
	reply, err := r.state.Create(ctx, &cosi.CreateRequest{Resource: wire, Options: &cosi.CreateOptions{}})
	if err != nil {
		return nil, err
	}
	return resource.FromReply(reply.Resource)
}

// Update replaces a resource whose stored version is item's, and returns it as stored.
func (r Resources) Update(ctx context.Context, item *resource.Resource) (*resource.Resource, error) {
	wire, err := item.Proto()
	if err != nil {
		return nil, err
	}
	reply, err := r.state.Update(ctx, &cosi.UpdateRequest{NewResource: wire, Options: &cosi.UpdateOptions{}})
	if err != nil {
		return nil, err
	}
	return resource.FromReply(reply.Resource)
}

// Modify reads a resource, lets change edit its labels, annotations or spec, and writes it back.
// When someone else wrote first it starts again, so change may run several times. A change that
// changes nothing writes nothing.
func (r Resources) Modify(ctx context.Context, ref resource.Ref, change func(*resource.Resource) error) (*resource.Resource, error) {
	const attempts = 20
	var conflict error
	var tried uint64
	for attempt := range attempts {
		stored, err := r.Get(ctx, ref)
		if err != nil {
			return nil, err
		}
		if conflict != nil && stored.Version == tried {
			return nil, conflict // nobody else wrote, so trying again would not help
		}
		edited := stored.Clone()
		if err := change(edited); err != nil {
			return nil, err
		}
		if resource.SameContent(stored, edited) {
			return stored, nil
		}
		updated, err := r.Update(ctx, edited)
		if !IsConflict(err) {
			return updated, err
		}
		conflict, tried = err, stored.Version
		if !tasks.Sleep(ctx, rand.N(time.Duration(attempt+1)*10*time.Millisecond)) {
			return nil, ctx.Err()
		}
	}
	return nil, fmt.Errorf("%s kept changing during %d attempts to write it: %w", ref, attempts, conflict)
}

// Teardown starts a removal, and reports whether Destroy would succeed now.
func (r Resources) Teardown(ctx context.Context, ref resource.Ref) (ready bool, err error) {
	reply, err := r.state.Teardown(ctx, &cosi.TeardownRequest{
		Namespace: r.namespaceOf(ref.Type), Type: ref.Type, Id: ref.ID, Options: &cosi.TeardownOptions{},
	})
	return reply.GetDestroyReady(), err
}

// Destroy removes a resource that has no finalizers.
func (r Resources) Destroy(ctx context.Context, ref resource.Ref) error {
	_, err := r.state.Destroy(ctx, &cosi.DestroyRequest{
		Namespace: r.namespaceOf(ref.Type), Type: ref.Type, Id: ref.ID, Options: &cosi.DestroyOptions{},
	})
	return err
}

// TeardownAndDestroy removes a resource and returns once it is gone. If ctx ends first, the
// removal goes on.
func (r Resources) TeardownAndDestroy(ctx context.Context, ref resource.Ref) error {
	_, err := r.state.TeardownAndDestroy(ctx, &cosi.TeardownAndDestroyRequest{
		Namespace: r.namespaceOf(ref.Type), Type: ref.Type, Id: ref.ID, Options: &cosi.TeardownAndDestroyOptions{},
	})
	return err
}

// replies yields the messages of a stream that was opened with the error err, and then the error
// that cut it short, if any.
func replies[T any](stream grpc.ServerStreamingClient[T], err error) iter.Seq2[*T, error] {
	return func(yield func(*T, error) bool) {
		for err == nil {
			var reply *T
			reply, err = stream.Recv()
			if errors.Is(err, io.EOF) {
				return
			}
			if err == nil && !yield(reply, nil) {
				return
			}
		}
		yield(nil, err)
	}
}
