package plan

import (
	"slices"

	"github.com/roostmetal/roost/internal/model/fleet"
)

// A member's fleet.Probation outlasts its operation, and is lifted only by what is seen of the
// machine: a new boot, a Provision, or its health.

// unproven reports whether a member has saved a config that it has never dialled home with.
func (m *member) unproven() bool { return m.onThisBoot(m.next.Probation.UnprovenOn) }

// owesReboot reports whether a member has saved a change that it will feel only at its next boot.
func (m *member) owesReboot() bool { return m.onThisBoot(m.next.Probation.RebootOwedOn) }

// awaitsBoot reports whether a member's next boot will bring a change.
func (m *member) awaitsBoot() bool {
	inTry := m.op != nil && trying(m.op)
	staged := m.Seen.SavedHash != "" && m.Seen.SavedHash != m.Seen.ConfigHash && !inTry
	return staged || m.owesReboot()
}

// halfChanged reports whether a member has saved a config that it has yet to prove or to boot with.
func (m *member) halfChanged() bool { return m.awaitsBoot() || m.unproven() }

// onlyProves reports whether a member has its config, and needs nothing but to dial home with it.
func (m *member) onlyProves() bool { return m.unproven() && !m.owesReboot() && m.has(m.config.Hash) }

// brokenByChange reports whether a control plane's last change may be why it is down.
func (m *member) brokenByChange() bool {
	return m.next.Probation.Unsettled && m.Health() == fleet.HealthDown
}

func (m *member) learnProbation() {
	// A canary that takes its first config with no reboot is still on its old link.
	if op := m.op; m.doing(fleet.ActionInstall) && op.Risky && op.Canary.GoesFirst() && op.Committed && !op.Reboots {
		m.edit().Probation.UnprovenOn = op.Last.Boot
	}
	m.learnSuspects()
	if !m.Busy && m.configured() && m.next.OldEtcd == "" {
		m.learnUnsettled()
	}
}

// learnSuspects keeps a canary one for as long as its fate is open. Its operation may end before
// that, as when the machine is locked or goes offline, and no other may then take its place.
func (m *member) learnSuspects() {
	op, known := m.op, m.next.Probation.Suspects
	if op == nil {
		if len(known) > 0 && m.sound() && !m.halfChanged() {
			m.edit().Probation.Suspects = nil
		}
		return
	}
	staged := op.Target.Config != "" && m.Seen.SavedHash == op.Target.Config
	if saved := !op.Landed.IsZero() || op.HasPassed(fleet.PhaseTry) || staged; !saved || op.Health == fleet.HealthDown {
		return
	}
	// Roost's own changes and removals have no revision, so a later one could not be told from this.
	suspects := slices.DeleteFunc(op.Canary.OnTrial(), func(suspect fleet.PatchRef) bool { return suspect.Revision == "" })
	if !slices.Equal(suspects, known) && len(suspects) > 0 {
		m.edit().Probation.Suspects = suspects
	}
}

// learnUnsettled remembers that a control plane has not been healthy since its last change. That can
// outlast the operation: a change whose reboot was put off takes effect at the next power cut.
func (m *member) learnUnsettled() {
	justChanged := m.doing(fleet.ActionConfigure, fleet.ActionUpgrade) && !m.op.Landed.IsZero()
	brokenNow := justChanged && m.Health() == fleet.HealthDown
	inDoubt := brokenNow || m.brokenByChange() || m.awaitsBoot()
	if unsettled := m.next.ControlPlane && inDoubt; unsettled != m.next.Probation.Unsettled {
		m.edit().Probation.Unsettled = unsettled
	}
}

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
