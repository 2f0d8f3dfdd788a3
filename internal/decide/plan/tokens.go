package plan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/joinargs"
	"github.com/roostmetal/roost/internal/model/version"
)

// installerFor returns the installer that gives a member a Talos version. It holds no join token,
// unless the member has that very image already: no machine is rebooted only to be rid of one.
func (p *planner) installerFor(m *member, talos version.Version) (fleet.Installer, *fleet.Wait) {
	public := m.recipe(joinargs.Public(m.Identity.Origin), talos)
	sameOrComing := talos == m.running() || m.doing(fleet.ActionInstall, fleet.ActionUpgrade)
	mayHaveOlder := m.next.HoldsJoinToken && sameOrComing
	if mayHaveOlder && !m.runsOrIsGetting(p.Installer(public), talos) {
		older, obstacle := p.installerOf(m, m.recipe(m.Identity.Origin, talos))
		if obstacle != nil || m.runsOrIsGetting(older, talos) {
			return older, obstacle
		}
	}
	return p.installerOf(m, public)
}

func (m *member) runsOrIsGetting(installer fleet.Installer, talos version.Version) bool {
	image := fleet.Target{Talos: talos, Schematic: installer.Schematic}
	switch {
	case installer.Image == "":
		return false
	case m.Seen.Hardware.Installed() && m.runsImage(image):
		return true
	case m.op == nil:
		return false
	case m.op.Action == fleet.ActionInstall:
		return m.op.Committed && m.next.Installer == image.Schematic
	default:
		return m.op.Target == image
	}
}

// keepsJoinToken reports whether the image that a member should have is one from before, to which
// its config must go on fitting.
func (m *member) keepsJoinToken() bool {
	if !m.next.HoldsJoinToken {
		return false
	}
	_, imported := m.importedInstaller()
	return imported || slices.Equal(m.installer.Recipe.KernelArgs, m.recipe(m.Identity.Origin, m.talos).KernelArgs)
}

// origin returns what a member's config is made from.
func (m *member) origin() fleet.Origin {
	if m.keepsJoinToken() {
		return m.Identity.Origin
	}
	return joinargs.Public(m.Identity.Origin)
}

// learnJoinTokenGone notes that a member has had an upgrade, and with it an image without the token.
func (m *member) learnJoinTokenGone() {
	if m.next.HoldsJoinToken && !m.Busy && m.op == nil && m.configured() && m.upToDate() && !m.keepsJoinToken() {
		m.edit().HoldsJoinToken = false
	}
}

// pullsWithoutConfig reports whether a machine in maintenance has every proxy that it joined with.
func (m *member) pullsWithoutConfig() bool {
	booted := strings.Fields(m.Seen.Hardware.Cmdline)
	return !slices.ContainsFunc(joinargs.SpareSecrets(m.Identity.Origin), func(arg string) bool { return !slices.Contains(booted, arg) })
}

// requireApproval keeps a config from a machine that took a member's record after a failed install.
func (p *planner) requireApproval(m *member) bool {
	if m.Identity.AwaitingApproval {
		p.wait(m, fleet.WaitApproval, "it lost its unique token when its install failed, and gets no config until it is approved", "").
			Advise("if `roost get joinfailures` shows no duplicate of it, run %s", fleet.RemedyApprove.On(m.ID))
	}
	return !m.Identity.AwaitingApproval
}

// noteExposedTokens adds to the wait of a set that finds no machines why it may have passed some over.
func (p *planner) noteExposedTokens(set *fleet.Set, wait *fleet.Wait) {
	if !set.ControlPlane || len(p.Intent.ExposedTokens) == 0 {
		return
	}
	wait.Message += fmt.Sprintf(", not counting any that joined with an exposed token (%s) and are not approved", strings.Join(p.Intent.ExposedTokens, ", "))
	wait.Remedy = fmt.Sprintf("run `roost machine approve ID` for those of `roost get machinestatus -l %s` that are yours; or %s", resource.LabelExposedToken, wait.Remedy)
}
