package api

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/auth/audit"
	"github.com/roostmetal/roost/internal/driver/talos"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/util/redact"
	"github.com/roostmetal/roost/proto/omni"
	"github.com/roostmetal/roost/proto/omni/management"
	"github.com/roostmetal/roost/proto/roost"
)

var errSuperseded = status.Error(codes.Aborted, "another process has connected as this provider; two would make every machine twice, so run only one")

// providerService serves providers and their administrators.
type providerService struct {
	roost.UnimplementedProviderServiceServer
	roost.UnimplementedProviderAdminServiceServer
	*Backend
	// watching has, by provider, a *context.CancelCauseFunc that ends its stream of work.
	watching sync.Map
}

func registerProviders(server *grpc.Server, b *Backend) {
	service := &providerService{Backend: b}
	roost.RegisterProviderServiceServer(server, service)
	roost.RegisterProviderAdminServiceServer(server, service)
}

func (s *providerService) WatchWork(_ *roost.WatchWorkRequest, stream grpc.ServerStreamingServer[roost.Work]) error {
	provider := access.CallerOf(stream.Context()).Provider()
	ctx, cancel := context.WithCancelCause(stream.Context())
	defer cancel(nil)
	earlier, _ := s.watching.Swap(provider, &cancel)
	defer s.watching.CompareAndDelete(provider, &cancel)
	if end, open := earlier.(*context.CancelCauseFunc); open {
		(*end)(errSuperseded)
	}
	announce := func(id string) error {
		request := store.MachineRequests.Get(s.Store.Snapshot(), id)
		if request == nil || request.Provider != provider || actionFor(request) == roost.Assignment_NONE {
			return nil
		}
		return stream.Send(&roost.Work{RequestId: id, Deprovision: request.Ending})
	}
	all, cursor := s.View.Table(resource.MachineRequests.Type).List()
	for _, r := range all {
		if err := announce(r.ID); err != nil {
			return err
		}
	}
	for err := stream.Send(&roost.Work{}); ; {
		if err != nil {
			return err
		}
		event, ended := cursor.Next(ctx)
		switch {
		case errors.Is(context.Cause(ctx), errSuperseded):
			return errSuperseded
		case ended != nil:
			return status.Error(codes.Unavailable, ended.Error())
		case event.New != nil:
			err = announce(event.New.ID)
		}
	}
}

func actionFor(request *fleet.MachineRequest) roost.Assignment_Action {
	switch {
	case request.Ending:
		return roost.Assignment_DEPROVISION
	case request.Provisioned:
		return roost.Assignment_NONE
	}
	return roost.Assignment_PROVISION
}

// ownRequest answers alike for a request that is gone and for another provider's.
func ownRequest(ctx context.Context, r store.Reader, id string) (*fleet.MachineRequest, error) {
	request := store.MachineRequests.Get(r, id)
	if request == nil || request.Provider != access.CallerOf(ctx).Provider() {
		return nil, noRequest(id)
	}
	return request, nil
}

func noRequest(id string) error {
	return status.Errorf(codes.NotFound, "there is no machine request %.80q; `roost get machinerequeststatuses` lists them", id)
}

func describeRequest(ctx context.Context, event audit.Event, request *fleet.MachineRequest) {
	access.Describe(ctx, access.Target{Event: event, Type: resource.MachineRequests.Type, ID: request.ID, Cluster: request.Cluster})
}

func (s *providerService) TakeRequest(ctx context.Context, id *roost.RequestID) (*roost.Assignment, error) {
	var request *fleet.MachineRequest
	if err := s.Store.Update(ctx, func(tx *store.Tx) (err error) {
		if request, err = ownRequest(ctx, tx, id.Id); err == nil && !request.Taken {
			next := *request
			next.Taken = true
			store.MachineRequests.Put(tx, next.ID, &next)
		}
		return err
	}); err != nil {
		return nil, statusOf(err)
	}
	describeRequest(ctx, audit.Update, request)
	assignment := &roost.Assignment{Action: actionFor(request), Cluster: request.Cluster, MachineSet: request.Set, Spec: intent.RequestSpec(request)}
	if assignment.Action == roost.Assignment_PROVISION {
		tunnel := s.Home.Tunnel || assignment.Spec.GrpcTunnel == omni.GrpcTunnelMode_ENABLED
		assignment.JoinKernelArgs, assignment.JoinConfig = s.Home.KernelArgs(request.JoinToken, tunnel), s.Home.Config(request.JoinToken, tunnel)
	}
	return assignment, nil
}

func (s *providerService) CreateImage(ctx context.Context, id *roost.RequestID) (*roost.RequestImage, error) {
	request, err := ownRequest(ctx, s.Store.Snapshot(), id.Id)
	if err != nil {
		return nil, err
	}
	spec := intent.RequestSpec(request)
	order := &management.CreateSchematicRequest{
		TalosVersion: spec.TalosVersion, Extensions: spec.Extensions, ExtraKernelArgs: spec.KernelArgs, JoinToken: request.JoinToken, MetaValues: map[uint32]string{},
	}
	if spec.GrpcTunnel == omni.GrpcTunnelMode_ENABLED {
		order.SiderolinkGrpcTunnelMode = management.CreateSchematicRequest_ENABLED
	}
	for _, entry := range spec.MetaValues {
		order.MetaValues[entry.Key] = entry.Value
	}
	schematic, err := managementService{Backend: s.Backend}.CreateSchematic(ctx, order)
	if err != nil {
		return nil, err
	}
	return &roost.RequestImage{FactoryUrl: s.Projector.Factory.URL(), SchematicId: schematic.SchematicId}, nil
}

func (s *providerService) ReportResult(ctx context.Context, result *roost.ReportResultRequest) (*roost.ReportResultResponse, error) {
	var request *fleet.MachineRequest
	event := audit.Update
	_, err := s.forgetting(ctx, func(tx *store.Tx) (_ []intent.Leak, err error) {
		if request, err = ownRequest(ctx, tx, result.RequestId); err != nil {
			return nil, err
		}
		next := *request
		switch {
		case result.Action != actionFor(request) || !request.Taken:
			return nil, nil // the request has moved on meanwhile
		case result.Error != "":
			text := redact.String(redact.Credentials, strings.ReplaceAll(result.Error, request.JoinToken, "***"))
			next.Error = cmp.Or(talos.Text(text), "it gave no reason")
		case request.Ending:
			event = audit.Destroy
			return []intent.Leak{intent.DropRequest(tx, request)}, nil
		default:
			next.Provisioned, next.Error = true, ""
		}
		if next.Provisioned != request.Provisioned || next.Error != request.Error {
			store.MachineRequests.Put(tx, next.ID, &next)
		}
		return nil, nil
	})
	if err == nil {
		describeRequest(ctx, event, request)
	}
	return &roost.ReportResultResponse{}, err
}
