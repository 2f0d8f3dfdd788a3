package plan

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/roostmetal/roost/internal/model/fleet"
)

func init() {
	defineAction(action{
		name: fleet.ActionRecover, budget: noBudget, occasion: inProcedure,
		// wipeOldEtcd is its review, and has run already: it also replaces any other operation.
		review: func(*planner, *member) verdict { return hold },
		phases: []phase{{"save-etcd", (*planner).saveOldEtcd}, {"check-reinstall", (*planner).checkReinstall}, {"wipe", (*planner).sendWipe}},
	})
	defineCalls(call{name: fleet.CallSaveEtcd, doing: "saving its copy of etcd", timeout: SnapshotTimeout, foresee: unseen})
}

// saveAttempts is how often a lost control plane that returns is asked for its data. It cannot be
// left running for ever: with another it could bring the old etcd back.
const saveAttempts = 5

// RestoreFrom returns the snapshot that a bootstrap starts from, or nil for an empty etcd.
func (in Input) RestoreFrom() *fleet.SnapshotRef {
	if in.Cluster.Recovery != nil {
		return in.Cluster.Recovery
	}
	return in.Intent.Restore
}

// recoverEtcd rids the control planes of a replaced etcd. They are then installed, and one is
// bootstrapped as in a new cluster, unless a survivor goes on with its own data.
func (p *planner) recoverEtcd() {
	for _, m := range p.members {
		switch {
		case m.Busy:
		case m.next.OldEtcd != "":
			p.wipeOldEtcd(m)
		case m.next.Reseed != "":
			p.reseed(m)
		}
	}
	switch {
	case p.cluster.Recovery == nil || p.Intent.Deleting:
	case p.cluster.Bootstrapped:
		p.record(fleet.EventRecoveryFinished, "etcd is recovered").Recovery = nil
	default:
		p.waitForRecovery()
	}
}

func (p *planner) waitForRecovery() {
	source := "snapshot " + p.cluster.Recovery.Name
	if at := slices.IndexFunc(p.controlPlanes, func(m *member) bool { return m.next.Reseed != "" }); at >= 0 {
		source = "the data of " + p.controlPlanes[at].name()
	}
	p.waitCluster(fleet.WaitRecovery, "etcd is being rebuilt from "+source, "")
}

// wipeOldEtcd heeds no lock or budget: the etcd that they protect is elsewhere.
func (p *planner) wipeOldEtcd(m *member) {
	opened := m.doing(fleet.ActionRecover)
	p.watch(m)
	switch {
	case p.Intent.Deleting:
		if opened {
			m.edit()
			m.op = nil // the removal resets it
		}
	case m.Seen.InMaintenance():
		next := m.edit()
		next.OldEtcd, next.Wipe, next.Joined, next.Reinstall, next.Patches, next.Failure = "", "", false, false, nil, nil
		m.op = nil
		m.record(fleet.ActionRecover.Event(fleet.Finished), "rid of the old etcd")
	case !m.configured():
	case p.hasNewEtcdCA(m):
		// Roost was restored from a backup that caught the recovery halfway.
		m.edit().OldEtcd, m.next.Wipe, m.op = "", "", nil
	case !m.next.Reinstall && p.spareForOldQuorum(m):
	case !opened:
		p.open(m, fleet.Operation{Action: fleet.ActionRecover}, "to be wiped of the old etcd")
	case m.observed():
		p.proceed(m)
	}
}

func (p *planner) checkReinstall(m *member) bool {
	if p.noWayHome(m) != "" {
		p.wait(m, fleet.WaitNoWayHome, "it holds the old etcd, and after a reset it could not reach Roost: "+p.noWayHome(m), "").
			Advise("power it off, and run %s", fleet.RemedyForceRemove.On(m.ID))
		return false
	}
	return p.admitWipe(m, stateAndEphemeral)
}

// spareForOldQuorum keeps a machine whole while the lost control planes have the old etcd working
// again, or may be about to. They come back one after another, and the first has no quorum yet.
func (p *planner) spareForOldQuorum(m *member) bool {
	backWithQuorum := func(other *member) bool {
		lostAndBack := other.next.OldEtcd == fleet.OldEtcdLost && other.etcdHealthy()
		hasQuorum := lostAndBack || other.inWorkingEtcd()
		return hasQuorum && !p.hasNewEtcdCA(other)
	}
	switch {
	case slices.ContainsFunc(p.members, backWithQuorum):
		p.wait(m, fleet.WaitRecovery, "the old etcd is back with its quorum, and may have newer data, so the recovery has stopped wiping", "").
			Advise("to save its etcd as a snapshot and give the old etcd up, run %s", fleet.RemedyGiveUpEtcd.On(m.ID))
	case m.next.OldEtcd == fleet.OldEtcdLost && !p.awaitReading(m, m.Seen.Since.Add(p.Timing.EtcdJoin)):
		p.wait(m, fleet.WaitRecovery, "it is back with the old etcd, and is wiped unless that regains its quorum within "+p.Timing.EtcdJoin.String(), "")
	default:
		return false
	}
	return true
}

// sendWipe makes the next call that takes the old etcd off a machine.
func (p *planner) sendWipe(m *member) bool {
	op, leaves := m.op, m.next.Wipe == fleet.WipeByLeaving
	if op.Last.Accepted(fleet.CallLeaveEtcd) {
		m.editOp().Removal.LeftEtcd = op.Last.Boot
	}
	// Members leave one at a time, and the rest must stay up until they have.
	first := slices.IndexFunc(p.members, func(other *member) bool {
		return other.next.OldEtcd != "" && other.next.Wipe == fleet.WipeByLeaving
	})
	var call fleet.Call
	switch {
	case first >= 0 && p.members[first] != m:
		p.wait(m, fleet.WaitTurn, "it is wiped after "+p.members[first].name()+" has left the old etcd", follow(p.members[first]))
	case !leaves || m.leftEtcd():
		call = fleet.CallReset
	case m.etcdHealthy():
		call = fleet.CallLeaveEtcd
	case op.Last.Call == fleet.CallLeaveEtcd && !m.rebooted() && p.ignored(m):
		// With the reply lost, its data may or may not be gone. If it is, it joins again, and can leave again.
		call = fleet.CallReboot
	}
	if m.gentleWipeFails() && p.reached(op.Started.Add(p.Timing.EtcdJoin)) {
		wait := p.wait(m, fleet.WaitCallFailed, "it cannot be rid of the old etcd with EPHEMERAL kept: "+cmp.Or(op.Last.Error, "it is no healthy member, and so cannot leave"), "Roost keeps trying")
		p.adviseFullWipe(wait)
	}
	if call == "" || !p.sendCall(m, call) {
		return false
	}
	op.Committed, op.Reboots = true, true
	for _, other := range p.members {
		if other.next.OldEtcd != "" {
			m.pending.Verify = append(m.pending.Verify, other.ID)
		}
	}
	return false
}

// gentleWipeFails reports whether a wipe that was to keep EPHEMERAL is not getting anywhere.
func (m *member) gentleWipeFails() bool {
	if m.next.OldEtcd == "" || m.next.Wipe == fleet.WipeEphemeral || m.op == nil || !m.configured() {
		return false
	}
	cannotLeave := m.next.Wipe == fleet.WipeByLeaving && !m.leftEtcd() && !m.etcdHealthy()
	wipeErrs := m.op.Last.Error != "" && m.op.Last.Call != fleet.CallSaveEtcd
	return cannotLeave || wipeErrs
}

func (p *planner) adviseFullWipe(wait *fleet.Wait) {
	snapshot := cmp.Or(p.cluster.Recovery, &fleet.SnapshotRef{Name: "latest"})
	wait.Advise("or to wipe its EPHEMERAL after all, run %s", fleet.RemedyRecover.On(p.Intent.Name, "--snapshot", snapshot.Name))
}

func (p *planner) saveOldEtcd(m *member) bool {
	switch op := m.op; {
	case m.next.OldEtcd != fleet.OldEtcdLost:
		return true
	case op.Last.Accepted(fleet.CallSaveEtcd):
		m.edit().OldEtcd = fleet.OldEtcdSaved
		m.record(fleet.EventSnapshotTaken, "its data is saved as a rescued snapshot")
	case op.Last.Errored(fleet.CallSaveEtcd) && op.Last.Count >= saveAttempts:
		m.edit().OldEtcd = fleet.OldEtcdSaved
		m.record(fleet.EventSnapshotFailed, "its data could not be saved: "+op.Last.Error)
	default:
		p.sendCall(m, fleet.CallSaveEtcd)
	}
	return false
}

func (p *planner) hasNewEtcdCA(m *member) bool {
	authority, _ := p.cluster.Secrets.Certs.Etcd.Certificate.MarshalText()
	return bytes.Contains(m.Seen.Config, authority)
}

// oldEtcdRemains reports whether a bootstrap could leave two etcd clusters.
func (p *planner) oldEtcdRemains() bool { return p.oldEtcdInReach() || p.reseeding() }

// oldEtcdInReach reports whether a machine that Roost has reached since the recovery began still holds the old etcd.
func (p *planner) oldEtcdInReach() bool {
	return slices.ContainsFunc(p.members, func(m *member) bool {
		reached := m.Member.OldEtcd == fleet.OldEtcdSaved || m.Seen.Reachable || m.Member.Operation != nil
		return m.Member.OldEtcd != "" && reached
	})
}

// holdForRecovery keeps all but the rebuilding of control planes from starting. Without a Kubernetes
// API, no worker could be drained.
func (p *planner) holdForRecovery(m *member) bool {
	switch {
	case p.dismantling():
	case p.Cluster.PlannedRecovery != nil:
		p.wait(m, fleet.WaitRecovery, "it has a change pending, and a recovery is planned", "")
		return true
	case p.cluster.Recovery != nil && !m.next.ControlPlane, m.wanted && m.next.ControlPlane && m.next.OldEtcd == "" && p.reseeding():
		p.wait(m, fleet.WaitRecovery, "it has a change pending, and etcd is being rebuilt", "")
		return true
	}
	return m.Member.OldEtcd != "" && m.Seen.Reachable
}
