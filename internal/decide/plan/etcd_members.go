package plan

import (
	"fmt"
	"slices"
	"time"

	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/version"
)

// leaveEtcd has nothing to do in a cluster that every member leaves.
var leaveEtcd = phase{"leave-etcd", func(p *planner, m *member) bool { return p.dismantling() || p.takeOutOfEtcd(m) }}

func init() {
	// A member that belongs to no machine, such as one whose machine was wiped before Roost had read
	// its ID, would count against the quorum, and keep every newcomer out.
	defineAction(action{
		name: fleet.ActionPruneEtcd, budget: noBudget,
		occasion: forEtcd, due: (*planner).canPrune,
		start: (*planner).startPrune, review: (*planner).reviewPrune,
		phases: []phase{{"remove-member", (*planner).removeOrphan}},
	})
	defineCalls(
		call{name: fleet.CallForfeit, doing: "handing over etcd's leadership", timeout: promptly, foresee: (*world).forfeit},
		call{name: fleet.CallLeaveEtcd, doing: "leaving etcd", timeout: 6 * time.Minute, foresee: (*world).leaveEtcd}, // Talos retries for five
		call{name: fleet.CallRemoveMember, doing: "changing etcd's members", timeout: promptly, foresee: (*world).leaveEtcd},
	)
}

// takeOutOfEtcd takes a control plane out of etcd one call at a time, and reports when it is out.
func (p *planner) takeOutOfEtcd(m *member) bool {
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
	changedEtcd := op.Last.Call == fleet.CallForfeit || op.Last.Call == fleet.CallLeaveEtcd || op.Last.Call == fleet.CallRemoveMember
	if changedEtcd && !p.etcd.at.After(op.Last.At) {
		p.watchEtcd()
		return false
	}
	own, seated := p.etcd.seatOf(m)
	voters, healthy := p.etcd.count(m)
	if !seated {
		return p.awaitPossibleJoin(m, voters, healthy)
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
		p.sendCall(m, fleet.CallForfeit)
	case own.healthy() && !m.node.Force:
		if p.sendCall(m, fleet.CallLeaveEtcd) {
			op.Committed, op.Removal.LeftEtcd = true, op.Last.Boot
		}
	default:
		via := slices.IndexFunc(p.etcd.seats, func(s seat) bool { return s.machine != m && !s.Learner && s.healthy() })
		if p.sendCall(m, fleet.CallRemoveMember) {
			op.Committed, op.Removal.LeftEtcd = true, op.Last.Boot
			m.pending.Via, m.pending.EtcdID = p.etcd.seats[via].machine.ID, own.ID
		}
	}
	return false
}

// leavesBefore returns a control plane whose removal must end before a healthy one leaves: until
// then, what etcd will be left with is not known.
func (p *planner) leavesBefore(m *member) *member {
	for _, other := range p.controlPlanes {
		if other == m || other.released || !other.doing(fleet.ActionRemove) {
			continue
		}
		winsTie := !m.op.Committed || other.ID < m.ID
		ahead := other.op.Committed && winsTie
		if own, _ := p.etcd.seatOf(other); ahead || !own.healthy() {
			return other
		}
	}
	return nil
}

// awaitPossibleJoin guards against a control plane that joins just before it is reset, and so
// leaves etcd with a dead member that it cannot afford.
func (p *planner) awaitPossibleJoin(m *member, voters, healthy int) bool {
	// Every leaver that has no vote might yet get one.
	for _, other := range p.controlPlanes {
		if !other.wanted && other.next.Touched && !p.etcd.votes(other) {
			voters++
		}
	}
	if !m.configured() || m.leftEtcd() || healthy >= quorum(voters) {
		return true
	}
	if p.reached(m.op.Started.Add(p.Timing.EtcdJoin)) && p.upLongEnoughForEtcd(m) {
		return true // it would have joined by now
	}
	p.wait(m, fleet.WaitEtcd, "it may be about to join etcd, and must then leave it properly", "")
	p.watchEtcd()
	return false
}

// canPrune reports whether etcd has an orphan that no machine is removing, and this one could.
func (p *planner) canPrune(m *member) bool {
	_, removable := p.orphan()
	own, _ := p.etcd.seatOf(m)
	pruning := func(other *member) bool { return other.doing(fleet.ActionPruneEtcd) }
	return removable && own.healthy() && !p.Intent.Deleting && !slices.ContainsFunc(p.controlPlanes, pruning)
}

func (p *planner) startPrune(m *member) {
	if p.admitOperation(m) {
		p.open(m, fleet.Operation{Action: fleet.ActionPruneEtcd}, "removing an etcd member that belongs to no machine")
		p.advance(m)
	}
}

func (p *planner) reviewPrune(m *member) verdict {
	p.watchEtcd()
	if _, removable := p.orphan(); removable && m.etcdHealthy() {
		return proceed
	}
	return arrived
}

func (p *planner) removeOrphan(m *member) bool {
	if orphan, _ := p.orphan(); p.sendCall(m, fleet.CallRemoveMember) {
		p.verifyEtcd(m)
		m.pending.EtcdID = orphan.ID
	}
	return false
}

// orphan returns a member that is nobody's. It is removable once every control plane has been up for
// long enough to have said which member is its own, and the others hold the quorum.
func (p *planner) orphan() (orphan seat, removable bool) {
	at := slices.IndexFunc(p.etcd.seats, func(s seat) bool { return s.machine == nil })
	if at < 0 {
		return seat{}, false
	}
	return p.etcd.seats[at], p.etcd.quorate() && !slices.ContainsFunc(p.controlPlanes, func(m *member) bool {
		return m.next.Touched && !p.upLongEnoughForEtcd(m)
	})
}

// explainOrphan keeps a cluster from counting as settled before an orphan can be removed. A control
// plane without a seat has a wait of its own, and may turn out to be that member.
func (p *planner) explainOrphan() {
	orphan, removable := p.orphan()
	unseated := func(m *member) bool { _, seated := p.etcd.seatOf(m); return !seated }
	if orphan.ID == 0 || removable || slices.ContainsFunc(p.controlPlanes, unseated) {
		return
	}
	p.watchEtcd()
	message := "etcd " + orphan.name() + " is none of the cluster's machines"
	if p.etcd.quorate() {
		p.waitCluster(fleet.WaitEtcd, message+", and is removed once every control plane has been up for a while", "")
		return
	}
	p.waitCluster(fleet.WaitEtcd, message+", and the others lack the quorum to remove it", "bring every control plane back, or add one")
}

func (p *planner) upLongEnoughForEtcd(m *member) bool {
	return m.Seen.Reachable && p.reached(m.Seen.Since.Add(p.Timing.EtcdJoin))
}

// leftEtcd reports whether a member is out of etcd, without its data. A reboot would bring it back.
func (m *member) leftEtcd() bool { return m.onThisBoot(m.op.Removal.LeftEtcd) }

// learnEtcdVersion remembers which etcd a member runs, for the day that it no longer starts.
func (m *member) learnEtcdVersion() {
	if etcd := m.Seen.Etcd; !m.Busy && m.configured() && etcd != nil && etcd.Minor != 0 && etcd.Minor != m.next.EtcdMinor {
		m.edit().EtcdMinor = etcd.Minor
	}
}

// etcdData is fleet.EtcdData of the control planes, less one if it is given.
func (p *planner) etcdData(without *member) version.Etcd {
	var members []*fleet.Member
	for _, m := range p.controlPlanes {
		if m != without {
			members = append(members, &m.next)
		}
	}
	return fleet.EtcdData(members)
}

// requireEtcdVersion holds a member unless it may boot this Talos with this config, as far as etcd goes.
// Writes are checked too, but etcd's version can rise after one was accepted.
func (p *planner) requireEtcdVersion(m *member, talos version.Version, data []byte) bool {
	if !m.next.ControlPlane {
		return true
	}
	start := fleet.EtcdStart{Talos: talos, PinnedImage: config.ReadBootSettings(data).EtcdImage, Data: p.etcdData(nil)}
	if obstacle := start.Obstacle(); obstacle != nil {
		p.waitWith(m, *obstacle)
		return false
	}
	// If only this member keeps the data old, its newer etcd ends that the moment that it starts.
	now, next := version.EtcdOf(m.running(), start.PinnedImage), version.EtcdOf(talos, start.PinnedImage)
	others := p.etcdData(m)
	othersAreNewer := others == 0 || others > next
	lastOldMember := m.next.EtcdID != 0 && othersAreNewer
	if next < now && lastOldMember && !p.reached(m.Seen.Since.Add(p.Timing.EtcdJoin)) {
		p.wait(m, fleet.WaitEtcdVersion, fmt.Sprintf("its etcd %s may yet start, and etcd %s could then not; it goes back only if that does not happen", now, next), "")
		p.watch(m)
		return false
	}
	return true
}
