package execute

import (
	"time"

	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/util/tasks"
)

// startRequests starts the loop that keeps the requests to providers in step with the sets.
func (e *Engine) startRequests() {
	bell := tasks.NewBell()
	e.Observer.OnChange(func(id string) {
		r := e.Store.Snapshot()
		if request := intent.RequestOf(r, store.Machines.Get(r, id)); request != nil && request.Pending() {
			bell.Ring()
		}
	})
	e.Store.Subscribe(func(commit store.Commit) {
		for change := range store.MachineRequests.Changes(commit) {
			e.wake(change.Latest().Cluster)
		}
		for change := range store.Machines.Changes(commit) {
			if request := intent.RequestOf(commit.Snapshot, change.Latest()); request != nil {
				e.wake(request.Cluster)
			}
		}
		for range store.ServiceAccounts.Changes(commit) { // a provider is one
			for _, cluster := range store.Clusters.All(commit.Snapshot) {
				e.wake(cluster.Name)
			}
			break
		}
		bell.Ring()
	})
	e.running.Go(func() {
		var again time.Time
		for bell.Wait(e.ctx, again) {
			began := time.Now()
			err := tasks.Try("the requests to providers", func() (err error) {
				again, err = e.tendRequests()
				return err
			})
			if err != nil && e.ctx.Err() == nil {
				e.Logger.Warn("cannot record the requests to providers", "error", err)
				again = time.Now().Add(time.Second)
			}
			tasks.Sleep(e.ctx, min(4*time.Since(began), time.Second))
		}
	})
}

// tendRequests rehearses first, so that the transaction is rare and reads no observation.
func (e *Engine) tendRequests() (again time.Time, err error) {
	if !intent.UsesProviders(e.Store.Snapshot()) {
		return time.Time{}, nil
	}
	sandbox, usable := e.Store.Sandbox(), map[string]bool{}
	pass, err := intent.TendRequests(sandbox, func(id string) bool {
		usable[id] = e.candidate(sandbox, id, false).Usable
		return usable[id]
	}, time.Now())
	if err == nil && pass.Changed {
		err = e.Store.Update(e.ctx, func(tx *store.Tx) error {
			_, err := intent.TendRequests(tx, func(id string) bool { return usable[id] }, time.Now().UTC())
			return err
		})
	}
	return pass.Again, err
}
