package plan

import (
	"fmt"
	"slices"

	"github.com/roostmetal/roost/internal/model/fleet"
)

// startInstall gives a machine in maintenance its first config.
func (p *planner) startInstall(m *member) {
	if !m.Seen.InMaintenance() || m.installer.Image == "" || m.obstacle != nil && (m.obstacle.Code == fleet.WaitDisk || m.obstacle.Code == fleet.WaitDiskInUse) {
		return
	}
	// Talos does not install over an installation, so that is upgraded first where it is safe to.
	if m.Seen.Hardware.Installed() && !m.upToDate() && p.keepsWayHomeWithoutConfig(m) && SystemDiskInUse(m.Machine) == nil {
		p.startUpgrade(m)
		return
	}
	if m.config == nil || !p.mayChange(m, m.config.Risky) || !p.mayHaveConfig(m) {
		return
	}
	if !p.etcdWouldStart(m, m.talos, m.config.Data) {
		return
	}
	op := fleet.Operation{
		Action: fleet.ActionInstall, Reboots: !m.Seen.Hardware.Installed(),
		Risky: len(m.config.Risky) > 0, Suspects: m.config.Risky,
	}
	note := "joining with Talos as it is installed"
	if op.Reboots {
		note = fmt.Sprintf("installing Talos %s to %s", m.talos, describeDisk(m.installDisk()))
	}
	p.open(m, op, note)
	p.sendFirstConfig(m)
}

func (p *planner) sendFirstConfig(m *member) {
	if !p.mayHaveConfig(m) {
		return
	}
	// What an earlier installation left in etcd would keep this one out.
	if _, seated := p.etcd.seatOf(m); (seated || m.next.EtcdID != 0) && !p.outOfEtcd(m) || !p.call(m, fleet.CallInstall) {
		return
	}
	m.verifySelf()
	m.next.EtcdID, m.next.EtcdMinor, m.op.Reboots = 0, 0, !m.Seen.Hardware.Installed()
	m.pending.Config = m.config.Data
	m.op.Target, m.op.Committed = fleet.Target{Config: m.config.Hash}, true
	m.next.Touched, m.next.Disk = true, m.disk
	if m.config.DiskPatched && m.op.Reboots {
		m.next.Disk = refTo(m.installDisk(), m.Seen.Hardware.Disks) // for the day that the patch goes
	}
	if m.op.Reboots {
		m.next.Installer, m.next.ImageLacksArgs, m.pending.Installer = m.installer.Schematic, false, &m.installer
	}
}

func (p *planner) continueInstall(m *member) {
	op := m.op
	p.watch(m)
	reportedFailure := op.Reboots && op.Committed && m.Seen.InstallFailedAt.After(op.Started)
	if reportedFailure && m.next.InstallFailedOn != op.Boot {
		m.edit().InstallFailedOn = op.Boot
	}
	installed := m.configured() && m.observed() && m.Seen.Hardware.Installed() && (m.rebooted() || !op.Reboots || !op.Landed.IsZero())
	switch {
	case m.failed() || op.Call == fleet.CallUncordon:
		p.finishLate(m, "joined")
	case installed && op.Reboots && m.lostArgs() != "":
		m.edit().Joined = true
		p.stopForLostArgs(m)
	case installed:
		p.land(m)
		// Only a patch that could cut the link needs to be seen to hold.
		if !op.Risky || p.recovered(m) {
			m.edit().Joined = true
			if m.current() {
				m.next.Patches = m.patches
			}
			p.finish(m, "joined")
		}
	case !m.Seen.InMaintenance() || !m.observed():
	case op.Outcome == fleet.OutcomeRefused:
		p.fail(m, fleet.WaitRefused, "Talos refused its config: "+op.Error)
	case m.rebooted() && (reportedFailure || op.Outcome == fleet.OutcomeAccepted || op.Outcome == fleet.OutcomeUnknown && op.Attempts > 2):
		p.fail(m, fleet.WaitInstallFailed, "the install failed, and it is back in maintenance"+p.lastFailure(m, op.Started))
	case m.wanted && m.config != nil:
		p.sendFirstConfig(m)
	case op.Outcome == fleet.OutcomeFailed || p.ignored(m):
		p.end(m, fleet.CalledOff, "install called off")
	}
}

// holdBlank keeps a member that lost its config out of the cluster until someone consents: the
// cause may be a swapped disk, or a boot from the wrong medium with the data still in place.
func (p *planner) holdBlank(m *member) {
	if !m.next.Reinstall {
		p.wait(m, fleet.WaitBlank, "it is a member, but came back in maintenance mode with no config", "").
			Advise("if it booted from the wrong medium, correct that; to install it again, run %s", fleet.RemedyReinstall.On(m.ID))
		return
	}
	if m.next.ControlPlane && p.cluster.Bootstrapped && len(p.controlPlanes) == 1 {
		p.wait(m, fleet.WaitQuorum, "it was the only control plane, so etcd's data is gone with its config", "boot it from its own disk if that is intact").
			Advise("otherwise run %s, or without a snapshot "+fleet.RemedyDeleteCluster.On(p.Intent.Name).Quoted(), fleet.RemedyRecover.On(p.Intent.Name))
		return
	}
	next := m.edit()
	next.Joined, next.Reinstall, next.Patches, next.Failure = false, false, nil, nil
	m.op = nil
	m.record(fleet.EventReinstallAccepted, "to be installed again")
}

// bootstrap starts etcd, on one recorded machine and never on another: a second would form a
// second cluster.
func (p *planner) bootstrap() {
	if p.cluster.Bootstrapped || p.Intent.Deleting || p.oldEtcdRemains() {
		return
	}
	// Until then control planes can be rebooted freely, so each is first made as it should be. One
	// that is leaving goes first, or it could join just before its reset.
	if slices.ContainsFunc(p.controlPlanes, func(m *member) bool {
		if !m.wanted {
			return m.next.Touched && p.cluster.BootstrapNode == ""
		}
		return m.next.Joined && m.configured() && !m.failureStands() && (m.op != nil || !m.current() || !m.upToDate())
	}) {
		return
	}
	// A node that was removed may have started etcd unseen, and another may have joined it.
	if p.cluster.BootstrapTried && p.cluster.BootstrapNode == "" &&
		slices.ContainsFunc(p.controlPlanes, func(m *member) bool { return m.next.Touched && !m.Seen.Reachable }) {
		return
	}
	for _, m := range p.controlPlanes {
		chosen := p.cluster.BootstrapNode == m.ID || p.cluster.BootstrapNode == ""
		if !chosen || !m.wanted || m.Busy || m.Member.Operation != nil || !m.next.Joined || !m.configured() || !m.current() || !m.upToDate() {
			continue
		}
		if p.mayStart(m) {
			if p.cluster.BootstrapTried {
				p.verifyEtcd(m)
			}
			cluster := p.editCluster()
			cluster.BootstrapNode, cluster.BootstrapTried = m.ID, true
			p.open(m, fleet.Operation{Action: fleet.ActionBootstrap}, p.bootstrapNote())
			p.call(m, fleet.CallBootstrap)
		}
		return
	}
}

func (p *planner) continueBootstrap(m *member) {
	p.watch(m)
	switch {
	case p.cluster.Bootstrapped || p.Intent.Deleting:
		p.finish(m, "")
	case !m.configured() || !m.observed():
	case !m.wanted || m.config != nil && !m.current():
		// Its removal or its new config must wait if etcd may be starting.
		if m.op.Outcome == fleet.OutcomeFailed || p.ignored(m) {
			p.finish(m, "")
		}
	default:
		p.call(m, fleet.CallBootstrap)
	}
}
