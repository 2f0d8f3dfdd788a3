package execute

import (
	"time"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/decide/allocate"
	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
)

// WouldTake returns, by set, the machines that these sets would take from the pool if they were
// empty. Their cluster need not be stored yet.
func (e *Engine) WouldTake(r store.Reader, empty []*fleet.Set) map[string][]string {
	var sets []allocate.Set
	for _, set := range empty {
		sets = append(sets, allocate.Set{Set: set})
	}
	var pool []allocate.Machine
	for _, identity := range store.Machines.All(r) {
		if intent.ClusterNaming(r, identity.ID) == "" {
			pool = append(pool, e.candidate(r, identity.ID, true))
		}
	}
	taken := map[string][]string{}
	for _, assignment := range allocate.Allocate(sets, pool).Fill {
		taken[assignment.Set.ID] = append(taken[assignment.Set.ID], assignment.Machine)
	}
	return taken
}

// runningStateKey returns the key that Roost once chose for a machine that it now adopts.
func runningStateKey(in *fleet.Intent, existing *config.Existing) fleet.StateKey {
	if !in.DiskEncryption {
		return ""
	}
	switch existing.Facts().FirstStateKey().Kind {
	case config.KeyKMS:
		return fleet.StateKeyKMS
	case config.KeyTPM:
		return fleet.StateKeyTPM
	case config.KeyNodeID:
		return fleet.StateKeyUUID
	default:
		return fleet.StateKeyNone
	}
}

// Surplus returns the removals of nodes that the allocator would make in these sets, as their
// machines stand now.
func (e *Engine) Surplus(r store.Reader, sets map[string]bool) (removals []intent.Change) {
	allocation, _ := e.allocation(r, time.Now().Add(time.Hour)) // past any settling time
	for _, dropped := range allocation.Drop {
		if node := store.Resources(resource.MachineSetNodes.Type).Get(r, dropped.Machine); node != nil && sets[dropped.Set.ID] {
			removals = append(removals, intent.Change{Before: node})
		}
	}
	return removals
}
