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

// healthy counts only what has been seen: silence is not health.
func (s seat) healthy() bool {
	return s.machine != nil && s.machine.etcdHealthy() && s.machine.Seen.Etcd.MemberID == s.ID && !s.machine.aboutToStop()
}

// aboutToStop reports whether a machine may look healthy and yet be on its way down. One that is
// still up well after its call did not get it.
func (m *member) aboutToStop() bool {
	op := m.op
	return op != nil && op.Committed && op.Landed.IsZero() && (op.Reboots || op.Risky) && (m.Busy || m.Seen.At.Before(op.At.Add(m.patience)))
}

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
			return m.next.EtcdID == entry.ID || (m.configured() && m.Seen.Etcd != nil && m.Seen.Etcd.MemberID == entry.ID)
		})
		if at < 0 { // a machine that died before Roost learned its ID
			at = slices.IndexFunc(controlPlanes, func(m *member) bool {
				return entry.Hostname != "" && !m.etcdHealthy() &&
					(m.next.NodeName == entry.Hostname || m.Seen.Hardware != nil && m.Seen.Hardware.Hostname == entry.Hostname)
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

// unhealthy names the voters that cannot be counted on, other than m.
func (v etcdView) unhealthy(without *member) []string {
	var names []string
	for _, s := range v.seats {
		switch {
		case s.Learner || s.healthy() || (s.machine == without && without != nil):
		case s.machine == nil:
			names = append(names, fmt.Sprintf("member %x (%s)", s.ID, s.Hostname))
		default:
			names = append(names, s.machine.name())
		}
	}
	return names
}

func quorum(voters int) int { return voters/2 + 1 }

// mayInterrupt reports whether a control plane may reboot or lose its network for a while. With
// strict, every other member must be healthy, as Talos demands for an upgrade.
func (p *planner) mayInterrupt(m *member, strict bool) bool {
	if !p.bootsAgain(m) {
		return false
	}
	if m.next.Reseed == fleet.ReseedWithFlag {
		return p.mayDropMembers(m)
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
	own, seated := p.etcd.seatOf(m)
	voters, healthy := p.etcd.count(m)
	switch {
	case !seated || own.Learner:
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
	case healthy < quorum(voters) || (strict && healthy < voters-1):
		p.waitForQuorum(m, fmt.Sprintf("without it etcd would have %d healthy members of %d", healthy, voters))
	default:
		return true
	}
	return false
}

// mayGoOn is mayInterrupt for an open operation. One that is held up before it has changed
// anything ends, since its turn may be what the cure is waiting for.
func (p *planner) mayGoOn(m *member, strict bool) bool {
	if p.mayInterrupt(m, strict) {
		return true
	}
	if !m.op.Committed || m.op.Outcome == fleet.OutcomeFailed || p.ignored(m) {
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

// verifySelf makes m's next call depend on a new reading of it.
func (m *member) verifySelf() {
	if m.pending.Verify == nil {
		m.pending.Verify = []string{m.ID}
	}
}

func (p *planner) watchEtcd() {
	for _, m := range p.controlPlanes {
		p.watch(m)
	}
}

// outOfEtcd takes a control plane out of etcd one call at a time, and reports when it is out.
func (p *planner) outOfEtcd(m *member) bool {
	if chosen := p.cluster.BootstrapNode; m.next.ControlPlane && !p.cluster.Bootstrapped && chosen != "" && chosen != m.ID && m.configured() {
		p.wait(m, fleet.WaitBootstrap, "it may join the etcd that is being started on "+chosen+", and must then leave it properly", "")
		p.watchEtcd()
		return false
	}
	if !m.next.ControlPlane || !p.cluster.Bootstrapped {
		return true
	}
	p.verifyEtcd(m)
	op := m.op
	if len(p.etcd.seats) == 0 {
		p.waitForQuorum(m, "it cannot leave etcd, which has no leader that Roost can reach")
		return false
	}
	changedEtcd := op.Call == fleet.CallForfeit || op.Call == fleet.CallLeaveEtcd || op.Call == fleet.CallRemoveMember
	if changedEtcd && !p.etcd.at.After(op.At) {
		p.watchEtcd()
		return false
	}
	own, seated := p.etcd.seatOf(m)
	voters, healthy := p.etcd.count(m)
	if !seated {
		return p.cannotJoinUnsafely(m, voters, healthy)
	}
	// A leader shows that etcd has a quorum now, even if Roost cannot see all of it. One must be left behind.
	remaining := voters
	if !own.Learner {
		remaining--
	}
	if remaining == 0 || healthy < quorum(remaining) {
		p.waitForQuorum(m, fmt.Sprintf("without it etcd would keep %d healthy members, and needs %d", healthy, quorum(max(remaining, 1))))
		return false
	}
	p.watchEtcd()
	switch first := p.leavesBefore(m); {
	case own.healthy() && first != nil:
		p.wait(m, fleet.WaitTurn, "it leaves etcd after "+first.name(), follow(first))
	case own.healthy() && m.leads():
		p.call(m, fleet.CallForfeit)
	case own.healthy() && !m.node.Force:
		if p.call(m, fleet.CallLeaveEtcd) {
			op.Committed, op.LeftEtcd = true, op.Boot
		}
	default:
		via := slices.IndexFunc(p.etcd.seats, func(s seat) bool { return s.machine != m && !s.Learner && s.healthy() })
		if p.call(m, fleet.CallRemoveMember) {
			op.Committed, op.LeftEtcd = true, op.Boot
			m.pending.Via, m.pending.EtcdID = p.etcd.seats[via].machine.ID, own.ID
		}
	}
	return false
}

// leavesBefore returns a control plane whose removal must end before a healthy one leaves: until
// then, what etcd will be left with is not known.
func (p *planner) leavesBefore(m *member) *member {
	for _, other := range p.controlPlanes {
		if other != m && !other.released && other.op != nil && other.op.Action == fleet.ActionRemove {
			if own, _ := p.etcd.seatOf(other); !own.healthy() || other.op.Committed && (!m.op.Committed || other.ID < m.ID) {
				return other
			}
		}
	}
	return nil
}

// cannotJoinUnsafely guards against a control plane that joins just before it is reset, and so
// leaves etcd with a dead member that it cannot afford.
func (p *planner) cannotJoinUnsafely(m *member, voters, healthy int) bool {
	// Every leaver that has no vote might yet get one.
	for _, other := range p.controlPlanes {
		if own, seated := p.etcd.seatOf(other); !other.wanted && other.next.Touched && (!seated || own.Learner) {
			voters++
		}
	}
	if !m.configured() || m.op.LeftEtcd == m.Seen.Boot || healthy >= quorum(voters) ||
		p.reached(m.op.Started.Add(p.Timing.EtcdJoin)) && p.reached(m.Seen.Since.Add(p.Timing.EtcdJoin)) {
		return true
	}
	p.wait(m, fleet.WaitEtcd, "it may be about to join etcd, and must then leave it properly", "")
	p.watchEtcd()
	return false
}

// pruneEtcd removes a member that belongs to no machine, such as one whose machine was wiped before
// Roost had read its ID. It would count against the quorum, and keep every newcomer out.
func (p *planner) pruneEtcd() {
	if _, ok := p.orphan(); !ok || p.Intent.Deleting || slices.ContainsFunc(p.controlPlanes, func(m *member) bool {
		return m.op != nil && m.op.Action == fleet.ActionPruneEtcd
	}) {
		return
	}
	for _, s := range p.etcd.seats {
		if m := s.machine; s.healthy() && m.Member.Operation == nil && m.op == nil && p.mayStart(m) {
			p.open(m, fleet.Operation{Action: fleet.ActionPruneEtcd}, "removing an etcd member that belongs to no machine")
			p.continuePrune(m)
			return
		}
	}
}

func (p *planner) continuePrune(m *member) {
	p.watchEtcd()
	orphan, ok := p.orphan()
	if !ok || !m.etcdHealthy() {
		p.finish(m, "")
	} else if p.call(m, fleet.CallRemoveMember) {
		p.verifyEtcd(m)
		m.pending.EtcdID = orphan.ID
	}
}

// orphan returns a member that can be removed as nobody's: every control plane has been up for
// long enough to have said which member is its own, and the others hold the quorum.
func (p *planner) orphan() (seat, bool) {
	at := slices.IndexFunc(p.etcd.seats, func(s seat) bool { return s.machine == nil })
	if voters, healthy := p.etcd.count(nil); at < 0 || healthy < quorum(voters) {
		return seat{}, false
	}
	return p.etcd.seats[at], !slices.ContainsFunc(p.controlPlanes, func(m *member) bool {
		return m.next.Touched && (!m.Seen.Reachable || !p.reached(m.Seen.Since.Add(p.Timing.EtcdJoin)))
	})
}
