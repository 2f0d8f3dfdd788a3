package plan

import (
	"time"

	"github.com/roostmetal/roost/internal/model/fleet"
)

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
