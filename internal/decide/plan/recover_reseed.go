package plan

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
)

// Talos restores a snapshot only into an empty data directory, and empties that only with its
// partition. So a survivor goes on with its own data instead, and loses nothing: it boots once with
// the flag that makes its etcd drop the other members, and once more without.

var reseedPatch = fleet.Patch{
	PatchRef: fleet.PatchRef{ID: "etcd-recovery", Revision: config.NewEtcdFlag},
	Data:     fmt.Sprintf(`cluster: {etcd: {extraArgs: {%s: "true"}}}`, config.NewEtcdFlag),
}

// withReseedPatch returns what is wanted of a member while its etcd needs the flag.
func withReseedPatch(node fleet.NodeIntent) *fleet.NodeIntent {
	node.Patches = append(slices.Clone(node.Patches), reseedPatch)
	return &node
}

// afterReseed returns the input without the need for the flag. A config that is shown or exported
// may be applied by hand at any later time, and would then split etcd.
func afterReseed(in Input) Input {
	in.Machines = slices.Clone(in.Machines)
	for i, m := range in.Machines {
		if m.Member != nil && m.Member.Reseed == fleet.ReseedWithFlag {
			member := *m.Member
			member.Reseed = fleet.ReseedWithoutFlag
			in.Machines[i].Member = &member
		}
	}
	return in
}

// stayForReseed keeps a survivor that is to leave until etcd runs on its data. It can then leave in
// good order, and nobody has consented to a wipe before that.
func (p *planner) stayForReseed() {
	for _, m := range p.controlPlanes {
		if m.next.Reseed != "" && !p.Intent.Deleting && m.leavesInGoodOrder() && !m.doing(fleet.ActionRemove) {
			p.want(m)
		}
	}
}

// reseeding reports whether no other control plane may be installed, as it would join and be dropped.
func (p *planner) reseeding() bool {
	return slices.ContainsFunc(p.controlPlanes, func(m *member) bool { return m.Member.Reseed != "" })
}

func (p *planner) reseed(m *member) {
	p.watch(m)
	withFlag := m.next.Reseed == fleet.ReseedWithFlag
	runsAlone := m.etcdHealthy() && len(m.Seen.Etcd.Members) == 1
	switch {
	case p.Intent.Deleting || m.Seen.InMaintenance():
		m.edit().Reseed = "" // what is left is the snapshot
	case !m.configured():
	case withFlag && p.hasNewEtcdCA(m) && !bytes.Contains(m.Seen.Config, []byte(config.NewEtcdFlag)):
		// It has been through this. Roost was restored from a backup that caught it halfway.
		m.edit().Reseed, m.op = fleet.ReseedWithoutFlag, nil
	case m.op != nil && !m.op.Landed.IsZero() && m.current():
		p.finish(m, "") // Kubernetes is not watched until etcd is back, so only etcd is waited for
	case m.op != nil || m.failureStands() || m.obstacle != nil:
		// explain says why.
	case !m.wanted:
		// It is forced out or has lost its set. What is left is the snapshot.
	case !m.current():
		p.startReseedBoot(m)
	case !m.etcdHealthy(), withFlag && !runsAlone:
		wait := p.wait(m, fleet.WaitEtcd, "its etcd has yet to start on its own data", "")
		if p.reached(m.Seen.Since.Add(p.Timing.EtcdJoin)) {
			wait.Remedy = p.inspect(m, "logs etcd")
			p.adviseFullWipe(wait)
		}
	case withFlag:
		m.edit().Reseed = fleet.ReseedWithoutFlag
		m.record(fleet.EventEtcdReseeded, "it is etcd's only member")
	default:
		m.edit().Reseed, p.record(fleet.EventEtcdStarted, "etcd is running").Bootstrapped = "", true
	}
}

// startReseedBoot waits for no canary and no turn, since those wait for etcd.
func (p *planner) startReseedBoot(m *member) {
	switch {
	case p.Intent.Locked:
		p.wait(m, fleet.WaitLocked, "etcd is to be started on its data, and the cluster is locked", "").Offer(fleet.RemedyUnlockCluster.On(p.Intent.Name))
	case m.node.Locked:
		p.wait(m, fleet.WaitLocked, "etcd is to be started on its data, and it is locked", "").Offer(fleet.RemedyUnlockMachine.On(m.ID))
	case p.requireQuorum(m, false):
		op, note := p.configureOperation(m)
		p.openConfigure(m, op, note)
	}
}

// admitReseed holds a survivor until it may boot with the flag, which would split an etcd that
// works. It is asked before every call, since the lost control planes may return at any moment.
func (p *planner) admitReseed(m *member) bool {
	switch {
	case m.inWorkingEtcd():
		p.wait(m, fleet.WaitRecovery, "the old etcd is back with its quorum, and starting a new one on this member would split it",
			"bring the other control planes back to Roost, which then says how to give the old etcd up; or power them off")
	case !p.hasNewEtcdCA(m) && p.oldEtcdInReach():
		p.wait(m, fleet.WaitBootstrap, "etcd starts on its data once no other machine holds the old one", "")
	default:
		return true
	}
	return false
}

// inWorkingEtcd reports whether a survivor that has yet to drop the other members has a quorum with
// them. That shows them to be running even where Roost cannot reach them.
func (m *member) inWorkingEtcd() bool {
	return m.next.Reseed == fleet.ReseedWithFlag && m.etcdHealthy() && len(m.Seen.Etcd.Members) > 1
}
