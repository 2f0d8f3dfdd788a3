package plan

import (
	"slices"
	"time"

	"github.com/roostmetal/roost/internal/model/fleet"
)

// Silence alone does not tell a dead machine from a lost uplink, behind which the cluster may be
// running well. So nothing destructive is suggested for a silent machine until a control plane has
// been read over the same time, and has thus shown that the uplink works.

// linksReturnWithin is how many times Timing.Patience the links of one site may take to come back.
const linksReturnWithin = 12

// siteRemedy names no command on purpose: each one that would end the wait destroys something.
const siteRemedy = "check the site's power and uplink; Roost goes on when the machines are back. " +
	`The manual's "When a site goes dark" covers one that is gone for good`

// site is what the machines that answer say about those that do not.
type site struct {
	// witness is the control plane that has answered for longest, or nil.
	witness *member
	// dark means that the cluster has control planes, and that none answers.
	dark bool
	// workersAnswer means that the control planes may have an uplink of their own, or be down.
	workersAnswer bool
}

func surveySite(members []*member) (s site) {
	for _, m := range members {
		switch {
		case !m.next.ControlPlane:
			s.workersAnswer = s.workersAnswer || m.Seen.Reachable
		case !m.Seen.Reachable:
			s.dark = true
		case s.witness == nil || m.Seen.Since.Before(s.witness.Seen.Since):
			s.witness = m
		}
	}
	s.dark = s.dark && s.witness == nil
	return s
}

// siteIsDark is false for a cluster that is being deleted: it has nothing left to protect, and its
// control planes may have left already.
func (p *planner) siteIsDark() bool { return p.site.dark && !p.dismantling() }

// silentAlone reports whether a machine's silence is its own, and not that of its site.
func (p *planner) silentAlone(m *member) bool {
	witness := p.site.witness
	switch {
	case m.Seen.Reachable || p.siteIsDark():
		return false
	case witness == nil || p.dismantling():
		return true
	}
	// When an uplink fails, some machines look reachable for a while longer. When it returns, or
	// Roost starts, some are back before others.
	proofDue := m.Seen.Since.Add(p.Timing.Patience)
	if witness.Seen.Since.After(m.Seen.Since) {
		proofDue = witness.Seen.Since.Add(linksReturnWithin * p.Timing.Patience)
	}
	return p.awaitReading(witness, proofDue)
}

// awaitReading has a machine read after a time, and reports whether it has been.
func (p *planner) awaitReading(m *member, at time.Time) bool {
	read := !m.Seen.At.Before(at)
	if !read && p.reached(at) && !slices.Contains(p.out.Observe, m.ID) {
		p.out.Observe = append(p.out.Observe, m.ID)
	}
	return read
}

// quorumIsLost reports whether etcd is seen to have no leader, and neither a lost uplink nor a
// start after a power cut explains it.
func (p *planner) quorumIsLost() bool {
	if len(p.etcd.seats) > 0 || !p.cluster.Bootstrapped || p.cluster.PlannedRecovery != nil {
		return false
	}
	seenWithoutLeader := false
	for _, m := range p.controlPlanes {
		switch {
		case !m.next.Touched || m.Seen.InMaintenance():
		case !m.Seen.Reachable && p.silentAlone(m):
		case p.upLongEnoughForEtcd(m):
			seenWithoutLeader = true
		default:
			return false
		}
	}
	return seenWithoutLeader
}

// adviseRecovery adds the way out of a lost quorum to a remedy, once that is known to be the trouble.
func (p *planner) adviseRecovery(wait *fleet.Wait) {
	if p.quorumIsLost() {
		wait.Advise("if the quorum is lost for good, run %s", fleet.RemedyRecover.On(p.Intent.Name))
	}
}

// adviseGivingUp adds the way out for a silent machine to a remedy, once the silence is known to be its own.
func (p *planner) adviseGivingUp(m *member, wait *fleet.Wait) {
	leaderless := m.next.ControlPlane && p.cluster.Bootstrapped && len(p.etcd.seats) == 0 && !p.dismantling()
	if leaderless {
		p.adviseRecovery(wait) // nobody could remove it from etcd
	} else if p.silentAlone(m) {
		wait.Advise("if it is gone for good, run %s", fleet.RemedyForceRemove.On(m.ID))
	}
}

func (p *planner) describeDarkSite() string {
	if p.site.workersAnswer {
		return "no control plane answers, though workers do; that may be only their link to Roost, with etcd still working behind it"
	}
	return "no machine of the cluster answers; that is taken for a lost uplink, with the cluster still running behind it"
}
