package api_test

import (
	"context"
	"errors"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/server"
	"github.com/roostmetal/roost/internal/testkit/servertest"
	"github.com/roostmetal/roost/proto/cosi"
	"github.com/roostmetal/roost/proto/omni"
	"github.com/roostmetal/roost/proto/roost"
)

const someMachine = "00000000-0000-4000-8000-00000000000a"

var classType = resource.MachineClasses.Type

// fixture is a server with the generated clients, which add nothing to the wire but a signature.
type fixture struct {
	*servertest.Server
	t     *testing.T
	ctx   context.Context
	state cosi.StateClient
	roost roost.RoostServiceClient
}

func start(t *testing.T, changes ...func(*server.Config)) *fixture {
	t.Parallel()
	s := servertest.Start(t, changes...)
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	t.Cleanup(cancel)
	return &fixture{s, t, ctx, cosi.NewStateClient(s.Admin.Conn()), roost.NewRoostServiceClient(s.Admin.Conn())}
}

func (f *fixture) as(role string) (*fixture, grpc.ClientConnInterface) {
	conn := f.Client(f.Key(role)).Conn()
	return &fixture{f.Server, f.t, f.ctx, cosi.NewStateClient(conn), roost.NewRoostServiceClient(conn)}, conn
}

func wire(r *resource.Resource, labels ...string) *cosi.Resource {
	for i := 0; i < len(labels); i += 2 {
		r.Labels[labels[i]] = labels[i+1]
	}
	w, err := r.Proto()
	if err != nil {
		panic(err)
	}
	return w
}

func class(id string, labels ...string) *cosi.Resource {
	return wire(resource.MachineClasses.New(id, &omni.MachineClassSpec{MatchLabels: []string{"a"}}), labels...)
}

func patch(id, data string, labels ...string) *cosi.Resource {
	return wire(resource.ConfigPatches.New(id, &omni.ConfigPatchSpec{Data: data}), append(labels, resource.LabelCluster, "prod")...)
}

// template is the cluster prod, its control plane set and one node.
func template(machine string, more ...*cosi.Resource) []*cosi.Resource {
	labels := []string{resource.LabelCluster, "prod", resource.LabelControlPlane, ""}
	return append([]*cosi.Resource{
		wire(resource.Clusters.New("prod", &omni.ClusterSpec{TalosVersion: "1.12.6", KubernetesVersion: "1.34.1"})),
		wire(resource.MachineSets.New("prod-control-planes", &omni.MachineSetSpec{}), labels...),
		wire(resource.MachineSetNodes.New(machine, &omni.MachineSetNodeSpec{}), append(labels, resource.LabelMachineSet, "prod-control-planes")...),
	}, more...)
}

func (f *fixture) create(r *cosi.Resource) *cosi.Resource {
	f.t.Helper()
	reply, err := f.state.Create(f.ctx, &cosi.CreateRequest{Resource: r})
	require.NoError(f.t, err)
	return reply.Resource
}

func (f *fixture) apply(resources ...*cosi.Resource) *roost.ApplyResponse {
	f.t.Helper()
	reply, err := f.roost.Apply(f.ctx, &roost.ApplyRequest{Resources: resources})
	require.NoError(f.t, err)
	return reply
}

func (f *fixture) get(r *cosi.Resource) (*cosi.Resource, error) {
	reply, err := f.state.Get(f.ctx, &cosi.GetRequest{Namespace: r.Metadata.Namespace, Type: r.Metadata.Type, Id: r.Metadata.Id})
	return reply.GetResource(), err
}

func (f *fixture) destroy(r *cosi.Resource, owner string) error {
	_, err := f.state.Destroy(f.ctx, &cosi.DestroyRequest{
		Namespace: "default", Type: r.Metadata.Type, Id: r.Metadata.Id, Options: &cosi.DestroyOptions{Owner: owner},
	})
	return err
}

func (f *fixture) list(fullType string, options *cosi.ListOptions) ([]*cosi.Resource, error) {
	def, _ := resource.Lookup(fullType)
	replies, err := drain(f.state.List(f.ctx, &cosi.ListRequest{Namespace: def.Namespace, Type: fullType, Options: options}))
	var all []*cosi.Resource
	for _, reply := range replies {
		all = append(all, reply.Resource)
	}
	return all, err
}

func drain[T any](stream grpc.ServerStreamingClient[T], err error) ([]*T, error) {
	var all []*T
	for err == nil {
		var message *T
		if message, err = stream.Recv(); err == nil {
			all = append(all, message)
		}
	}
	if errors.Is(err, io.EOF) {
		return all, nil
	}
	return all, err
}

func requireCode(t *testing.T, want codes.Code, err error) {
	t.Helper()
	require.Equal(t, want.String(), status.Code(err).String(), "%v", err)
}

func second[T any](_ T, err error) error { return err }
