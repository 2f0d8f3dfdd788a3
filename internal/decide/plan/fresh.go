package plan

import (
	"slices"
	"time"

	"github.com/roostmetal/roost/internal/model/fleet"
)

// FreshFor is how long a reading can justify a disruptive step, counted from when it began.
const FreshFor = 10 * time.Second

// stale reports whether a machine looks reachable only on the word of an old reading. One that is
// known to be unreachable counts for nothing anyway.
func (in Input) stale(id string) bool {
	seen := in.Machine(id).Seen
	return seen.Reachable && in.Now.Sub(seen.At) > FreshFor
}

// withholdStaleSteps takes back every step that rests on an old reading, such as a vote in etcd's
// quorum. Doing that last keeps the order of machines, and open operations, as they are.
func (p *planner) withholdStaleSteps() {
	var fresh []Step
	awaited := map[string]string{}
	for _, step := range p.out.Steps {
		if at := slices.IndexFunc(step.Verify, p.stale); at >= 0 {
			p.out.Withheld, awaited[step.Machine] = append(p.out.Withheld, step), step.Verify[at]
		} else {
			fresh = append(fresh, step)
		}
	}
	p.out.Steps = fresh
	if p.out.Cluster != nil && slices.ContainsFunc(p.out.Withheld, p.Decides) {
		p.out.Cluster, p.out.Note, p.out.Steps, p.out.Withheld = nil, "", nil, slices.Concat(p.out.Withheld, fresh)
	}
	for i, wait := range p.out.Waits {
		if id := awaited[wait.Machine]; id != "" && wait.Code == fleet.WaitWorking {
			p.out.Waits[i].Message = "its next step waits for a new reading of " + id
		}
	}
}

// Decides reports whether a change to the cluster may rest on a step, so that neither can be
// stored without the other.
func (in Input) Decides(step Step) bool {
	mayBeginRecovery := in.Cluster.PlannedRecovery != nil && len(step.Verify) > 0
	return step.Member == nil || step.Call == fleet.CallBootstrap || mayBeginRecovery
}

// freshVotes is etcdView.count for a check that no step follows, and that nothing would withhold.
func (p *planner) freshVotes(without *member) (voters, healthy int) {
	voters, healthy = p.etcd.count(without)
	for _, s := range p.etcd.seats {
		if !s.Learner && s.machine != without && s.healthy() && p.stale(s.machine.ID) {
			healthy--
		}
	}
	return voters, healthy
}
