package api

import (
	"cmp"
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/server/api/project"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/roost"
)

const (
	defaultRebootPatience, maxRebootPatience = time.Hour, 7 * 24 * time.Hour
	// maxRebootLead allows for a fast clock. A request from further ahead would swallow later ones.
	maxRebootLead = time.Minute
)

type rebootService struct {
	roost.UnimplementedRebootServiceServer
	*Backend
}

func (s rebootService) Reboot(ctx context.Context, request *roost.RebootRequest) (*roost.RebootStatusSpec, error) {
	patience := cmp.Or(request.ExpiresAfter.AsDuration(), defaultRebootPatience)
	if patience < 0 || patience > maxRebootPatience {
		return nil, status.Errorf(codes.InvalidArgument, "a reboot request cannot expire after %s; give a time up to 168h", patience)
	}
	var requested time.Time
	if at := request.RequestedAt; at != nil {
		if requested = at.AsTime(); !at.IsValid() || time.Until(requested) > maxRebootLead {
			return nil, status.Errorf(codes.InvalidArgument, "the time of the request, %s, is in the future; give the present time, and check the clock",
				requested.Format(time.RFC3339))
		}
	}
	return s.change(request.MachineId, func() error {
		return s.Engine.RequestReboot(ctx, request.MachineId, requested, patience, access.CallerOf(ctx).Name)
	})
}

func (s rebootService) CancelReboot(ctx context.Context, request *roost.CancelRebootRequest) (*roost.RebootStatusSpec, error) {
	return s.change(request.MachineId, func() error { return s.Engine.CancelReboot(ctx, request.MachineId, access.CallerOf(ctx).Name) })
}

func (s rebootService) change(id string, write func() error) (*roost.RebootStatusSpec, error) {
	if store.Machines.Get(s.Store.Snapshot(), id) == nil {
		return nil, noMachine(id)
	}
	if err := write(); err != nil {
		return nil, statusOf(err)
	}
	if report := s.Engine.Report(intent.ClusterNaming(s.Store.Snapshot(), id)); report != nil {
		if spec := project.RebootStatus(report, id); spec != nil {
			return spec, nil
		}
	}
	return nil, status.Errorf(codes.FailedPrecondition, "machine %s has just left its cluster", id)
}
