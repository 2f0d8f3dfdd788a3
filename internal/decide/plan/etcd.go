package plan

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/roostmetal/roost/internal/model/fleet"
)

// etcdView is the newest member list that any control plane gave, tied to machines.
type etcdView struct {
	// seats is empty when no control plane has a leader.
	seats []seat
	at    time.Time
}

type seat struct {
	fleet.EtcdMember
	// machine is nil for a member that is none of the cluster's machines.
	machine *member
}

// name is how messages refer to a seat.
func (s seat) name() string {
	if s.machine == nil {
		return fmt.Sprintf("member %x (%s)", s.ID, s.Hostname)
	}
	return s.machine.name()
}

// healthy counts only what has been seen: silence is not health.
func (s seat) healthy() bool {
	return s.machine != nil && s.machine.etcdHealthy() && s.machine.Seen.Etcd.MemberID == s.ID && !s.machine.aboutToStop()
}

// aboutToStop reports whether a machine may look healthy and yet be on its way down. One that is
// still up well after its call did not get it.
func (m *member) aboutToStop() bool {
	op := m.op
	if op == nil || !op.Committed || !op.Landed.IsZero() {
		return false
	}
	justCalled := m.Busy || m.Seen.At.Before(op.Last.At.Add(m.patience))
	return justCalled && interrupts(op)
}

// interrupts reports whether an operation takes its machine off the network for a while, or may.
func interrupts(op *fleet.Operation) bool { return op.Reboots || op.Risky }

func viewEtcd(controlPlanes []*member) etcdView {
	var view etcdView
	var members []fleet.EtcdMember
	for _, m := range controlPlanes {
		if m.etcdHealthy() && len(m.Seen.Etcd.Members) > 0 && m.Seen.At.After(view.at) {
			members, view.at = m.Seen.Etcd.Members, m.Seen.At
		}
	}
	for _, entry := range members {
		at := slices.IndexFunc(controlPlanes, func(m *member) bool {
			saysSo := m.configured() && m.Seen.Etcd != nil && m.Seen.Etcd.MemberID == entry.ID
			return saysSo || m.next.EtcdID == entry.ID
		})
		if at < 0 && entry.Hostname != "" { // a machine that died before Roost learned its ID
			at = slices.IndexFunc(controlPlanes, func(m *member) bool {
				named := m.next.NodeName == entry.Hostname || m.hostname() == entry.Hostname
				return named && !m.etcdHealthy()
			})
		}
		s := seat{EtcdMember: entry}
		if at >= 0 {
			s.machine = controlPlanes[at]
		}
		view.seats = append(view.seats, s)
	}
	return view
}

func (v etcdView) seatOf(m *member) (seat, bool) {
	if at := slices.IndexFunc(v.seats, func(s seat) bool { return s.machine == m }); at >= 0 {
		return v.seats[at], true
	}
	return seat{}, false
}

func (v etcdView) votes(m *member) bool {
	own, seated := v.seatOf(m)
	return seated && !own.Learner
}

// count returns how many members vote, and how many of them are healthy, leaving m's health out.
func (v etcdView) count(without *member) (voters, healthy int) {
	for _, s := range v.seats {
		if !s.Learner {
			voters++
			if s.machine != without && s.healthy() {
				healthy++
			}
		}
	}
	return voters, healthy
}

// quorate reports whether the members that were seen to be healthy make a quorum.
func (v etcdView) quorate() bool {
	voters, healthy := v.count(nil)
	return healthy >= quorum(voters)
}

// unhealthy names the voters that cannot be counted on, other than m.
func (v etcdView) unhealthy(without *member) []string {
	var names []string
	for _, s := range v.seats {
		leftOut := without != nil && s.machine == without
		if !s.Learner && !s.healthy() && !leftOut {
			names = append(names, s.name())
		}
	}
	return names
}

func quorum(voters int) int { return voters/2 + 1 }

// The phases that come just before a call that interrupts a machine.
var (
	checkQuorum     = phase{"check-quorum", func(p *planner, m *member) bool { return p.requireQuorumOrPutOff(m, false) }}
	checkEveryVoter = phase{checkQuorum.name, func(p *planner, m *member) bool { return p.requireQuorumOrPutOff(m, true) }}
)

// requireQuorum holds a control plane until it may reboot or lose its network for a while. With
// strict, every other member must be healthy, as Talos demands for an upgrade.
func (p *planner) requireQuorum(m *member, strict bool) bool {
	if !p.requireBootable(m) {
		return false
	}
	if m.next.Reseed == fleet.ReseedWithFlag {
		return p.admitReseed(m)
	}
	alone := !slices.ContainsFunc(p.controlPlanes, func(other *member) bool { return other != m && other.next.Touched })
	if !m.next.ControlPlane || !m.next.Joined || alone {
		return true // a lone control plane has no quorum to protect
	}
	p.verifyEtcd(m)
	if !p.cluster.Bootstrapped {
		return true
	}
	if len(p.etcd.seats) == 0 {
		p.waitForQuorum(m, "etcd has no leader that Roost can reach")
		return false
	}
	voters, healthy := p.etcd.count(m)
	switch {
	case !p.etcd.votes(m):
		// It could be promoted at any moment.
		if healthy >= quorum(voters+1) || p.reached(m.next.Changed.Add(p.Timing.EtcdJoin)) {
			return true
		}
		p.wait(m, fleet.WaitEtcd, "it is joining etcd, and is not interrupted meanwhile", "")
		p.watchEtcd()
	case voters == 2 && healthy == 1:
		p.wait(m, fleet.WaitQuorum, "etcd has two members, and stops if either is interrupted", "add a third control plane, or remove one")
		p.watchEtcd()
	case voters == 1:
		p.wait(m, fleet.WaitEtcd, "it is etcd's only member, and other control planes have yet to join", "")
		p.watchEtcd()
	case healthy < quorum(voters), strict && healthy < voters-1:
		p.waitForQuorum(m, fmt.Sprintf("without it etcd would have %d healthy members of %d", healthy, voters))
	default:
		return true
	}
	return false
}

// requireQuorumOrPutOff is requireQuorum for an open operation. One that is held up before it has changed
// anything ends, since its turn may be what the cure is waiting for.
func (p *planner) requireQuorumOrPutOff(m *member, strict bool) bool {
	if p.requireQuorum(m, strict) {
		return true
	}
	if !m.op.Committed || m.op.Last.Outcome == fleet.OutcomeFailed || p.ignored(m) {
		p.end(m, fleet.PutOff, "put off, to protect etcd's quorum")
	}
	return false
}

func (p *planner) waitForQuorum(m *member, cause string) {
	if p.siteIsDark() {
		p.wait(m, fleet.WaitSiteDark, p.describeDarkSite(), siteRemedy)
		return
	}
	p.adviseRecovery(p.wait(m, fleet.WaitQuorum, cause, p.bringBack(m)))
	p.watchEtcd()
}

// bringBack is the remedy for the members of etcd, other than m, that are down.
func (p *planner) bringBack(m *member) string {
	down := p.etcd.unhealthy(m)
	if len(down) == 0 {
		return "bring the other control planes back"
	}
	remedy := "bring back " + strings.Join(down, " and ")
	mayBeCutOff := func(other *member) bool { return other != m && !other.Seen.Reachable && !p.silentAlone(other) }
	if slices.ContainsFunc(p.controlPlanes, mayBeCutOff) {
		return remedy
	}
	return remedy + ", or replace it with " + fleet.RemedyForceRemove.On("ID").Quoted()
}

// verifyEtcd makes m's next call depend on a new reading of every control plane.
func (p *planner) verifyEtcd(m *member) {
	m.pending.Verify = nil
	for _, other := range p.controlPlanes {
		m.pending.Verify = append(m.pending.Verify, other.ID)
	}
}

func (p *planner) watchEtcd() {
	for _, m := range p.controlPlanes {
		p.watch(m)
	}
}
