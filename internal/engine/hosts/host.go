package hosts

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/roostmetal/roost/internal/decide/lifecycle"
	"github.com/roostmetal/roost/internal/engine/reconcile"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/util/tasks"
	"github.com/roostmetal/roost/proto/roost"
)

// host is the loop of one host. It is a reconcile.Subject.
type host struct {
	*Controller
	*reconcile.Loop
	name    string
	showing sync.Mutex
	// turn is held to change the BMC. A change takes several calls, and the loop's must not land
	// among those of a person's request: it would eject the ISO of a host that is being cycled.
	turn *semaphore.Weighted
	// writing means that a call to wipe a disk is about to be made, or has not returned.
	writing atomic.Bool

	// state guards what is known only in memory.
	state  sync.Mutex
	power  lifecycle.Power
	wanted *lifecycle.Demand
	wait   fleet.Wait
	// redeclared is when the resource last changed. Earlier readings may be of another BMC.
	redeclared time.Time
	idleSince  time.Time
	// watchUntil ends the close watch on a host that was asked to shut down.
	watchUntil time.Time
}

func (c *Controller) startHost(name string) *host {
	h := &host{Controller: c, Loop: c.running.NewLoop("host " + name), name: name, turn: semaphore.NewWeighted(1)}
	reconcile.Run(h.Loop, h)
	return h
}

func (h *host) locked(change func()) {
	h.state.Lock()
	defer h.state.Unlock()
	change()
}

func (h *host) forgetPower() {
	h.locked(func() { h.power, h.redeclared = lifecycle.Power{}, time.Now() })
	h.Wake()
}

// decision is a host's next step, with what it was decided from.
type decision struct {
	in   input
	step lifecycle.Step
}

// Decide also keeps track of how long the host has been idle.
func (h *host) Decide() *decision {
	in, ok := h.gather(h.Store.Snapshot())
	if !ok {
		return nil
	}
	if !in.Idle() {
		in.IdleSince = time.Time{}
	} else if in.IdleSince.IsZero() {
		in.IdleSince = in.Now
	}
	h.locked(func() { h.idleSince = in.IdleSince })
	return &decision{in, lifecycle.Decide(in.Input)}
}

// Verify reads the BMC and the machine for a destructive call, and names that call.
func (h *host) Verify(d *decision) map[string]bool {
	ctx, call := h.Context(), d.step.Call
	if !call.Destructive() {
		return nil
	}
	if call == lifecycle.WipeSystem {
		if err := h.checkBoot(ctx, d.in); err != nil {
			h.show(fleet.Wait{
				Code: fleet.WaitBMC, Machine: d.in.Host.Machine, Remedy: lifecycle.KeepsTrying,
				Message: "its system disk is not wiped, since it could not be booted again: " + err.Error(),
			})
			tasks.Sleep(ctx, h.Timing.Poll) // the check's own reading has woken the loop
			return nil
		}
	}
	_, _ = h.readPower(ctx, d.in) // a failure is a reading too
	_ = h.Inventory.Refresh(ctx, d.in.Host.Machine)
	return map[string]bool{string(call): true}
}

// Act takes the host one call further.
func (h *host) Act(d *decision, verified map[string]bool) (again time.Time, err error) {
	in, step := d.in, d.step
	if step.Call.Destructive() && !verified[string(step.Call)] {
		return time.Now(), nil
	}
	if step.Call == lifecycle.PowerOn {
		// An image that cannot be had is no fault of the host's, and uses up none of its tries.
		if _, err := h.bootFiles(h.Context(), in, step.Host.Start); err != nil {
			h.show(fleet.Wait{Code: fleet.WaitFactory, Message: "it cannot be booted: " + err.Error(), Remedy: lifecycle.KeepsTrying})
			return time.Now().Add(h.Timing.Poll), nil
		}
	}
	if step.Call.ChangesBMC() {
		if !h.turn.TryAcquire(1) {
			return time.Time{}, nil // the request wakes the loop when it is done
		}
		defer h.turn.Release(1)
	}
	h.writing.Store(step.Call == lifecycle.WipeDisk || step.Call == lifecycle.WipeSystem)
	defer h.writing.Store(false)
	if step.Host != nil || step.Call.Destructive() || step.Call.ChangesBMC() {
		if err := h.journal(in, step); err != nil {
			return time.Time{}, err
		}
	}
	in.Host = cmp.Or(step.Host, in.Host)
	h.show(step.Wait)
	if step.Call != "" {
		h.call(in, step)
		h.Wake()
	}
	return step.Again, nil
}

func (h *host) journal(in input, step lifecycle.Step) error {
	premises := []reconcile.Premise{in.sameResource, in.sameRecord}
	if step.Call != "" {
		premises = append(premises, in.sameClaim)
	}
	next := cmp.Or(step.Host, in.Host)
	err := h.Journal(premises, func(tx *store.Tx) error {
		if _, other := intent.HostOf(tx, next.Machine); next.Machine != in.Host.Machine && other != nil {
			return reconcile.ErrStale
		}
		if step.Host != nil {
			store.Hosts.Put(tx, h.name, step.Host)
		}
		return nil
	})
	for _, event := range next.History {
		if err == nil && !slices.Contains(in.Host.History, event) {
			h.Logger.Info(event.Text, "host", h.name)
		}
	}
	return err
}

// ShowFault also lets another host take this one's place.
func (h *host) ShowFault() {
	h.demand.Wake()
	wait := reconcile.FaultWait("host")
	if tasks.Contain("host "+h.name, func() { h.show(wait) }) != nil {
		// Its own status is what cannot be made.
		h.publish(&Status{Spec: &roost.HostStatusSpec{Phase: string(fleet.HostUnknown), Power: "unknown"}, Wait: wait})
	}
}

// edit stores what change does to a copy of the host's record.
func (h *host) edit(ctx context.Context, change func(tx *store.Tx, in input, next *fleet.Host) error) error {
	return h.Store.Update(ctx, func(tx *store.Tx) error { return h.editIn(tx, change) })
}

func (h *host) editIn(tx *store.Tx, change func(tx *store.Tx, in input, next *fleet.Host) error) error {
	in, ok := h.gather(tx)
	if !ok {
		return noHost(h.name)
	}
	next := in.Host.Clone()
	if err := change(tx, in, next); err != nil {
		return err
	}
	store.Hosts.Put(tx, h.name, next)
	return nil
}

// show dates the host's wait, and publishes its status.
func (h *host) show(wait fleet.Wait) {
	h.locked(func() {
		waits := []fleet.Wait{wait}
		fleet.DateWaits(waits, []fleet.Wait{h.wait}, time.Now())
		h.wait = waits[0]
	})
	h.showLatest()
}

// showLatest reads the state in its turn, so that an older status never follows a newer one.
func (h *host) showLatest() {
	h.showing.Lock()
	defer h.showing.Unlock()
	var wait fleet.Wait
	h.locked(func() { wait = h.wait })
	if in, ok := h.gather(h.Store.Snapshot()); ok {
		h.publish(statusOf(in, wait))
	}
}

// publish drops the status of a host that is gone.
func (h *host) publish(status *Status) {
	h.publishing.RLock()
	defer h.publishing.RUnlock()
	if h.hosts.Get(h.name) == h {
		h.Publish(h.name, status)
	}
}
