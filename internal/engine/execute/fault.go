package execute

import (
	"time"

	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/util/tasks"
)

// try makes a panic an error of this cluster alone. The same input would come again at every start,
// and one cluster would keep the server, with every link and disk key, down for good.
func (l *loop) try(work func() error) error { return tasks.Try("cluster "+l.name, work) }

// reportOrFault returns what replan does, or after a panic a plan that does nothing and says why.
// It needs l.planning.
func (l *loop) reportOrFault() (report *Report) {
	var in plan.Input
	if tasks.Contain("cluster "+l.name, func() { report = l.replan(&in) }) == nil {
		return report
	}
	if in.Intent == nil {
		in.Intent = &fleet.Intent{Name: l.name}
	}
	if in.Cluster = store.Clusters.Get(l.Store.Snapshot(), l.name); in.Cluster == nil {
		return nil
	}
	in.Now = time.Now()
	return &Report{Input: in, Plan: faultPlan(in)}
}

func faultPlan(in plan.Input) (p plan.Plan) {
	p.Again = in.Now.Add(time.Minute)
	p.Waits = []fleet.Wait{{
		Code: fleet.WaitFault, Message: "a bug in Roost keeps it from planning this cluster, so no new step is taken",
		Remedy: "revert the latest change, and report the panic in the server's log",
	}}
	for _, m := range in.Machines {
		if m.Member != nil {
			p.Status.Members = append(p.Status.Members, plan.MemberStatus{
				ID: m.ID, Set: m.Member.Set, ControlPlane: m.Member.ControlPlane, Joined: m.Member.Joined,
				Connected: m.Seen.Connected, Stage: m.Seen.Status.Stage,
			})
		}
	}
	return p
}
