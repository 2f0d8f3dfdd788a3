package plan

import (
	"slices"

	"github.com/roostmetal/roost/internal/fleet"
)

// learnBroken remembers that a control plane did not come back from a change, for longer than
// the operation may last.
func (m *member) learnBroken() {
	justChanged := m.op != nil && !m.op.Landed.IsZero() && (m.op.Action == fleet.ActionConfigure || m.op.Action == fleet.ActionUpgrade)
	broken := m.next.ControlPlane && m.Health() == fleet.HealthDown && (justChanged || len(m.next.OnTrial) > 0 || m.next.BrokenByChange)
	if broken != m.next.BrokenByChange {
		m.edit().BrokenByChange = broken
	}
}

// stayForCure keeps a control plane that is to leave for as long as it may need a new config first.
// It cannot leave an etcd that has no leader, and its own broken config may be why there is none.
func (p *planner) stayForCure() {
	if !p.cluster.Bootstrapped || p.Intent.Deleting || p.cluster.Exit != nil || len(p.etcd.seats) > 0 {
		return
	}
	for _, m := range p.controlPlanes {
		leavesInGoodOrder := !m.wanted && !m.node.Force && !m.set.Deleting && m.node.Set == m.next.Set
		removalBegun := m.op != nil && m.op.Action == fleet.ActionRemove && m.op.Committed
		if !m.next.BrokenByChange || !leavesInGoodOrder || removalBegun {
			continue
		}
		staying := *m
		if p.want(&staying); staying.config != nil && !staying.current() {
			*m = staying
		}
	}
}

// mayCureEtcd lets a control plane change although etcd has no leader. A config that keeps etcd from
// starting is mended only by another, and there is no quorum left to protect. Where control planes
// are missing they are the likelier cause, so then only one that a change broke is touched.
func (p *planner) mayCureEtcd(m *member) bool {
	if !m.next.ControlPlane || !p.cluster.Bootstrapped || len(p.etcd.seats) > 0 {
		return false
	}
	for _, other := range p.controlPlanes {
		missing := !other.Seen.Reachable && !m.next.BrokenByChange
		// etcd may only be starting, as after a power cut.
		if other.next.Touched && (missing || !p.reached(other.Seen.Since.Add(p.Timing.EtcdJoin))) {
			return false
		}
	}
	p.verifyEtcd(m)
	return true
}

// hasTurnToCure waits for no canary and no removal, since those wait for etcd.
func (p *planner) hasTurnToCure(m *member) bool {
	open := p.rollout.changing[m.next.Set]
	at := slices.IndexFunc(open, func(other *member) bool { return other.Seen.Reachable || !m.next.BrokenByChange })
	if at >= 0 {
		p.wait(m, fleet.WaitTurn, "its turn to configure comes after "+open[at].name(), follow(open[at]))
	}
	return at < 0
}
