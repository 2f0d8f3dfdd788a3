package store

import (
	"time"

	"github.com/roostmetal/roost/internal/model/fleet"
)

var flatMembers = jsonTable[flatMember]("members", nil)

// flatMember is a member of formats 1 and 2, which has the fields of its probation beside the rest.
type flatMember struct {
	fleet.Member
	fleet.Probation
	OnTrial   []fleet.PatchRef `json:"onTrial"`
	Operation *flatOperation   `json:"operation"`
}

// flatOperation has the fields of every group side by side, under the same names, and no phase.
type flatOperation struct {
	fleet.Operation
	fleet.Aim
	fleet.Attempt
	fleet.Canary
	fleet.Removal
	Drained bool      `json:"drained"`
	TriedAt time.Time `json:"triedAt"`
	Trial   struct {
		fleet.Trial
		Passed bool `json:"passed"`
	} `json:"trial"`
}

func nameOperationPhases(tx *Tx) {
	for _, id := range flatMembers.IDs(tx) {
		old := flatMembers.Get(tx, id)
		member := old.Member
		member.Probation, member.Probation.Suspects = old.Probation, old.OnTrial
		if old.Operation != nil {
			member.Operation = old.Operation.withPhases(member.Failure)
		}
		Members.Put(tx, id, &member)
		flatMembers.Delete(tx, id)
	}
}

// withPhases leaves the phase empty where the next plan finds it by itself.
func (old *flatOperation) withPhases(failure *fleet.Failure) *fleet.Operation {
	op := old.Operation
	op.Aim, op.Last, op.Canary, op.Removal = old.Aim, old.Attempt, old.Canary, old.Removal
	op.Trial, op.Trial.At = old.Trial.Trial, old.TriedAt
	if old.Trial.Passed {
		op.Passed = append(op.Passed, fleet.PhaseTry)
	}
	if old.Drained {
		op.Passed = append(op.Passed, fleet.PhaseDrain)
	}
	switch landed := !op.Landed.IsZero(); {
	case failure != nil && !failure.At.Before(op.Started):
		op.Phase, op.Ending.How = fleet.PhaseEnd, fleet.Failed
	case op.Last.Call == fleet.CallUncordon && landed:
		op.Phase, op.Ending = fleet.PhaseEnd, fleet.Ending{How: fleet.Finished, Note: "finished " + op.Note}
	case op.Last.Call == fleet.CallUncordon:
		op.Phase, op.Ending.How = fleet.PhaseEnd, fleet.CalledOff
	case landed:
		op.Phase = fleet.PhaseAwaitHealth
	}
	return &op
}
