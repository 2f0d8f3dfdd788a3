package store

import (
	"fmt"

	"github.com/roostmetal/roost/internal/model/fleet"
)

// HistoryLength is how many events each cluster keeps.
const HistoryLength = 200

// Record adds an event to its cluster's history, and drops the oldest beyond HistoryLength.
func Record(tx *Tx, event fleet.Event) {
	kept := History.By(tx, event.Cluster)
	if len(kept) > 0 {
		event.Sequence = kept[len(kept)-1].Sequence + 1
	}
	if len(kept) >= HistoryLength {
		History.Delete(tx, historyID(kept[0]))
	}
	History.Put(tx, historyID(&event), &event)
}

// SubscribeToEvents calls notify with each event that is stored from now on, in order, once its
// transaction has committed. Whatever reports events hangs on this. The limits of Subscribe apply.
func (s *Store) SubscribeToEvents(notify func(fleet.Event)) {
	s.Subscribe(func(commit Commit) {
		if commit.Initial {
			return
		}
		for change := range History.Changes(commit) {
			if change.After != nil {
				notify(*change.After)
			}
		}
	})
}

// ForgetHistory deletes a cluster's history.
func ForgetHistory(tx *Tx, cluster string) {
	for _, event := range History.By(tx, cluster) {
		History.Delete(tx, historyID(event))
	}
}

func historyID(event *fleet.Event) string {
	return fmt.Sprintf("%s/%016x", event.Cluster, event.Sequence)
}
