package e2e

import (
	"iter"
	"slices"
	"sync"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/state/store"
)

// moment is how the machines really stood when Roost journalled something about one of them.
// Roost journals before and after every call, so no effect of a call falls between two moments.
type moment struct {
	machine string
	// began is the operation that was just opened, and calling the call about to be made.
	began   fleet.Action
	calling fleet.Call
	// open has the machines with an operation under way.
	open   []string
	states map[string]sim.State
	etcd   []sim.EtcdCluster
}

// count returns how many of the machines passed a test at that moment.
func (m moment) count(among machines, test func(sim.State) bool) int {
	return len(slices.DeleteFunc(among.ids(), func(id string) bool { return !test(m.states[id]) }))
}

type journal struct {
	mu      sync.Mutex
	moments []moment
	// edits leaves out hardware and endpoints, which are saved whenever they are next read.
	edits int
}

// record follows what Roost does from now on, to the machines that have been booted so far.
func (l *lab) record() *journal {
	j, all, replaying := &journal{}, slices.Clone(l.all), true
	l.server.Store().Subscribe(func(commit store.Commit) {
		j.mu.Lock()
		defer j.mu.Unlock()
		if replaying {
			replaying = false
			return
		}
		j.edits += length(store.ResourceChanges(commit)) + length(store.Clusters.Changes(commit)) + length(store.Members.Changes(commit)) +
			length(store.History.Changes(commit)) + length(store.Schematics.Changes(commit))
		for change := range store.Members.Changes(commit) {
			now := moment{machine: change.ID, states: map[string]sim.State{}, etcd: l.network.EtcdClusters()}
			before, after := operationOf(change.Before), operationOf(change.After)
			if !after.Started.Equal(before.Started) {
				now.began = after.Action
			}
			if now.began != "" || after.Last.Call != before.Last.Call || after.Last.Count != before.Last.Count {
				now.calling = after.Last.Call
			}
			for _, m := range all {
				now.states[m.UUID()] = m.State()
				if operationOf(store.Members.Get(commit.Snapshot, m.UUID())).Action != "" {
					now.open = append(now.open, m.UUID())
				}
			}
			j.moments = append(j.moments, now)
		}
	})
	return j
}

func length[T any](items iter.Seq[T]) int { return len(slices.Collect(items)) }

func operationOf(member *fleet.Member) fleet.Operation {
	if member == nil || member.Operation == nil {
		return fleet.Operation{}
	}
	return *member.Operation
}

func (j *journal) all() []moment {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.moments)
}

func (j *journal) writes() int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.edits
}

func (j *journal) where(test func(moment) bool) []moment {
	return slices.DeleteFunc(j.all(), func(m moment) bool { return !test(m) })
}

func (j *journal) calls(call fleet.Call) []moment {
	return j.where(func(m moment) bool { return m.calling == call })
}

// mostAtOnce returns how many of the machines were ever being changed, or not ready, together.
func (j *journal) mostAtOnce(among machines) (most int) {
	for _, m := range j.all() {
		most = max(most, len(slices.DeleteFunc(among.ids(), func(id string) bool {
			return !slices.Contains(m.open, id) && (m.states[id].Ready || m.states[id].Stage == sim.StageMaintenance)
		})))
	}
	return most
}
