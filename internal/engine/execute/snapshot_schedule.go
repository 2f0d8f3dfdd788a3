package execute

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/util/tasks"
)

const (
	// maxScheduled bounds the scheduled snapshots under way. Each takes tens of MiB of buffers.
	maxScheduled = 4
	listTimeout  = time.Minute
)

// snapshotKeeper is the part of a loop that takes snapshots. It stores nothing: the shelf says when
// the last was taken.
type snapshotKeeper struct {
	bell tasks.Bell
	// turn is held while a snapshot is taken.
	turn chan struct{}
	// listed is the UUID of the cluster whose snapshots state has, or nil if they must be listed.
	listed atomic.Pointer[string]

	mu    sync.Mutex
	state fleet.SnapshotState
}

func (k *snapshotKeeper) relist() {
	k.listed.Store(nil)
	k.bell.Ring()
}

func (l *loop) snapshotState() fleet.SnapshotState {
	l.snapshots.mu.Lock()
	defer l.snapshots.mu.Unlock()
	return l.snapshots.state
}

func (l *loop) editSnapshots(edit func(*fleet.SnapshotState)) {
	l.snapshots.mu.Lock()
	edit(&l.snapshots.state)
	l.snapshots.mu.Unlock()
	l.Wake()
}

// startSnapshots must follow the subscription that starts the loops.
func (e *Engine) startSnapshots() {
	if e.Snapshots == nil {
		return
	}
	slots := make(chan struct{}, maxScheduled)
	e.Store.Subscribe(func(commit store.Commit) {
		for change := range store.Clusters.Changes(commit) {
			if l := e.loops.Get(change.ID); l != nil {
				if l.snapshots.bell.Ring(); change.Before == nil {
					e.running.Go(func() { l.keepSnapshots(slots) })
				}
			}
		}
		for change := range store.Resources(resource.EtcdManualBackups.Type).Changes(commit) {
			if l := e.loops.Get(change.ID); l != nil {
				l.snapshots.bell.Ring()
			}
		}
		for range store.Resources(resource.EtcdBackupS3Configs.Type).Changes(commit) {
			for _, l := range e.loops.All() {
				l.snapshots.relist()
			}
		}
	})
}

func (l *loop) keepSnapshots(slots chan struct{}) {
	var again time.Time
	for l.snapshots.bell.Wait(l.ctx, again) {
		err := l.Try(func() (err error) {
			again, err = l.snapshotIfDue(slots)
			return err
		})
		if err == nil || l.ctx.Err() != nil {
			continue
		}
		pause := 6 * l.Timing.Patience
		if errors.Is(err, errNoHealthyMember) {
			pause = l.Timing.Patience // routine while Roost or the cluster starts
		} else {
			l.Logger.Error("cannot take a snapshot of etcd", "cluster", l.name, "error", err)
		}
		if interval := intent.SnapshotInterval(l.Store.Snapshot(), l.name); interval > 0 {
			pause = min(pause, interval)
		}
		again = time.Now().Add(pause)
	}
}

// snapshotIfDue takes a snapshot if one is due, and returns when to look again.
func (l *loop) snapshotIfDue(slots chan struct{}) (time.Time, error) {
	r, now := l.Store.Snapshot(), time.Now()
	cluster, interval := store.Clusters.Get(r, l.name), intent.SnapshotInterval(r, l.name)
	if cluster == nil || !cluster.Bootstrapped {
		return time.Time{}, nil
	}
	if expected := l.snapshotState().Expected; expected.IsZero() != (interval == 0) {
		l.editSnapshots(func(s *fleet.SnapshotState) {
			if s.Expected = now; interval == 0 {
				s.Expected = time.Time{}
			}
		})
	}
	asked := intent.SnapshotAsked(r, l.name, now)
	if err := l.listSnapshots(cluster); err != nil {
		if interval == 0 && asked.IsZero() {
			return time.Time{}, nil // it wants none, so nothing is amiss
		}
		l.editSnapshots(func(s *fleet.SnapshotState) { s.Tried, s.Error = now, fmt.Sprintf("%.600s", err) })
		return time.Time{}, err
	}
	state, kind := l.snapshotState(), fleet.SnapshotScheduled
	var due []time.Time
	if interval > 0 {
		due = append(due, state.Latest(now).Add(interval))
	}
	if asked.After(state.LatestManual(now)) {
		due = append(due, asked)
		if !asked.After(now) {
			kind = fleet.SnapshotManual
		}
	}
	if len(due) == 0 {
		return time.Time{}, nil
	}
	if first := slices.MinFunc(due, time.Time.Compare); first.After(now) {
		return first, nil
	}
	select {
	case slots <- struct{}{}:
		defer func() { <-slots }()
	case <-l.ctx.Done():
		return time.Time{}, l.ctx.Err()
	}
	_, err := l.takeSnapshot(l.ctx, kind)
	return now, err
}

func (l *loop) listSnapshots(cluster *fleet.Cluster) error {
	if listed := l.snapshots.listed.Swap(&cluster.UUID); listed != nil && *listed == cluster.UUID {
		return nil
	}
	ctx, cancel := context.WithTimeout(l.ctx, listTimeout)
	defer cancel()
	stored, err := l.Snapshots.Of(ctx, cluster.Name, cluster.UUID)
	if err != nil {
		l.snapshots.listed.Store(nil)
		return err
	}
	l.editSnapshots(func(s *fleet.SnapshotState) { s.Stored = stored })
	return nil
}

// mentionSnapshots adds to a report how its snapshots stand.
func (l *loop) mentionSnapshots(report *Report) {
	state, now := l.snapshotState(), report.Input.Now
	interval := intent.SnapshotInterval(l.Store.Snapshot(), l.name)
	if report.Snapshots = state; !state.Late(now, interval) {
		return
	}
	warning := fmt.Sprintf("the snapshot of etcd is late: one is due every %s, and there is none yet", interval)
	if latest := state.Latest(now); !latest.IsZero() {
		warning = fmt.Sprintf("the snapshot of etcd is late: one is due every %s, and the newest is of %s", interval, latest.Format(time.RFC3339))
	}
	if state.Error != "" {
		warning += "; the latest try failed: " + state.Error
	}
	report.Plan.Warnings = append(report.Plan.Warnings, warning)
}
