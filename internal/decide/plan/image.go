package plan

import (
	"cmp"
	"slices"

	"github.com/roostmetal/roost/internal/model/fleet"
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
