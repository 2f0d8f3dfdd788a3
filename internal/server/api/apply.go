package api

import (
	"context"
	"errors"
	"slices"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/server/api/project"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/proto/roost"
)

type roostService struct {
	roost.UnimplementedRoostServiceServer
	*Backend
}

func (s roostService) Apply(ctx context.Context, request *roost.ApplyRequest) (*roost.ApplyResponse, error) {
	verb := access.Write
	if request.DryRun {
		verb = access.Read
	}
	run, err := s.editOf(ctx, verb, request)
	if err != nil {
		return nil, err
	}
	var result intent.Result
	if request.DryRun {
		result, _, err = s.Editor.Preview(mayRestore(ctx, access.Read, authorized(ctx, access.Read, asManager(ctx, run))))
	} else if err = access.Audit(ctx); err == nil {
		result, err = s.commit(ctx, run)
	}
	if err != nil {
		return nil, statusOf(err)
	}
	return s.applyResponse(ctx, result, "")
}

func (s roostService) Plan(ctx context.Context, request *roost.ApplyRequest) (*roost.PlanResponse, error) {
	run, err := s.editOf(ctx, access.Read, request)
	if err != nil {
		return nil, err
	}
	result, sandbox, err := s.Editor.Preview(mayRestore(ctx, access.Read, authorized(ctx, access.Read, asManager(ctx, run))))
	if err != nil {
		return nil, statusOf(err)
	}
	// A forecast writes to the sandbox, so it comes second.
	applied, err := s.applyResponse(ctx, result, request.PruneCluster)
	if err != nil {
		return nil, err
	}
	forecast, err := s.forecast(ctx, sandbox, request.PruneCluster, result.Changes)
	if err != nil {
		return nil, statusOf(err)
	}
	response := &roost.PlanResponse{Apply: applied, Tasks: forecast.Tasks, Waits: project.Waits(forecast.Waits), Warnings: forecast.Warnings}
	for _, step := range forecast.Steps {
		response.Steps = append(response.Steps, wireStep(step))
	}
	return response, nil
}

func wireStep(step plan.ForecastStep) *roost.PlanStep {
	wire := &roost.PlanStep{
		Machine: step.Machine, Hostname: step.Hostname, MachineSet: step.Set, Action: string(step.Action), Detail: step.Detail,
		AllocatedFrom: step.AllocatedFrom, Diff: step.Diff, Reboot: step.Reboot, Wipes: step.Wipes, InstallDisk: step.InstallDisk,
		TryMode: step.TryMode, Irreversible: step.Irreversible, Canary: step.Canary, UnderWay: step.UnderWay,
	}
	if step.QuorumMargin != nil {
		wire.QuorumMargin = new(int32(*step.QuorumMargin))
	}
	return wire
}

// editOf turns a request into an edit, which may be run more than once.
func (b *Backend) editOf(ctx context.Context, verb access.Verb, request *roost.ApplyRequest) (func(*intent.Edit) error, error) {
	var wanted []*resource.Resource
	for _, wire := range request.Resources {
		r, err := accept(ctx, verb, wire)
		if err != nil {
			return nil, err
		}
		wanted = append(wanted, r)
	}
	if err := b.mayApply(ctx, verb, request); err != nil {
		return nil, err
	}
	return func(edit *intent.Edit) (err error) {
		switch {
		case request.PruneCluster == "":
			err = edit.PutAll(wanted)
		case request.KeepUnlisted:
			err = edit.SyncWithoutPruning(request.PruneCluster, wanted)
		default:
			err = edit.Sync(request.PruneCluster, wanted)
		}
		affected := []string{request.PruneCluster}
		for _, ref := range request.Remove {
			if err == nil {
				err = edit.Remove(resource.Ref{Type: ref.GetType(), ID: ref.GetId()}, "")
			}
			if err == nil {
				affected = append(affected, intent.ClusterAffectedBy(edit.Reader(), edit.Changes[len(edit.Changes)-1].Before))
			}
		}
		if err == nil && request.DestroyDisconnectedMachines {
			slices.Sort(affected)
			for _, cluster := range slices.Compact(affected) {
				err = errors.Join(err, edit.Abandon(cluster, func(id string) bool { return !b.Inventory.Get(id).Connected }))
			}
		}
		return err
	}, nil
}
