package project

import (
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/omni"
)

// publishRequests publishes the machine requests that a commit changed.
func (p *Projector) publishRequests(commit store.Commit) {
	for change := range store.MachineRequests.Changes(commit) {
		request := change.Latest()
		for _, r := range []*resource.Resource{
			resource.MachineRequests.New(request.ID, intent.RequestSpec(request)), resource.MachineRequestStatuses.New(request.ID, requestStatus(request)),
		} {
			r.Labels = resource.Labels{resource.LabelProvider: request.Provider, resource.LabelCluster: request.Cluster, resource.LabelMachineSet: request.Set}
			if request.Ending {
				r.Phase = resource.TearingDown
			}
			if change.After == nil {
				p.View.Table(r.Type).Mirror(r.ID, nil)
			} else {
				p.View.Table(r.Type).Publish(r)
			}
		}
	}
}

func requestStatus(request *fleet.MachineRequest) *omni.MachineRequestStatusSpec {
	status := &omni.MachineRequestStatusSpec{Id: request.Machine, Error: request.Error}
	switch {
	case request.Machine != "":
		status.Stage, status.Status = omni.MachineRequestStatusSpec_PROVISIONED, "in its set"
	case request.Provisioned:
		status.Stage, status.Status = omni.MachineRequestStatusSpec_PROVISIONED, "waiting for the machine"
	case request.Taken:
		status.Stage, status.Status = omni.MachineRequestStatusSpec_PROVISIONING, "being made"
	default:
		status.Status = "waiting for the provider"
	}
	if request.Ending {
		status.Status = "to be destroyed"
	}
	if request.Error != "" {
		status.Stage = omni.MachineRequestStatusSpec_FAILED
	}
	return status
}
