package execute

import (
	"time"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
)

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
