package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/joinargs"
	"github.com/roostmetal/roost/internal/model/version"
)

func (m *member) recipe(origin fleet.Origin, talos version.Version) fleet.Recipe {
	hardware := m.Seen.Hardware
	return fleet.Recipe{
		Base: origin.Schematic, KernelArgs: slices.Concat(origin.KernelArgs, m.node.KernelArgs), Extensions: m.node.Extensions,
		Platform: cmp.Or(hardware.Platform.Name, "metal"), SecureBoot: hardware.Security.SecureBoot, Talos: talos,
	}
}

// installerOf has a recipe registered, unless it is already.
func (p *planner) installerOf(m *member, recipe fleet.Recipe) (fleet.Installer, *fleet.Wait) {
	installer := p.Installer(recipe)
	if installer.Image != "" {
		installer = m.orFormer(installer, recipe.Talos)
		installer.Recipe = recipe
		return installer, nil
	}
	p.out.Recipes = append(p.out.Recipes, recipe)
	if installer.Error == "" {
		return installer, &fleet.Wait{Code: fleet.WaitFactory, Message: "its installer is being registered with the image factory"}
	}
	return installer, &fleet.Wait{
		Code: fleet.WaitFactory, Message: "its installer cannot be made: " + installer.Error,
		Remedy: "correct the version or the extensions, or make the image factory reachable; Roost keeps trying",
	}
}

// orFormer lets a machine keep what it has installed when the factory gives the same recipe a new ID.
func (m *member) orFormer(installer fleet.Installer, talos version.Version) fleet.Installer {
	for _, former := range installer.Former {
		if m.Seen.Hardware.Installed() && m.hasImage(fleet.Target{Talos: talos, Schematic: former.Schematic}) {
			return former
		}
	}
	return installer
}

// learnImage records what must outlive an observation of what a member boots and runs.
func (m *member) learnImage() {
	m.learnStaged()
	m.learnLostArgs()
	m.learnJoinTokenGone()
	m.learnEtcdVersion()
}

func (m *member) runsImage(target fleet.Target) bool {
	return m.Seen.Hardware != nil && m.running() == target.Talos && m.Seen.Hardware.Schematic.ID == target.Schematic
}

func (m *member) imageTarget() fleet.Target {
	return fleet.Target{Talos: m.talos, Schematic: m.installer.Schematic}
}

// hasImage reports whether an image both runs and is the one that the next boot will use, and
// need not be written again.
func (m *member) hasImage(target fleet.Target) bool {
	return m.runsImage(target) && !m.staged() && !m.needsRewrite()
}

func (m *member) staged() bool { return m.onThisBoot(m.next.StagedOn) }

func (m *member) upToDate() bool { return m.installer.Image != "" && m.hasImage(m.imageTarget()) }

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
