package plan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/joinargs"
)

// dismantling reports whether every member is leaving, so that there is no etcd or workload to
// protect.
func (p *planner) dismantling() bool {
	set := p.Intent.Set(p.Intent.Name + "-control-planes")
	return p.Intent.Deleting || (set == nil || set.Deleting) && !slices.ContainsFunc(p.members, func(m *member) bool { return m.wanted })
}

// abandoned reports whether someone gave up on a machine that Roost cannot reach. The pause keeps
// a restart of Roost, or a hiccup of the link, from counting.
func (p *planner) abandoned(m *member) bool {
	if !m.node.Force && !m.node.Disposable || m.Seen.Reachable || !p.reached(m.Seen.Since.Add(p.Timing.Patience)) {
		return false
	}
	// One that was online when it was forced out is away only for its reset.
	return m.op == nil || !m.op.Forced || m.op.Call != fleet.CallReset || p.overdue(m)
}

func (p *planner) startRemove(m *member) {
	if !m.next.Touched && (m.op == nil || p.abandoned(m)) {
		p.release(m, false)
		return
	}
	if !p.mayReset(m) || !p.dismantling() && !p.mayLeave(m) {
		return
	}
	p.open(m, fleet.Operation{Action: fleet.ActionRemove, Health: m.Health()}, "leaving the cluster")
	p.continueRemove(m)
}

// mayReset holds a member that leaves only to be installed again, for as long as it could not be.
// Its host is being reimaged, or it moves to another set.
func (p *planner) mayReset(m *member) bool {
	switch {
	case m.node.Force || !m.configured():
		return true
	case m.Host.Evict:
		return p.mayWipe(m, wholeDisk)
	default:
		return p.mayWipe(m, stateAndEphemeral)
	}
}

// mayLeave applies the locks and budgets to a removal, and makes a set grow before it shrinks.
func (p *planner) mayLeave(m *member) bool {
	switch {
	case m.node.Locked && !m.node.Force:
		p.wait(m, fleet.WaitLocked, "it is to leave, and is locked", "").Offer(fleet.RemedyUnlockMachine.On(m.ID))
		return false
	case !m.Seen.Reachable:
		return p.abandoned(m) // it takes no turn from machines that can use one
	case m.blank() || m.next.ControlPlane && !m.etcdHealthy():
		return true // etcd admits no new member until a dead one has gone
	case m.next.ControlPlane && !p.grown(m):
		return false
	}
	return p.hasTurn(m, fleet.ActionRemove)
}

// grown reports whether every control plane that is to stay has a vote.
func (p *planner) grown(m *member) bool {
	staying := slices.DeleteFunc(slices.Clone(p.controlPlanes), func(other *member) bool { return !other.wanted })
	if len(staying) == 0 {
		p.wait(m, fleet.WaitGrowFirst, "no control plane would be left", "").
			Advise("add a control plane, or run %s", fleet.RemedyDeleteCluster.On(p.Intent.Name))
		return false
	}
	if m.node.Force {
		return true
	}
	waitOrForce := func(message string) {
		p.wait(m, fleet.WaitGrowFirst, message, "").Advise("to remove it first, run %s", fleet.RemedyForceRemove.On(m.ID))
	}
	if want := p.requested(m.set) - placesKept(m); len(staying) < want {
		waitOrForce(fmt.Sprintf("its replacement comes first, and the set has %d of %d machines to keep", len(staying), want))
		return false
	}
	for _, other := range staying {
		if own, seated := p.etcd.seatOf(other); !seated || own.Learner {
			waitOrForce(fmt.Sprintf("%s joins etcd first", other.name()))
			p.watchEtcd()
			return false
		}
		// Any other change of its config would have to wait for this removal, if they are etcd's only members.
		if other.unproven() && (other.op != nil || other.config != nil && other.onlyProves()) {
			p.wait(m, fleet.WaitGrowFirst, other.name()+" must first dial home with its config", follow(other))
			return false
		}
	}
	return true
}

func (p *planner) continueRemove(m *member) {
	op := m.op
	p.watch(m)
	if m.wanted && !op.Committed {
		p.end(m, fleet.CalledOff, "removal called off")
		return
	}
	// One that jumped the queue while etcd was down goes back into it.
	if m.next.ControlPlane && m.etcdHealthy() && !op.Committed && !p.dismantling() && !p.mayLeave(m) {
		p.end(m, fleet.PutOff, "removal put off")
		return
	}
	clean := m.Seen.InMaintenance()
	stranded := m.configured() && p.noWayHome(m) != ""
	givenUp := p.abandoned(m) || stranded && m.node.Force
	switch {
	case clean || givenUp:
		// A control plane that rebooted before its reset may have joined etcd again.
		if p.dismantling() || p.outOfEtcd(m) && p.outOfKubernetes(m) {
			p.release(m, !clean)
		}
	case !m.configured() || !m.observed():
	case stranded:
		p.wait(m, fleet.WaitNoWayHome, "after a reset it could not reach Roost: "+p.noWayHome(m), "").
			Advise("put it back in its set so that Roost reinstalls its kernel arguments, or run %s to let it go without a reset", fleet.RemedyForceRemove.On(m.ID))
	case !op.Committed && !p.mayReset(m):
		p.end(m, fleet.PutOff, "removal put off")
	case p.dismantling() || p.outOfEtcd(m) && p.drained(m):
		if p.call(m, fleet.CallReset) {
			m.verifySelf()
			op.Committed, op.Reboots, op.Forced = true, true, m.node.Force
		}
	}
}

// outOfKubernetes deletes the Node of a machine that is gone. An API that is down does not keep
// the machine from the pool for long.
func (p *planner) outOfKubernetes(m *member) bool {
	tried := m.op.Call == fleet.CallDeleteNode && m.op.Attempts >= 3 && m.op.Error != ""
	if m.next.NodeName == "" || !p.cluster.Bootstrapped || m.accepted(fleet.CallDeleteNode) || tried {
		return true
	}
	// Its name may have passed to a replacement.
	if slices.ContainsFunc(p.members, func(other *member) bool { return other != m && other.wanted && other.next.NodeName == m.next.NodeName }) {
		return true
	}
	if p.call(m, fleet.CallDeleteNode) {
		m.op.Committed = true
	}
	return false
}

// noWayHome says why a reset would strand a machine, or returns "". With its config gone, only
// the boot image can bring it back.
func (p *planner) noWayHome(m *member) string {
	hardware := m.Seen.Hardware
	switch {
	case m.keepsImportedImage() && len(joinargs.Missing(hardware.Cmdline, m.Identity.Origin)) > 0:
		return "it still boots the image that it was imported with, until it is upgraded or its systemExtensions are set"
	case m.next.Installer == "":
		return "" // it has already come home from this very disk
	case hardware.Cmdline != "":
		if missing := joinargs.Missing(hardware.Cmdline, m.Identity.Origin); len(missing) > 0 {
			return "its kernel command line lacks " + strings.Join(missing, " and ")
		}
	case hardware.Schematic.ID != m.next.Installer:
		return "it no longer boots the image that Roost installed"
	}
	return ""
}

func (p *planner) release(m *member, quarantine bool) {
	m.released, m.pending.Quarantine = true, quarantine
	m.record(fleet.EventMachineReleased, "back in the pool")
	if quarantine {
		m.record(fleet.EventMachineQuarantined, "removed without a reset, and quarantined")
		p.noteStray(m)
	}
	if m.op != nil && m.op.Call == fleet.CallDeleteNode && m.op.Error != "" {
		m.pending.Note += fmt.Sprintf("; its Node %s could not be deleted", m.next.NodeName)
	}
	// With its disk wiped, etcd may start again elsewhere.
	last := m.next.ControlPlane && !slices.ContainsFunc(p.controlPlanes, func(other *member) bool { return !other.released })
	if last || p.cluster.BootstrapNode == m.ID && !p.cluster.Bootstrapped {
		cluster := p.editCluster()
		cluster.BootstrapNode, cluster.Bootstrapped, cluster.Manifests = "", false, nil
	}
}
