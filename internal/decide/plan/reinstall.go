package plan

import (
	"slices"

	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
)

// Nothing is wiped that could not be installed again. Before Roost resets a machine that it means
// to bring back, it works out the install that would follow.

// wipeScope is how much of its system disk a machine loses.
type wipeScope int

const (
	stateAndEphemeral wipeScope = iota
	wholeDisk
)

// reinstallObstacle says why a member could not be installed again after a wipe. It is nil if it
// could, or if it is not meant to be.
func (p *planner) reinstallObstacle(m *member, scope wipeScope) *fleet.Wait {
	set := p.Intent.Set(m.node.Set)
	comesBack := !p.Intent.Deleting && !m.node.Deleting && set != nil && !set.Deleting
	if !comesBack || m.Seen.Hardware == nil {
		return nil
	}
	wiped := p.afterWipe(m, set, scope)
	if p.desire(wiped); wiped.config == nil {
		return wiped.obstacle
	}
	if wait := p.wouldOverwrite(wiped); wait != nil {
		return wait
	}
	faults := wiped.config.Facts.Faults(p.describe(wiped, false))
	others := slices.DeleteFunc(slices.Clone(p.members), func(other *member) bool { return other == m || other.request.Cluster == nil })
	if faults = append(faults, p.sharedWith(wiped, others)...); len(faults) > 0 {
		return faultWait(faults[0])
	}
	return nil
}

// sharedWith returns the names and addresses that a member's config shares with those of others,
// also if theirs is withheld.
func (p *planner) sharedWith(m *member, others []*member) []config.Fault {
	all := []*member{m}
	for _, other := range others {
		if rendered, err := p.Configs.Config(other.request); err == nil {
			all = append(all, &member{Machine: other.Machine, config: rendered})
		}
	}
	return sharedIdentities(all)[0]
}

// afterWipe returns a copy of a member as it would come back, to be installed in a set.
func (p *planner) afterWipe(m *member, set *fleet.Set, scope wipeScope) *member {
	seen, hardware := *m.Seen, *m.Seen.Hardware
	seen.Hardware, seen.Status, seen.Reachable = &hardware, fleet.Status{Stage: fleet.StageMaintenance}, true
	hardware.Volumes = slices.DeleteFunc(slices.Clone(hardware.Volumes), config.Volume.WipedByReset)
	wiped := &member{Machine: m.Machine, node: m.node, set: set, wanted: true, talos: m.talos, next: m.next}
	wiped.Seen, wiped.next.Joined, wiped.next.ControlPlane = &seen, false, set.ControlPlane
	if scope == wholeDisk {
		wiped.next.Imported = nil
		hardware.Disks = slices.Clone(hardware.Disks)
		for i, disk := range hardware.Disks {
			if disk.System {
				hardware.Disks[i].System, hardware.Disks[i].Contents = false, nil
			}
		}
	}
	return wiped
}

// admitWipe holds a member unless it could be installed again after a wipe.
func (p *planner) admitWipe(m *member, scope wipeScope) bool {
	obstacle := p.reinstallObstacle(m, scope)
	if obstacle != nil {
		p.wait(m, obstacle.Code, "it is not wiped, since it could not be installed again: "+obstacle.Message, obstacle.Remedy).Action = obstacle.Action
	}
	return obstacle == nil
}
