package store

import (
	"context"
	"sync"

	"github.com/roostmetal/roost/internal/util/tasks"
)

// Subscribe calls notify at once with every row as if it had just been created, and then after
// each commit. Writes wait for notify, so it must be quick and must not call Update. After a panic
// it hears that commit's changes again, so hearing one twice must do no harm.
func (s *Store) Subscribe(notify func(Commit)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	everything := Commit{Snapshot: s.Snapshot(), Initial: true}
	everything.Snapshot.rows.Ascend(func(found row) bool {
		if t, ok := tableNamed(found.table); ok && found.index == "" {
			everything.changes = append(everything.changes, change{table: t, id: found.id, after: found.value})
		}
		return true
	})
	deliver(notify, everything)
	s.subscribers = append(s.subscribers, notify)
}

// deliver lets a subscriber that panics lose only the change that it cannot take. It tells the
// changes again in halves, until that one is alone.
func deliver(notify func(Commit), commit Commit) {
	if tasks.Contain("a subscriber to the store", func() { notify(commit) }) == nil || len(commit.changes) < 2 {
		return
	}
	first, second, middle := commit, commit, len(commit.changes)/2
	first.changes, second.changes = commit.changes[:middle], commit.changes[middle:]
	deliver(notify, first)
	deliver(notify, second)
}

// Track lets a caller learn its own writes, which a subscriber hears mixed with everyone else's.
// written returns what the transactions that ran under the returned context have committed so far.
func (s *Store) Track(ctx context.Context) (_ context.Context, written func() Commit) {
	own := &tracker{}
	return context.WithValue(ctx, trackerKey{}, own), func() Commit {
		own.mu.Lock()
		defer own.mu.Unlock()
		return Commit{Snapshot: s.Snapshot(), changes: own.changes}
	}
}

type trackerKey struct{}

type tracker struct {
	mu      sync.Mutex
	changes []change
}

func (t *tracker) add(changes []change) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.changes = append(t.changes, changes...)
}
