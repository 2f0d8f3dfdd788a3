package plan

import (
	"fmt"
	"slices"
	"time"

	"github.com/roostmetal/roost/internal/model/fleet"
)

// rollout is what the members' operations and configs say about starting another.
type rollout struct {
	// changing and removing hold the open operations of each set.
	changing, removing map[string][]*member
	canaries           canaries
	// stoppedBy had a failure that stops all changes, in the action stoppedIn. The action is copied
	// because the same plan may go on to clear the failure.
	stoppedBy *member
	stoppedIn fleet.Action
	// lastChange is when an operation last ended, and lastMove when one last ended or made a call.
	lastChange, lastMove time.Time
	// behind is a control plane that has yet to reach the cluster's Talos version.
	behind *member
}

func (p *planner) surveyRollout() rollout {
	r := rollout{
		changing: map[string][]*member{}, removing: map[string][]*member{},
		canaries: surveyCanaries(p.members),
	}
	for _, m := range p.members {
		r.lastChange, r.lastMove = later(r.lastChange, m.next.Changed), later(r.lastMove, m.next.Changed)
		if m.failureStands() && m.next.Failure.Action != fleet.ActionInstall && m.next.Joined {
			r.stoppedBy, r.stoppedIn = m, m.next.Failure.Action
		}
		if m.next.ControlPlane && m.wanted && m.next.Joined && m.Seen.Hardware != nil &&
			(m.running() != p.Intent.Talos || m.op != nil && m.op.Action == fleet.ActionUpgrade) {
			r.behind = m
		}
		if m.op != nil {
			r.add(m)
			r.lastMove = later(r.lastMove, m.op.At)
		}
	}
	return r
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func (r *rollout) add(m *member) {
	switch m.op.Action {
	case fleet.ActionRemove:
		r.removing[m.next.Set] = append(r.removing[m.next.Set], m)
	case fleet.ActionConfigure, fleet.ActionUpgrade, fleet.ActionReboot:
		if m.next.Joined && !slices.Contains(r.changing[m.next.Set], m) {
			r.changing[m.next.Set] = append(r.changing[m.next.Set], m)
		}
	}
	r.canaries.add(m, m.op.OnTrial())
}

// mayStart holds every new operation while the cluster is locked or still being edited.
func (p *planner) mayStart(m *member) bool {
	switch {
	case p.Intent.Deleting:
	case p.heldByRecovery(m):
		return false
	case p.Intent.Locked:
		p.wait(m, fleet.WaitLocked, "it has a change pending, and the cluster is locked", "").Offer(fleet.RemedyUnlockCluster.On(p.Intent.Name))
		return false
	case !p.reached(p.cluster.QuietUntil):
		p.wait(m, fleet.WaitQuiet, "the cluster was just edited, and related changes may follow", "")
		return false
	}
	return true
}

// mayChange holds an install, a config change or an upgrade for the reasons that they share.
func (p *planner) mayChange(m *member, suspects []fleet.PatchRef) bool {
	stopped := p.rollout.stoppedBy
	switch {
	case m.failureStands():
		return false // explain gives the failure
	case !p.mayStart(m):
		return false
	case m.node.Locked && m.next.Joined:
		p.wait(m, fleet.WaitLocked, "it has a change pending, and is locked", "").Offer(fleet.RemedyUnlockMachine.On(m.ID))
		return false
	case stopped != nil && (m.next.Joined || p.rollout.stoppedIn == fleet.ActionConfigure):
		p.wait(m, fleet.WaitRolloutStops, "the rollout stopped at "+stopped.name(), follow(stopped))
		return false
	}
	return p.afterCanary(m, suspects)
}

// hasTurn applies a set's disruption budget. Control planes go one at a time, whatever is done.
func (p *planner) hasTurn(m *member, action fleet.Action) bool {
	open, budget := p.rollout.changing[m.next.Set], m.set.UpdateBudget
	switch {
	case p.lockedOut(m):
		return true
	case m.next.ControlPlane && !p.cluster.Bootstrapped && action != fleet.ActionRemove:
		budget = 1 // a removal may be waiting for the very bootstrap that this change precedes
	case m.brokenByChange() && action == fleet.ActionConfigure:
		budget = 1 // a removal may be waiting for the vote that this change brings back
	case m.next.ControlPlane:
		open, budget = slices.Concat(open, p.rollout.removing[m.next.Set]), 1
	case action == fleet.ActionUpgrade || action == fleet.ActionReboot:
		budget = m.set.UpgradeBudget
	case action == fleet.ActionRemove:
		open, budget = p.rollout.removing[m.next.Set], m.set.DeleteBudget
	}
	if i := slices.Index(open, m); i >= 0 {
		open = slices.Delete(slices.Clone(open), i, i+1)
	}
	if budget == 0 || len(open) < budget {
		return true
	}
	p.wait(m, fleet.WaitTurn, fmt.Sprintf("its turn to %s comes after %s", action, open[0].name()), follow(open[0]))
	return false
}

// checksPass runs the cluster's health checks, and reports whether each has passed since the
// last change to any machine.
func (p *planner) checksPass(wait func(code fleet.WaitCode, message, remedy string) *fleet.Wait) bool {
	if !p.cluster.Bootstrapped {
		return true
	}
	pass := true
	for _, check := range p.Intent.HealthChecks {
		task := Task{Kind: TaskHealthCheck, ID: check.ID, Revision: fleet.HashConfig([]byte(check.Job))}
		run := p.Tasks[task]
		if run.succeeded() && !run.Started.Before(p.rollout.lastChange) && p.Now.Sub(run.Ended) < check.Interval {
			continue
		}
		pass = false
		if run.Error == "" {
			p.runTask(task, 0)
			wait(fleet.WaitHealthCheck, fmt.Sprintf("health check %q is running", check.ID), "")
		} else {
			p.runTask(task, check.Interval)
			wait(fleet.WaitHealthCheck, fmt.Sprintf("health check %q fails: %s", check.ID, run.Error),
				"mend what it checks, or remove it from the template")
		}
	}
	return pass
}

func (p *planner) checksPassFor(m *member) bool {
	return p.checksPass(func(code fleet.WaitCode, message, remedy string) *fleet.Wait { return p.wait(m, code, message, remedy) })
}

// runTask asks for a task, unless it is running or ended less than a pause ago.
func (p *planner) runTask(task Task, pause time.Duration) {
	run, ran := p.Tasks[task]
	if (!ran || !run.Ended.IsZero() && p.reached(run.Ended.Add(pause))) && !slices.Contains(p.out.Tasks, task) {
		p.out.Tasks = append(p.out.Tasks, task)
	}
}
