package project

import (
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/roostmetal/roost/internal/engine/execute"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/proto/roost"
)

var rebootPhases = map[fleet.RebootState]roost.RebootStatusSpec_Phase{
	fleet.RebootOwed:      roost.RebootStatusSpec_WAITING,
	fleet.RebootDone:      roost.RebootStatusSpec_DONE,
	fleet.RebootExpired:   roost.RebootStatusSpec_EXPIRED,
	fleet.RebootCancelled: roost.RebootStatusSpec_CANCELLED,
}

// RebootStatus describes a member's latest reboot request. It is nil if there was none.
func RebootStatus(report *execute.Report, id string) *roost.RebootStatusSpec {
	member := report.Input.Machine(id).Member
	if member == nil || member.Reboot.State == "" {
		return nil
	}
	request := member.Reboot
	spec := &roost.RebootStatusSpec{
		Phase: rebootPhases[request.State], RequestedAt: timestamppb.New(request.Requested), ExpiresAt: timestamppb.New(request.Expires),
	}
	if !request.Served.IsZero() {
		spec.Served, spec.FinishedAt = timestamppb.New(request.Served), timestamppb.New(request.Finished)
	}
	if request.State != fleet.RebootOwed {
		return spec
	}
	if member.Operation != nil && member.Operation.Action == fleet.ActionReboot {
		spec.Phase = roost.RebootStatusSpec_REBOOTING
	}
	for _, wait := range report.Plan.Waits {
		if wait.Machine != id {
			continue
		}
		if spec.Message = wait.Message; wait.Remedy != "" {
			spec.Message += "; " + wait.Remedy
		}
	}
	return spec
}
