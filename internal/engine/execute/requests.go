package execute

import (
	"time"

	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
)

// startRequests starts the loop that keeps the requests to providers in step with the sets.
func (e *Engine) startRequests() {
	requests := e.running.NewLoop("the requests to providers")
	e.Observer.OnChange(func(id string) {
		r := e.Store.Snapshot()
		if request := intent.RequestOf(r, store.Machines.Get(r, id)); request != nil && request.Pending() {
			requests.Wake()
		}
	})
	e.Store.Subscribe(func(commit store.Commit) {
		for change := range store.MachineRequests.Changes(commit) {
			e.loops.Wake(change.Latest().Cluster)
		}
		for change := range store.Machines.Changes(commit) {
			if request := intent.RequestOf(commit.Snapshot, change.Latest()); request != nil {
				e.loops.Wake(request.Cluster)
			}
		}
		for range store.ServiceAccounts.Changes(commit) { // a provider is one
			e.loops.WakeAll()
			break
		}
		requests.Wake()
	})
	requests.Start(func() (time.Time, error) {
		began := time.Now()
		defer func() { requests.Rest(4 * time.Since(began)) }()
		return e.reconcileRequests()
	})
}

// reconcileRequests rehearses first, so that the transaction is rare and reads no observation.
func (e *Engine) reconcileRequests() (again time.Time, err error) {
	if !intent.UsesProviders(e.Store.Snapshot()) {
		return time.Time{}, nil
	}
	sandbox, usable := e.Store.Sandbox(), map[string]bool{}
	pass, err := intent.ReconcileRequests(sandbox, func(id string) bool {
		usable[id] = e.candidate(sandbox, id, false).Usable
		return usable[id]
	}, time.Now())
	if err == nil && pass.Changed {
		err = e.Store.Update(e.ctx, func(tx *store.Tx) error {
			_, err := intent.ReconcileRequests(tx, func(id string) bool { return usable[id] }, time.Now().UTC())
			return err
		})
	}
	return pass.Again, err
}
