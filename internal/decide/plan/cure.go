package plan

import (
	"slices"

	"github.com/roostmetal/roost/internal/model/fleet"
)

// leavesInGoodOrder reports whether a member is to leave, is not forced to, and could still be given a config.
func (m *member) leavesInGoodOrder() bool {
	return !m.wanted && !m.node.Force && !m.set.Deleting && m.node.Set == m.next.Set
}

// stayForCure keeps a control plane that is to leave for as long as it may need a new config first.
// It cannot leave an etcd that has no leader, and its own broken config may be why there is none.
func (p *planner) stayForCure() {
	if !p.cluster.Bootstrapped || p.Intent.Deleting || p.cluster.Exit != nil || len(p.etcd.seats) > 0 {
		return
	}
	for _, m := range p.controlPlanes {
		removalBegun := m.doing(fleet.ActionRemove) && m.op.Committed
		if !m.brokenByChange() || !m.leavesInGoodOrder() || removalBegun {
			continue
		}
		staying := *m
		if p.want(&staying); staying.outdated() {
			*m = staying
		}
	}
}

// admitCure lets a control plane change although etcd has no leader. A config that keeps etcd from
// starting is mended only by another, and there is no quorum left to protect. Where control planes
// are missing they are the likelier cause, so then only one that a change broke is touched.
func (p *planner) admitCure(m *member) bool {
	if !m.next.ControlPlane || !p.cluster.Bootstrapped || len(p.etcd.seats) > 0 {
		return false
	}
	for _, other := range p.controlPlanes {
		if !other.next.Touched {
			continue
		}
		missing := !other.Seen.Reachable && !m.brokenByChange()
		// etcd may only be starting, as after a power cut.
		if missing || !p.reached(other.Seen.Since.Add(p.Timing.EtcdJoin)) {
			return false
		}
	}
	p.verifyEtcd(m)
	return true
}

// awaitTurnToCure waits for no canary and no removal, since those wait for etcd.
func (p *planner) awaitTurnToCure(m *member) bool {
	open := p.rollout.changing[m.next.Set]
	at := slices.IndexFunc(open, func(other *member) bool { return other.Seen.Reachable || !m.brokenByChange() })
	if at >= 0 {
		p.wait(m, fleet.WaitTurn, "its turn to configure comes after "+open[at].name(), follow(open[at]))
	}
	return at < 0
}
