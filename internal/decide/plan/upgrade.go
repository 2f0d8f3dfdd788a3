package plan

import (
	"fmt"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/version"
)

// steppingStones are the releases to pass through when a machine arrives several minors away.
var steppingStones = map[int]version.Version{
	10: version.MustParse("1.10.9"), 11: version.MustParse("1.11.6"),
	12: version.MustParse("1.12.6"), 13: version.MustParse("1.13.9"),
}

// nextTalos returns the version that a member goes to next: at most one minor from its own.
func (m *member) nextTalos() version.Version {
	switch minor := m.running().Minor; {
	case m.talos.Minor > minor+1:
		return steppingStones[minor+1]
	case m.talos.Minor < minor-1:
		return steppingStones[minor-1]
	default:
		return m.talos
	}
}

func (p *planner) upgradeOperation(m *member) (fleet.Operation, string, bool) {
	if err := version.CheckTalos(m.running()); err != nil {
		return fleet.Operation{}, "", false // its obstacle says so
	}
	next := m.nextTalos()
	if m.Seen.Hardware.Security.UKI && !p.keepsWayHomeWithoutConfig(m) {
		p.wait(m, fleet.WaitNoWayHome, fmt.Sprintf("Talos %s cannot hold the kernel arguments that bring this machine home", next),
			"use Talos 1.10 or later, or wipe its disk and boot it from media")
		return fleet.Operation{}, "", false
	}
	if m.next.Joined && !p.etcdWouldStart(m, next, m.Seen.Config) {
		return fleet.Operation{}, "", false
	}
	installer, obstacle := p.installerFor(m, next)
	if obstacle != nil {
		p.waitWith(m, *obstacle)
		return fleet.Operation{}, "", false
	}
	if !p.opensAfterUpgrade(m, installer) {
		return fleet.Operation{}, "", false
	}
	target := fleet.Target{Talos: next, Schematic: installer.Schematic}
	note := fmt.Sprintf("upgrading Talos from %s to %s", m.running(), next)
	switch {
	case m.runsImage(target) && m.needsRewrite():
		note = "writing its image again, to bring back the kernel argument " + m.lostArgs()
	case m.runsImage(target):
		note = "replacing the image that an interrupted upgrade may have left on its disk"
	case next == m.running():
		note = "changing its extensions or kernel arguments"
	}
	op := fleet.Operation{Action: fleet.ActionUpgrade, Target: target, Image: installer.Image, Reboots: true, Health: m.Health()}
	if m.next.Joined {
		op.Suspects = []fleet.PatchRef{m.imageSuspect()}
	}
	return op, note, true
}

// imageSuspect lets a new image go to a canary first, as a patch does. It has no ID, and covers
// what was asked for rather than the schematic, which may differ from machine to machine.
func (m *member) imageSuspect() fleet.PatchRef {
	return fleet.PatchRef{Revision: fleet.Recipe{Talos: m.talos, Extensions: m.node.Extensions, KernelArgs: m.node.KernelArgs}.Key()}
}

func (p *planner) startUpgrade(m *member) {
	op, note, ok := p.upgradeOperation(m)
	if !ok || !p.mayChange(m, op.Suspects) {
		return
	}
	if m.next.Joined && (!p.inUpgradeOrder(m, op.Target.Talos) || !p.hasTurn(m, op.Action) || !p.mayInterrupt(m, true) || !p.checksPassFor(m)) {
		return
	}
	if !p.clearedForTalos(m, op.Target.Talos) {
		return
	}
	p.open(m, op, note)
	p.sendUpgrade(m)
}

// inUpgradeOrder puts control planes before workers, and Kubernetes first where the new Talos
// does not run the present one.
func (p *planner) inUpgradeOrder(m *member, next version.Version) bool {
	if !p.runsOn(next) {
		p.wait(m, fleet.WaitTurn, fmt.Sprintf("Talos %s needs the Kubernetes upgrade to come first", next), "")
		return false
	}
	if behind := p.rollout.behind; behind != nil && !m.next.ControlPlane && next != m.running() {
		p.wait(m, fleet.WaitTurn, "workers are upgraded after control plane "+behind.name(), follow(behind))
		return false
	}
	return true
}

// runsOn reports whether a Talos version runs the Kubernetes that configs ask for now.
func (p *planner) runsOn(talos version.Version) bool {
	return version.CheckCluster(talos, p.cluster.Kubernetes.APIServer) == nil && version.CheckCluster(talos, p.cluster.Kubernetes.Kubelet) == nil
}

// learnStaged remembers a write by LifecycleService, since its operation may end before the reboot.
func (m *member) learnStaged() {
	switch {
	case m.Busy || m.Seen.Hardware == nil || m.staged():
	case m.op != nil && m.mayHaveActed(fleet.CallUpgrade) && m.op.Boot == m.Seen.Boot && m.running().AtLeast(1, 13):
		m.edit().StagedOn = m.op.Boot
	case m.next.StagedOn != "" && m.Seen.Reachable:
		m.edit().StagedOn = ""
	}
}

func (p *planner) continueUpgrade(m *member) {
	op := m.op
	p.watch(m)
	up := m.configured() || m.Seen.InMaintenance()
	written := m.accepted(fleet.CallUpgrade) || op.Call == fleet.CallReboot
	// One that is being written again runs the same image before its reboot as after it.
	booted := m.runsImage(op.Target) && !m.staged() && (!m.next.ImageLacksArgs || m.rebooted())
	switch {
	case m.failed() || op.Call == fleet.CallUncordon:
		p.finishLate(m, "upgraded")
	case p.leftUntouched(m):
		p.end(m, fleet.PutOff, "upgrade put off: it is offline")
	case !up || !m.observed():
	case booted && m.lostArgs() != "":
		m.edit().Installer = op.Target.Schematic
		p.stopForLostArgs(m)
	case m.hasImage(op.Target):
		p.land(m)
		if m.next.Installer != op.Target.Schematic || m.next.ImageLacksArgs {
			m.edit().Installer, m.next.ImageLacksArgs = op.Target.Schematic, false
		}
		if m.next.Joined {
			p.awaitRecovery(m, "upgraded")
		} else {
			p.finish(m, "upgraded")
		}
	case !op.Landed.IsZero() || m.rebooted() && (written || m.mayHaveActed(fleet.CallUpgrade) && op.Attempts > 1):
		p.fail(m, fleet.WaitUpgradeFailed, fmt.Sprintf("it came back on Talos %s with schematic %.12s, not on %s with %.12s%s",
			m.running(), m.Seen.Hardware.Schematic.ID, op.Target.Talos, op.Target.Schematic, p.lastFailure(m, op.Started)))
	case written && m.upgradesByWriting():
		if p.mayInterrupt(m, false) && p.call(m, fleet.CallReboot) {
			m.verifySelf()
		}
	case m.mayHaveActed(fleet.CallUpgrade) || m.wanted && p.stillWants(m) && !p.paused(m):
		p.sendUpgrade(m)
	default:
		p.end(m, fleet.CalledOff, "upgrade called off")
	}
}

func (p *planner) stillWants(m *member) bool {
	if m.Seen.Hardware == nil || m.upToDate() {
		return false
	}
	installer, _ := p.installerFor(m, m.nextTalos())
	return installer.Image == m.op.Image
}

func (p *planner) sendUpgrade(m *member) {
	// The member that kept etcd's data old may have left while this one was being drained.
	if m.next.Joined && !m.mayHaveActed(fleet.CallUpgrade) && !p.etcdWouldStart(m, m.op.Target.Talos, m.Seen.Config) {
		p.end(m, fleet.CalledOff, "upgrade called off")
		return
	}
	if m.next.Joined && (!p.drained(m) || !p.mayGoOn(m, true)) || !p.call(m, fleet.CallUpgrade) {
		return
	}
	m.verifySelf()
	m.op.Committed = true
	m.pending.Force = m.next.Joined && m.next.ControlPlane && !m.etcdHealthy()
	m.pending.WriteOnly = m.upgradesByWriting()
	if installer, _ := p.installerFor(m, m.op.Target.Talos); installer.Image == m.op.Image {
		m.pending.Installer = &installer
	}
}
