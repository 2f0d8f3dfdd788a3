package plan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/joinargs"
)

// upgradesByWriting reports whether an upgrade goes by LifecycleService, which only writes the disk.
// That service hands the installer no install.extraKernelArgs, so a machine whose GRUB depends on
// them takes the older call, which Talos still has in 1.14.
func (m *member) upgradesByWriting() bool {
	if !m.running().AtLeast(1, 13) {
		return false
	}
	return m.Seen.Hardware.Security.UKI || m.Seen.InMaintenance() || config.ReadBootSettings(m.Seen.Config).GRUBUsesImageArgs
}

// keepsWayHomeWithoutConfig reports whether an upgrade in maintenance can be had, and keeps the kernel arguments.
// Before 1.12 GRUB takes them from the config, and before 1.10 an installer holds none.
func (p *planner) keepsWayHomeWithoutConfig(m *member) bool {
	if m.Seen.InMaintenance() && !m.pullsWithoutConfig() {
		return false
	}
	next := m.nextTalos()
	if m.Seen.Hardware.Security.UKI {
		return next.AtLeast(1, 10) || m.Seen.Hardware.Security.SecureBoot
	}
	return next.AtLeast(1, 12) || joinargs.CarriedOver(m.Identity.Origin)
}

// lostArgs names the arguments that a member needs to come home, and has booted without. It is
// empty if the command line could not be read.
func (m *member) lostArgs() string {
	if m.Seen.Hardware == nil || m.Seen.Hardware.Cmdline == "" {
		return ""
	}
	return strings.Join(joinargs.Missing(m.Seen.Hardware.Cmdline, m.Identity.Origin), " and ")
}

// needsRewrite reports whether an image does not count, since it booted without its way home.
func (m *member) needsRewrite() bool { return m.next.ImageLacksArgs && m.lostArgs() != "" }

// stopForLostArgs ends an install or an upgrade whose image has booted without its way home. The
// config keeps the link up, so nothing else would show it until a reset.
func (p *planner) stopForLostArgs(m *member) {
	p.fail(m, fleet.WaitNoWayHome, fmt.Sprintf("it booted without the kernel argument %s, and after a reset could not reach Roost: "+
		"one of the cluster's kernelArgs or machine.install.extraKernelArgs may remove it, or make the line too long", m.lostArgs()))
	// Also after an install, it is an upgrade that mends this, and the other upgrades that must stop.
	m.next.Failure.Action, m.next.Failure.Target = fleet.ActionUpgrade, m.imageTarget()
	m.next.ImageLacksArgs = true
}

// learnLostArgs follows what people do about an image without its way home.
func (m *member) learnLostArgs() {
	if m.Busy || !m.configured() {
		return
	}
	// Such a machine cannot leave. Whoever then takes it back is asking for its image to be mended.
	if m.doing(fleet.ActionRemove) && m.writtenByRoost() && !m.next.ImageLacksArgs && m.lostArgs() != "" {
		m.edit().ImageLacksArgs = true
	}
	// A corrected patch leaves the image's name as it was, and so would not lift the failure.
	stopped := m.op == nil && m.next.Failure != nil && m.next.Failure.Code == fleet.WaitNoWayHome
	if stopped && m.outdated() {
		have, want := config.ReadBootSettings(m.Seen.Config), config.ReadBootSettings(m.config.Data)
		if !slices.Equal(have.ExtraKernelArgs, want.ExtraKernelArgs) {
			m.edit().Failure = nil
		}
	}
}

func (m *member) writtenByRoost() bool { return m.next.Installer != "" && !m.keepsImportedImage() }

// strandedImage warns of an image that lacks its way home and that nothing is about to mend, as an
// earlier Roost could leave. Roost does not reboot a machine for it unasked.
func (m *member) strandedImage() string {
	if !m.writtenByRoost() || !m.configured() || m.next.ImageLacksArgs || !m.upToDate() || m.lostArgs() == "" {
		return ""
	}
	return fmt.Sprintf("%s runs without the kernel argument %s, and after a reset could not reach Roost; "+
		"its next upgrade, or a change of its kernelArgs, puts that back", m.name(), m.lostArgs())
}
