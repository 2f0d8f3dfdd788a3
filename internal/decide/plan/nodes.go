package plan

import (
	"slices"
	"time"

	"github.com/roostmetal/roost/internal/model/fleet"
)

// maxOrphanedNodes bounds a cluster's record of them. The oldest go first.
const maxOrphanedNodes = 256

func (p *planner) memberHasNode(name string) bool {
	return slices.ContainsFunc(p.members, func(m *member) bool { return !m.released && m.next.NodeName == name })
}

// deleteFormerNodes cleans up after a member whose name changed, by a patch or a new installation.
func (p *planner) deleteFormerNodes() {
	for _, m := range p.members {
		if len(m.next.FormerNodes) == 0 || m.Busy || m.pending.Call != "" || !p.kubernetesUp() {
			continue
		}
		task := Task{Kind: TaskDeleteNode, ID: m.next.FormerNodes[0], Revision: m.next.NodeName}
		// An earlier run was for an earlier time that it had the name.
		run := p.Tasks[task]
		if run.succeededSince(m.next.Changed) || p.memberHasNode(task.ID) {
			m.edit().FormerNodes = m.next.FormerNodes[1:]
		} else {
			p.runTask(task, p.pause(run.Failing))
		}
	}
}

// noteOrphanedNode remembers the Node of a member that leaves without a reset.
func (p *planner) noteOrphanedNode(m *member) {
	if m.next.NodeName != "" && !p.dismantling() {
		kept := p.cluster.OrphanedNodes[max(0, len(p.cluster.OrphanedNodes)-maxOrphanedNodes+1):]
		p.editCluster().OrphanedNodes = append(slices.Clip(kept), fleet.OrphanedNode{Machine: m.ID, Node: m.next.NodeName})
	}
}

// deleteOrphanedNodes deletes a quarantined machine's Node whenever its kubelet has registered it
// again, and a last time when the quarantine has ended.
func (p *planner) deleteOrphanedNodes() {
	// A member may be taking such a name, and its kubelet would not register a second time.
	if len(p.cluster.OrphanedNodes) == 0 || !p.kubernetesUp() || slices.ContainsFunc(p.members, (*member).mayTakeName) {
		return
	}
	var left []fleet.OrphanedNode
	for _, orphan := range p.cluster.OrphanedNodes {
		task, quarantined := Task{Kind: TaskDeleteNode, ID: orphan.Node}, p.quarantined(orphan.Machine)
		if !quarantined {
			task.Revision = orphan.Machine
		}
		run := p.Tasks[task]
		if goneForGood := !quarantined && run.succeeded(); goneForGood || p.memberHasNode(orphan.Node) {
			continue
		}
		left = append(left, orphan)
		_, listed := p.Kubernetes.Nodes[orphan.Node]
		deletedSince := run.succeeded() && !run.Ended.Before(p.Kubernetes.At)
		if registered := listed && !deletedSince; registered || !quarantined {
			p.runTask(task, p.pause(run.Failing))
		}
	}
	if len(left) < len(p.cluster.OrphanedNodes) {
		p.editCluster().OrphanedNodes = left
	}
}

// quarantined also covers a machine that this very plan releases.
func (p *planner) quarantined(id string) bool {
	return p.Quarantined[id] || slices.ContainsFunc(p.members, func(m *member) bool { return m.ID == id && m.released })
}

func (m *member) mayTakeName() bool {
	nameIsOpen := m.next.NodeName == "" || m.doing(fleet.ActionInstall, fleet.ActionConfigure)
	return nameIsOpen && m.next.Touched && !m.released
}

var drainNode = phase{fleet.PhaseDrain, (*planner).drain}

func init() {
	defineCalls(
		call{name: fleet.CallDrain, doing: "being drained", timeout: 2 * time.Minute, foresee: unseen},
		call{name: fleet.CallUncordon, doing: "being uncordoned", timeout: promptly, foresee: unseen},
	)
}

// drain makes sure that a member's pods have gone before it restarts or leaves.
func (p *planner) drain(m *member) bool {
	switch {
	case m.op.Last.Accepted(fleet.CallDrain):
		m.pass(fleet.PhaseDrain)
	case !p.needsDrain(m):
	default:
		if p.sendCall(m, fleet.CallDrain) {
			m.next.Cordoned = true
		}
		return false
	}
	return true
}

// needsDrain is false where no pod could move: there is no other node, or this one is too broken
// to evict from and the change may be its cure.
func (p *planner) needsDrain(m *member) bool {
	switch {
	case !p.cluster.Bootstrapped || m.next.NodeName == "" || len(p.members) == 1 || !m.configured():
		return false
	case m.op.Action == fleet.ActionRemove:
		// A control plane that has left etcd is not healthy, and still runs its pods.
		runsPods := m.op.Health > fleet.HealthDown || p.Kubernetes.Nodes[m.next.NodeName].Ready
		return runsPods && !m.node.Force && !p.dismantling()
	default:
		return m.op.Health > fleet.HealthDown && m.Health() > fleet.HealthDown
	}
}

// waitForDrain says why a drain is paused.
func (p *planner) waitForDrain(m *member) {
	wait := p.wait(m, fleet.WaitDrain, "its drain is paused: "+m.op.Last.Error, p.drainRemedy(m))
	if m.op.Action == fleet.ActionRemove {
		wait.Advise("to skip the drain, run %s", fleet.RemedyForceRemove.On(m.ID))
	}
}

func (p *planner) drainRemedy(m *member) string {
	switch m.op.Last.Blocker {
	case fleet.BlockerBudget:
		return "make room for the pod elsewhere, or relax its PodDisruptionBudget"
	case fleet.BlockerRefusal:
		return "change the policy or the object that Kubernetes names"
	case fleet.BlockerShutdown:
		return "let the pod finish, or cut that short with `kubectl delete pod --now`"
	case fleet.BlockerKubelet:
		return p.inspect(m, "logs kubelet") + ", or give up on the pod with `kubectl delete pod --force`"
	case fleet.BlockerFinalizer:
		return "mend the controller that owns the finalizer, or take the finalizer off the pod"
	case fleet.BlockerAPI:
		return "bring the Kubernetes API back"
	default: // the error was stored without its kind
		return "Roost keeps trying; check that the Kubernetes API answers"
	}
}

// uncordon lifts a cordon that outlasted its operation.
func (p *planner) uncordon(m *member) {
	if m.next.Cordoned && m.op == nil && m.wanted && m.configured() && p.kubernetesUp() {
		p.open(m, fleet.Operation{Action: fleet.ActionConfigure}, "")
		p.finish(m, "")
	}
}
