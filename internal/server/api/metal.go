package api

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/engine/hosts"
	"github.com/roostmetal/roost/internal/server/api/project"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/roost"
)

const maxWipePatience = 7 * 24 * time.Hour

var siteAgent = access.Rule{Only: []access.Role{access.InfraProvider}, Audit: access.Quiet}

func (s *service) HostPower(ctx context.Context, request *roost.HostPowerRequest) (*roost.HostPowerResponse, error) {
	if _, known := roost.PowerAction_name[int32(request.Action)]; !known {
		return nil, status.Error(codes.InvalidArgument, "there is no such power action; use status, on, off or cycle")
	}
	if request.Action != roost.PowerAction_POWER_STATUS {
		if err := access.Require(ctx, access.Operator, "changing a host's power"); err != nil {
			return nil, err
		}
		if err := access.Audit(ctx); err != nil {
			return nil, err
		}
	}
	on, err := s.Metal.Power(ctx, request.Host, request.Action, request.Force, access.CallerOf(ctx).Name)
	return &roost.HostPowerResponse{Power: hosts.PowerWord(on)}, statusOf(err)
}

func (s *service) MachinePower(ctx context.Context, request *roost.MachinePowerRequest) (*roost.HostPowerResponse, error) {
	id, by := request.MachineId, access.CallerOf(ctx).Name
	switch {
	case request.Action == roost.PowerAction_POWER_ON:
		return &roost.HostPowerResponse{Power: "on"}, statusOf(s.Metal.PowerOnMachine(ctx, id, by))
	case request.Action != roost.PowerAction_POWER_OFF:
		return nil, status.Error(codes.InvalidArgument, "a machine can only be powered on or shut down")
	}
	off, err := s.Metal.ShutDown(ctx, id, request.Force, by)
	if off {
		return &roost.HostPowerResponse{Power: "off"}, statusOf(err)
	}
	return &roost.HostPowerResponse{Power: "shutting-down"}, statusOf(err)
}

func hostOutcome(text string, err error) (*roost.HostOutcome, error) {
	return &roost.HostOutcome{Outcome: text}, statusOf(err)
}

func (s *service) WipeHost(ctx context.Context, request *roost.WipeHostRequest) (*roost.HostOutcome, error) {
	switch patience := request.ExpiresIn.AsDuration(); {
	case patience < 0 || patience > maxWipePatience:
		return nil, status.Errorf(codes.InvalidArgument, "a request to wipe cannot expire after %s; give a time up to 168h", patience)
	case request.Quick && !request.Decommission:
		return nil, status.Error(codes.InvalidArgument, "only a decommission can be made quick; a reimage always is")
	}
	return hostOutcome(s.Metal.Wipe(ctx, request, access.CallerOf(ctx).Name))
}

func (s *service) ResumeHost(ctx context.Context, request *roost.HostName) (*roost.HostOutcome, error) {
	return hostOutcome(s.Metal.Resume(ctx, request.Host, access.CallerOf(ctx).Name))
}

func (s *service) HostDisks(_ context.Context, request *roost.HostName) (*roost.HostDisksResponse, error) {
	reply, err := s.Metal.Disks(request.Host)
	return reply, statusOf(err)
}

func (s *service) OverwriteDisks(ctx context.Context, request *roost.OverwriteDisksRequest) (*roost.HostOutcome, error) {
	if namesDisks := len(request.Fingerprints) > 0; namesDisks == request.Withdraw {
		return nil, status.Error(codes.InvalidArgument, "either name the disks that may be overwritten, or withdraw the consent")
	}
	return hostOutcome(s.Metal.Overwrite(ctx, request, access.CallerOf(ctx).Name))
}

func (s *service) MatchHosts(_ context.Context, request *roost.MatchHostsRequest) (*roost.MatchHostsResponse, error) {
	if len(request.Classes) > client.MaxMatchedClasses {
		return nil, status.Errorf(codes.InvalidArgument, "ask about at most %d classes at once", client.MaxMatchedClasses)
	}
	reply, err := s.Metal.Match(request.Classes)
	if errors.Is(err, hosts.ErrSelector) {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	return reply, statusOf(err)
}

func (s *service) AttachHost(ctx context.Context, request *roost.AttachHostRequest) (*roost.HostOutcome, error) {
	if store.Machines.Get(s.Store.Snapshot(), request.MachineId) == nil {
		return nil, noMachine(request.MachineId)
	}
	return hostOutcome(s.Metal.Attach(ctx, request, func(run func(*intent.Edit) error) error {
		_, err := s.commit(ctx, run)
		return err
	}))
}

func (s *service) ExplainHost(_ context.Context, request *roost.HostName) (*roost.ExplainResponse, error) {
	explanation, err := s.Metal.Explain(request.Host)
	reply := &roost.ExplainResponse{Summary: explanation.Summary, Waits: project.Waits(explanation.Waits)}
	for _, event := range explanation.History {
		reply.History = append(reply.History, &roost.HistoryEvent{At: timestamppb.New(event.At), Text: event.Text})
	}
	return reply, statusOf(err)
}

// atSite runs a call for the site whose key signed it. An account that has the role and is no
// provider has no site, and must not pass for the server's own.
func atSite[T any](ctx context.Context, run func(site string) (*T, error)) (*T, error) {
	site := access.CallerOf(ctx).Provider()
	if site == "" {
		return nil, status.Error(codes.PermissionDenied, "this key is not an infrastructure provider's")
	}
	reply, err := run(site)
	return reply, statusOf(err)
}

func (s *service) TakeCommands(ctx context.Context, request *roost.TakeCommandsRequest) (*roost.TakeCommandsResponse, error) {
	return atSite(ctx, func(site string) (*roost.TakeCommandsResponse, error) {
		commands := s.Metal.TakeCommands(ctx, site, request)
		// The commands hold passwords, and the key may have been revoked while the call waited.
		return &roost.TakeCommandsResponse{Site: site, Commands: commands}, ctx.Err()
	})
}

func (s *service) FinishCommand(ctx context.Context, result *roost.BMCResult) (*roost.FinishCommandResponse, error) {
	return atSite(ctx, func(site string) (*roost.FinishCommandResponse, error) {
		s.Metal.FinishCommand(site, result)
		return &roost.FinishCommandResponse{}, nil
	})
}

func (s *service) DecideBoot(ctx context.Context, request *roost.DecideBootRequest) (*roost.DecideBootResponse, error) {
	return atSite(ctx, func(site string) (*roost.DecideBootResponse, error) { return s.Metal.DecideBoot(ctx, site, request) })
}

func (s *service) NoteBoot(ctx context.Context, request *roost.NoteBootRequest) (*roost.NoteBootResponse, error) {
	return atSite(ctx, func(site string) (*roost.NoteBootResponse, error) {
		s.Metal.NoteBoot(site, request)
		return &roost.NoteBootResponse{}, nil
	})
}
