package store

import (
	"time"

	"github.com/roostmetal/roost/internal/model/fleet"
)

var membersOfFormat1 = jsonTable[memberOfFormat1]("members", nil)

type memberOfFormat1 struct {
	fleet.Member
	Operation *operationOfFormat1 `json:"operation"`
}

// operationOfFormat1 has the fields of every group side by side, under the same names, and no phase.
type operationOfFormat1 struct {
	fleet.Operation
	fleet.Aim
	fleet.Attempt
	fleet.Canary
	fleet.Removal
	Drained bool      `json:"drained"`
	TriedAt time.Time `json:"triedAt"`
}

// nameOperationPhases comes first, since the other steps read the members that it moves.
func nameOperationPhases(tx *Tx) {
	for _, id := range membersOfFormat1.IDs(tx) {
		old := membersOfFormat1.Get(tx, id)
		member := old.Member
		if old.Operation != nil {
			member.Operation = old.Operation.withPhases(member.Failure)
		}
		Members.Put(tx, id, &member)
		membersOfFormat1.Delete(tx, id)
	}
}

// withPhases leaves the phase empty where the next plan finds it by itself.
func (old *operationOfFormat1) withPhases(failure *fleet.Failure) *fleet.Operation {
	op := old.Operation
	op.Aim, op.Last, op.Canary, op.Removal, op.Trial.At = old.Aim, old.Attempt, old.Canary, old.Removal, old.TriedAt
	if old.Drained {
		op.Passed = []fleet.Phase{fleet.PhaseDrain}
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
