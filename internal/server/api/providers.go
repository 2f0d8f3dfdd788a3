package api

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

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
	"github.com/roostmetal/roost/proto/omni"
	"github.com/roostmetal/roost/proto/omni/management"
	"github.com/roostmetal/roost/proto/roost"
)

var errSuperseded = status.Error(codes.Aborted, "another process has connected as this provider; two would make every machine twice, so run only one")

func (s *service) WatchWork(_ *roost.WatchWorkRequest, stream grpc.ServerStreamingServer[roost.Work]) error {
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
		if request == nil || request.Provider != provider || intent.ActionFor(request) == roost.Assignment_NONE {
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

func describeRequest(ctx context.Context, event audit.Event, request *fleet.MachineRequest) {
	access.Describe(ctx, access.Target{Event: event, Type: resource.MachineRequests.Type, ID: request.ID, Cluster: request.Cluster})
}

func (s *service) TakeRequest(ctx context.Context, id *roost.RequestID) (*roost.Assignment, error) {
	request, err := s.Editor.TakeRequest(ctx, access.CallerOf(ctx).Provider(), id.Id)
	if err != nil {
		return nil, statusOf(err)
	}
	describeRequest(ctx, audit.Update, request)
	assignment := &roost.Assignment{Action: intent.ActionFor(request), Cluster: request.Cluster, MachineSet: request.Set, Spec: intent.RequestSpec(request)}
	if assignment.Action == roost.Assignment_PROVISION {
		tunnel := s.Home.Tunnel || assignment.Spec.GrpcTunnel == omni.GrpcTunnelMode_ENABLED
		assignment.JoinKernelArgs, assignment.JoinConfig = s.Home.KernelArgs(request.JoinToken, tunnel), s.Home.Config(request.JoinToken, tunnel)
	}
	return assignment, nil
}

func (s *service) CreateImage(ctx context.Context, id *roost.RequestID) (*roost.RequestImage, error) {
	request, err := intent.OwnRequest(s.Store.Snapshot(), access.CallerOf(ctx).Provider(), id.Id)
	if err != nil {
		return nil, statusOf(err)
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
	schematic, err := s.CreateSchematic(ctx, order)
	if err != nil {
		return nil, err
	}
	return &roost.RequestImage{FactoryUrl: s.Factory.URL(), SchematicId: schematic.SchematicId}, nil
}

func (s *service) ReportResult(ctx context.Context, result *roost.ReportResultRequest) (*roost.ReportResultResponse, error) {
	request, dropped, err := s.Editor.ReportResult(ctx, access.CallerOf(ctx).Provider(), result, talos.Text)
	if err != nil {
		return nil, statusOf(err)
	}
	s.removeLogs(dropped)
	event := audit.Update
	if len(dropped) > 0 {
		event = audit.Destroy
	}
	describeRequest(ctx, event, request)
	return &roost.ReportResultResponse{}, nil
}

func (s *service) ListProviders(context.Context, *roost.ListProvidersRequest) (*roost.ListProvidersResponse, error) {
	r, byID := s.Store.Snapshot(), map[string]*roost.Provider{}
	entry := func(id string) *roost.Provider {
		if byID[id] == nil {
			_, connected := s.watching.Load(id)
			byID[id] = &roost.Provider{Id: id, Connected: connected}
		}
		return byID[id]
	}
	for _, account := range store.ServiceAccounts.All(r) {
		if id, is := strings.CutPrefix(account.Name, intent.ProviderAccountPrefix); is {
			entry(id).Registered = true
		}
	}
	for _, request := range store.MachineRequests.All(r) {
		switch provider := entry(request.Provider); {
		case request.Ending:
			provider.Deleting++
		case request.Pending():
			provider.Pending++
		default:
			provider.InUse++
		}
	}
	response := &roost.ListProvidersResponse{}
	for _, id := range slices.Sorted(maps.Keys(byID)) {
		response.Providers = append(response.Providers, byID[id])
	}
	return response, nil
}

func (s *service) DeleteProvider(ctx context.Context, request *roost.DeleteProviderRequest) (*roost.Leaks, error) {
	access.Describe(ctx, access.Target{Event: audit.Destroy, Type: "InfraProviders.omni.sidero.dev", ID: request.Id})
	return s.leaked(s.Editor.DeleteProvider(ctx, request.Id, request.Force))
}

func (s *service) DiscardRequest(ctx context.Context, id *roost.RequestID) (*roost.Leaks, error) {
	request := store.MachineRequests.Get(s.Store.Snapshot(), id.Id)
	if request == nil {
		return nil, statusOf(intent.NoRequest(id.Id))
	}
	describeRequest(ctx, audit.Destroy, request)
	if err := access.RequireOn(ctx, access.Operator, request.Cluster, "discarding a machine request"); err != nil {
		return nil, err
	}
	return s.leaked(s.Editor.DiscardRequest(ctx, id.Id))
}

// leaked names the requests that were dropped, in the log as well: the reply may be lost.
func (s *service) leaked(leaks []intent.Leak, err error) (*roost.Leaks, error) {
	s.removeLogs(leaks)
	response := &roost.Leaks{}
	for _, leak := range leaks {
		s.Logger.Warn("gave up on a machine that its provider has not destroyed", "provider", leak.Request.Provider, "request", leak.Request.ID, "machine", leak.Machine)
		response.Leaks = append(response.Leaks, &roost.Leak{RequestId: leak.Request.ID, Cluster: leak.Request.Cluster, MachineId: leak.Machine, InUse: leak.InUse})
	}
	return response, statusOf(err)
}

// removeLogs removes the logs of the machines that were forgotten with their requests.
func (s *service) removeLogs(dropped []intent.Leak) {
	for _, gone := range dropped {
		if gone.Machine == "" || gone.InUse {
			continue
		}
		if err := s.Logs.Remove(gone.Machine); err != nil {
			s.Logger.Warn("a forgotten machine's log is left on disk", "error", err)
		}
	}
}
