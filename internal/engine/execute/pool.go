package execute

import (
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/roostmetal/roost/internal/decide/allocate"
	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/engine/inventory"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/util/tasks"
)

// retryAllocation is the pause before claims that could not be made are worked out again, unless
// something changes sooner.
const retryAllocation = time.Second

// startAllocator starts the fleet's one allocator.
func (e *Engine) startAllocator() {
	wiping := map[string]time.Time{}
	e.allocator.Start(func() (time.Time, error) {
		began, r := time.Now(), e.Store.Snapshot()
		result, again := e.Allocation(r, began)
		again = fleet.Sooner(again, e.wipeQuarantined(r, wiping))
		cost := time.Since(began)
		if !e.commitByCluster(r, result) {
			again = time.Now().Add(retryAllocation)
		}
		// While thousands of machines join, this keeps the allocator to a fifth of a core.
		e.allocator.Rest(4 * cost)
		return again, nil
	})
}

// Allocation returns what the allocator would do, and when a cluster that is still being edited
// will be ready for it. The machines that are asleep count as if they were in the pool. It changes nothing.
func (e *Engine) Allocation(r store.Reader, now time.Time, asleep ...allocate.Machine) (result allocate.Result, again time.Time) {
	var sets []allocate.Set
	for _, cluster := range store.Clusters.All(r) {
		if now.Before(cluster.QuietUntil) {
			again = fleet.Sooner(again, cluster.QuietUntil)
			continue
		}
		// A cluster that cannot be loaded gets nothing, and keeps what it has.
		_ = tasks.Contain("cluster "+cluster.Name, func() { sets = append(sets, e.setsOf(r, cluster.Name)...) })
	}
	pool := asleep
	if slices.ContainsFunc(sets, allocate.Set.Wants) {
		pool = append(pool, e.pool(r)...)
	}
	return allocate.Allocate(sets, pool), again
}

// pool returns the machines that no cluster names.
func (e *Engine) pool(r store.Reader) (pool []allocate.Machine) {
	for _, identity := range store.Machines.All(r) {
		_ = tasks.Contain("machine "+identity.ID, func() {
			if intent.ClusterNaming(r, identity.ID) == "" {
				pool = append(pool, e.candidate(r, identity.ID, true))
			}
		})
	}
	return pool
}

func (e *Engine) setsOf(r store.Reader, cluster string) (sets []allocate.Set) {
	for _, demand := range intent.Demands(r, cluster) {
		set := allocate.Set{Set: demand.Set}
		for _, node := range demand.Nodes {
			machine := e.candidate(r, node.Machine, set.SpreadBy != "")
			machine.Locked = node.Locked
			set.Nodes = append(set.Nodes, machine)
		}
		sets = append(sets, set)
	}
	return sets
}

func (e *Engine) candidate(r store.Reader, id string, labelled bool) allocate.Machine {
	m := e.Machine(r, id)
	c := allocate.Machine{ID: id, Claimed: m.Member != nil, Health: m.Health(), Offline: !m.Seen.Reachable}
	if c.Claimed {
		c.Since, c.Leader = m.Member.Since, m.Seen.Etcd != nil && m.Seen.Etcd.Leader
	} else if c.Usable = plan.Unclaimed(m).Code == fleet.WaitWorking; c.Usable {
		c.Preferred, c.Obstacle = plan.Installable(m.Seen.Hardware), DiskObstacle(r, m)
	}
	if inPlay := c.Claimed || c.Usable; labelled && inPlay {
		c.Labels = inventory.Labels(r, m.Identity, m.Seen)
	}
	return c
}

// commitByCluster gives each cluster a transaction of its own, so that a failure costs no other.
// The store commits them together. It reports whether all of the result was stored.
func (e *Engine) commitByCluster(before store.Reader, result allocate.Result) bool {
	var commits tasks.Group
	var incomplete atomic.Bool
	for cluster, part := range result.ByCluster() {
		commits.Go(func() {
			whole := false
			err := e.Store.Update(e.ctx, func(tx *store.Tx) error {
				whole = commitAllocation(tx, before, part, time.Now())
				return nil
			})
			if err != nil && e.ctx.Err() == nil {
				e.Logger.Warn("cannot record an allocation", "cluster", cluster, "error", err)
			}
			if err != nil || !whole {
				incomplete.Store(true)
			}
		})
	}
	commits.Wait()
	return !incomplete.Load()
}

// commitAllocation is the compare-and-swap. It leaves out each assignment whose cluster or machine
// has changed since it was worked out from before, and reports whether there was none.
func commitAllocation(tx *store.Tx, before store.Reader, result allocate.Result, now time.Time) (whole bool) {
	whole = true
	unchanged := func(a allocate.Assignment) bool {
		cluster, was := store.Clusters.Get(tx, a.Set.Cluster), store.Clusters.Get(before, a.Set.Cluster)
		return cluster != nil && cluster.UUID == was.UUID && cluster.Generation == was.Generation &&
			intent.ClusterNaming(tx, a.Machine) == intent.ClusterNaming(before, a.Machine)
	}
	claim := func(a allocate.Assignment) bool {
		if !unchanged(a) || !claimable(tx, a.Machine) {
			whole = false
			return false
		}
		store.Members.Put(tx, a.Machine, &fleet.Member{
			Machine: a.Machine, Cluster: a.Set.Cluster, Set: a.Set.ID, ControlPlane: a.Set.ControlPlane, Since: now,
		})
		store.Record(tx, fleet.Event{Type: fleet.EventMachineClaimed, Cluster: a.Set.Cluster, Machine: a.Machine, Text: fmt.Sprintf("claimed for set %s", a.Set.ID), At: now})
		return true
	}
	for _, a := range result.Claim {
		claim(a)
	}
	for _, a := range result.Fill {
		if claim(a) {
			intent.AddNode(tx, a.Set, a.Machine, now)
		}
	}
	// What a set drops depends on all of its nodes, so one change voids the whole choice.
	if slices.ContainsFunc(result.Drop, func(a allocate.Assignment) bool { return !unchanged(a) }) {
		return false
	}
	shrunk := map[string]bool{}
	for _, a := range result.Drop {
		intent.DropNode(tx, a.Machine, now)
		shrunk[a.Set.Cluster] = true
	}
	for cluster := range shrunk {
		intent.Sweep(tx, cluster, now)
	}
	return whole
}

func claimable(r store.Reader, id string) bool {
	identity := store.Machines.Get(r, id)
	trusted := identity != nil && identity.Proven && !identity.AwaitingApproval
	return trusted && store.Members.Get(r, id) == nil && !intent.Held(r, id)
}

// DiskObstacle returns what keeps a set from taking a free machine for the sake of its disks. It is
// nil if nothing could.
func DiskObstacle(r store.Reader, m plan.Machine) func(*fleet.Set) *fleet.Wait {
	if !m.HasDiskInUse() {
		return nil
	}
	return func(set *fleet.Set) *fleet.Wait { return plan.DiskInUse(m, intent.DiskRuleOf(r, set.ID)) }
}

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
