package plan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/roostmetal/roost/internal/model/fleet"
)

// A suspect is a part of a change that goes to one machine first. It is a revision of a patch, or
// the removal of one (no revision), or a new image (no ID), or ownChange, which Roost itself makes
// to upgrade Kubernetes or to renew the kubelets' certificates.
var ownChange = fleet.PatchRef{}

// canaries is what the members have shown about each suspect.
type canaries struct {
	// onTrial holds the machines that each suspect has gone to first.
	onTrial map[fleet.PatchRef][]*member
	// cameHome holds the patches that some member has joined with, which is all that an install asks.
	cameHome map[fleet.PatchRef]bool
	// works holds the suspects that a sound member runs.
	works map[witness]bool
	// soundSets have a sound member with the whole of its config.
	soundSets map[string]bool
	// awaited counts the members that have yet to get each patch.
	awaited map[fleet.PatchRef]int
}

// witness is a suspect with the role that it is known to work in. A worker ignores most of
// `cluster`, so it cannot vouch for a control plane.
type witness struct {
	suspect      fleet.PatchRef
	controlPlane bool
}

func surveyCanaries(members []*member) canaries {
	c := canaries{
		onTrial: map[fleet.PatchRef][]*member{}, cameHome: map[fleet.PatchRef]bool{}, works: map[witness]bool{},
		soundSets: map[string]bool{}, awaited: map[fleet.PatchRef]int{},
	}
	for _, m := range members {
		// One that is to leave may serve for long yet, as while it waits for its replacement.
		if !m.doing(fleet.ActionRemove) {
			c.add(m, m.next.Probation.Suspects)
		}
		if !m.current() {
			for _, patch := range m.patches {
				c.awaited[patch]++
			}
		}
		if !m.next.Joined || !m.configured() {
			continue
		}
		sound := m.sound()
		for _, patch := range m.next.Patches {
			if c.cameHome[patch] = true; sound {
				c.vouch(m, patch)
			}
		}
		if idle := sound && m.op == nil; idle && m.current() {
			c.soundSets[m.next.Set] = true
		}
	}
	return c
}

func (c canaries) vouch(m *member, suspect fleet.PatchRef) {
	c.works[witness{suspect, false}] = true
	if m.next.ControlPlane {
		c.works[witness{suspect, true}] = true
	}
}

// add notes that a member is the canary of some suspects.
func (c canaries) add(m *member, suspects []fleet.PatchRef) {
	for _, suspect := range suspects {
		if !slices.Contains(c.onTrial[suspect], m) {
			c.onTrial[suspect] = append(c.onTrial[suspect], m)
		}
	}
}

func (m *member) sound() bool { return m.Health() > fleet.HealthDown && m.Seen.Kubelet.Healthy }

// proven reports whether another machine has shown that a suspect is safe for this one.
func (p *planner) proven(m *member, suspect fleet.PatchRef) bool {
	c, key := p.rollout.canaries, witness{suspect, m.next.ControlPlane}
	switch {
	case !m.next.Joined:
		return c.cameHome[suspect]
	case suspect.Revision == "":
		return c.soundSets[m.next.Set]
	case suspect.ID != "":
		return c.works[key]
	}
	// An image is the same whatever the role. Working out who has it costs a hash for each member.
	if _, known := c.works[key]; !known {
		c.works[key] = slices.ContainsFunc(p.members, func(other *member) bool {
			return other.next.Joined && other.op == nil && other.Health() > fleet.HealthDown && other.upToDate() && other.imageSuspect() == suspect
		})
	}
	return c.works[key]
}

// awaitCanaries holds a member for as long as one of its suspects is on trial elsewhere.
func (p *planner) awaitCanaries(m *member, suspects []fleet.PatchRef) bool {
	for _, suspect := range suspects {
		if slices.Contains(m.next.Probation.Suspects, suspect) {
			continue // it has that already
		}
		for _, canary := range p.rollout.canaries.onTrial[suspect] {
			idle := canary.op == nil && canary.Member.Operation == nil
			holdsUpRemoval := !canary.wanted && m.next.ControlPlane && !p.etcd.votes(m)
			if yetToJoin := !m.next.Joined || holdsUpRemoval; idle && yetToJoin {
				continue // the canary's next step may be waiting for this machine's vote in etcd
			}
			// A machine that was broken before skips its soak, and so must not release a canary's peers.
			isPeer := m.next.Joined && canary.next.Set == m.next.Set
			if holdsIt := isPeer || !p.proven(m, suspect); holdsIt && canary != m {
				p.wait(m, fleet.WaitCanary, fmt.Sprintf("%s goes to %s first", describePatches([]fleet.PatchRef{suspect}), canary.name()), follow(canary))
				return false
			}
		}
	}
	return true
}

// othersFollow reports whether any other member has yet to get what a canary has.
func (p *planner) othersFollow(m *member) bool {
	return slices.ContainsFunc(m.op.Canary.OnTrial(), func(suspect fleet.PatchRef) bool {
		if suspect.ID != "" && suspect.Revision != "" {
			return p.rollout.canaries.awaited[suspect] > 0
		}
		return slices.ContainsFunc(p.members, func(other *member) bool {
			done := other.current() && other.upToDate()
			return other != m && other.wanted && other.next.Joined && !done
		})
	})
}

// soak holds a canary, which is healthy now, until it has been so for long enough. A kubelet
// that dies and is started again can look healthy at every reading, so a restart is a break too.
func (p *planner) soak(m *member) bool {
	if !p.cluster.Bootstrapped || !p.othersFollow(m) {
		return true
	}
	if !m.op.Canary.Soak.Kubelet.Equal(m.Seen.Kubelet.Changed) {
		m.breakSoak()
	}
	if m.op.Canary.Soak.Since.IsZero() {
		soak := &m.editOp().Canary.Soak
		soak.Since, soak.Kubelet = m.Seen.At, m.Seen.Kubelet.Changed
	}
	soak := m.op.Canary.Soak
	end := soak.Since.Add(p.Timing.Soak)
	if p.reached(end) && !m.Seen.At.Before(end) {
		return true
	}
	message := fmt.Sprintf("it has %s first, and must stay healthy until %s before others follow", describePatches(m.op.Canary.OnTrial()), end.UTC().Format("15:04:05 MST"))
	if soak.Breaks > 1 { // one is the restart that the change itself brings
		p.wait(m, fleet.WaitNotReady, fmt.Sprintf("%s; its kubelet has restarted, or it has turned unhealthy, %d times", message, soak.Breaks), p.mendOrRevert(m))
	}
	p.wait(m, fleet.WaitSoak, message, "")
	return false
}

// breakSoak makes a soak that has begun start again.
func (m *member) breakSoak() {
	if soak := m.op.Canary.Soak; !soak.Since.IsZero() {
		m.editOp().Canary.Soak = fleet.Soak{Breaks: soak.Breaks + 1}
	}
}

// suspectsOf returns the patches that differ from those of a member's last config that worked.
func suspectsOf(m *member) []fleet.PatchRef {
	var suspects []fleet.PatchRef
	for _, patch := range m.patches {
		if !slices.Contains(m.next.Patches, patch) {
			suspects = append(suspects, patch)
		}
	}
	for _, old := range m.next.Patches {
		if !slices.ContainsFunc(m.patches, func(patch fleet.PatchRef) bool { return patch.ID == old.ID }) {
			suspects = append(suspects, fleet.PatchRef{ID: old.ID})
		}
	}
	return suspects
}

// blamed narrows suspects to those that touch the way home, if any does.
func (m *member) blamed() []fleet.PatchRef {
	risky := slices.DeleteFunc(slices.Clone(m.op.Canary.Suspects), func(suspect fleet.PatchRef) bool {
		return m.config == nil || !slices.Contains(m.config.Risky, suspect)
	})
	if len(risky) == 0 {
		return m.op.Canary.Suspects
	}
	return risky
}

func describePatches(suspects []fleet.PatchRef) string {
	if len(suspects) == 0 {
		return "the new config"
	}
	names := make([]string, len(suspects))
	for i, suspect := range suspects {
		switch {
		case suspect == ownChange:
			names[i] = "the new config"
		case suspect.ID == "":
			names[i] = "the new image"
		case suspect.Revision == "":
			names[i] = fmt.Sprintf("the removal of patch %q", suspect.ID)
		default:
			names[i] = fmt.Sprintf("patch %q", suspect.ID)
		}
	}
	return strings.Join(names, " or ")
}
