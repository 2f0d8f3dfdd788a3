package plan

import "github.com/roostmetal/roost/internal/model/fleet"

// drained makes sure that a member's pods have gone before it restarts or leaves.
func (p *planner) drained(m *member) bool {
	switch {
	case m.op.Drained:
	case m.accepted(fleet.CallDrain):
		m.editOp().Drained = true
	case !p.needsDrain(m):
	default:
		if p.call(m, fleet.CallDrain) {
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
		return !m.node.Force && (m.op.Health > fleet.HealthDown || p.Kubernetes.Nodes[m.next.NodeName].Ready)
	default:
		return m.op.Health > fleet.HealthDown && m.Health() > fleet.HealthDown
	}
}

// waitForDrain says why a drain is paused.
func (p *planner) waitForDrain(m *member) {
	wait := p.wait(m, fleet.WaitDrain, "its drain is paused: "+m.op.Error, p.drainRemedy(m))
	if m.op.Action == fleet.ActionRemove {
		wait.Advise("to skip the drain, run %s", fleet.RemedyForceRemove.On(m.ID))
	}
}

func (p *planner) drainRemedy(m *member) string {
	switch m.op.Blocker {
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
