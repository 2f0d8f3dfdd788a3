package execute

import (
	"maps"
	"reflect"
	"time"

	"github.com/roostmetal/roost/internal/decide/allocate"
	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
)

func (e *Engine) machine(r store.Reader, id string) plan.Machine { return e.Machine(r, id) }

// Demand returns what the allocator would do if these machines, which are off, were in the pool
// too, and when a cluster that is still being edited will be ready for it. It changes nothing.
func (e *Engine) Demand(r store.Reader, now time.Time, asleep []allocate.Machine) (allocate.Result, time.Time) {
	return e.allocation(r, now, asleep...)
}

// ForeseeWith sets how a forecast learns what hosts would supply.
func (e *Engine) ForeseeWith(foresee func(sandbox store.Reader) plan.Supply) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.foresee = foresee
}

func (e *Engine) foreseenSupply(sandbox store.Reader) plan.Supply {
	e.mu.RLock()
	foresee := e.foresee
	e.mu.RUnlock()
	if foresee == nil {
		return nil
	}
	return foresee(sandbox)
}

// Expect gives the clusters' plans what hosts supply.
func (e *Engine) Expect(supply plan.Supply) {
	e.mu.Lock()
	changed := !maps.EqualFunc(e.supply, supply, func(a, b plan.Coming) bool { return reflect.DeepEqual(a, b) })
	e.supply = supply
	e.mu.Unlock()
	if changed {
		for _, l := range e.loops.All() {
			l.Wake()
		}
	}
}

func (e *Engine) currentSupply() plan.Supply {
	e.mu.RLock()
	defer e.mu.RUnlock()
	return e.supply
}

func (e *Engine) hostsChanged(commit store.Commit) {
	for change := range store.Hosts.Changes(commit) {
		for _, host := range []*fleet.Host{change.Before, change.After} {
			if host != nil {
				e.machineChanged(commit.Snapshot, host.Machine)
			}
		}
	}
	for change := range store.DiskConsents.Changes(commit) {
		e.machineChanged(commit.Snapshot, change.ID)
	}
}

// DiskObstacle returns what keeps a set from taking a free machine for the sake of its disks. It is
// nil if nothing could.
func DiskObstacle(r store.Reader, m plan.Machine) func(*fleet.Set) *fleet.Wait {
	if !m.HasDiskInUse() {
		return nil
	}
	return func(set *fleet.Set) *fleet.Wait { return plan.DiskInUse(m, intent.DiskRuleOf(r, set.ID)) }
}
