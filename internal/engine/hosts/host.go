package hosts

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/roostmetal/roost/internal/decide/lifecycle"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/util/tasks"
)

var errStale = errors.New("the decision is out of date")

// host is the loop of one host.
type host struct {
	*Controller
	name    string
	ctx     context.Context
	cancel  context.CancelFunc
	bell    tasks.Bell
	showing sync.Mutex
	// turn is held to change the BMC. A change takes several calls, and the loop's must not land
	// among those of a person's request: it would eject the ISO of a host that is being cycled.
	turn *semaphore.Weighted

	// state guards what is known only in memory.
	state  sync.Mutex
	power  lifecycle.Power
	demand *lifecycle.Demand
	wait   fleet.Wait
	// redeclared is when the resource last changed. Earlier readings may be of another BMC.
	redeclared time.Time
	idleSince  time.Time
	// watchUntil ends the close watch on a host that was asked to shut down.
	watchUntil time.Time
	// writing means that a call to wipe a disk is about to be made, or has not returned.
	writing bool
	// faulted means that its latest step panicked.
	faulted bool
}

func (c *Controller) startHost(name string) *host {
	h := &host{Controller: c, name: name, bell: tasks.NewBell(), turn: semaphore.NewWeighted(1)}
	h.ctx, h.cancel = context.WithCancel(c.ctx)
	c.running.Go(func() {
		for again := (time.Time{}); h.bell.Wait(h.ctx, again); {
			again = h.stepOrShowFault()
		}
	})
	return h
}

func (h *host) locked(change func()) {
	h.state.Lock()
	defer h.state.Unlock()
	change()
}

func (h *host) forgetPower() {
	h.locked(func() { h.power, h.redeclared = lifecycle.Power{}, time.Now() })
	h.bell.Ring()
}

func (h *host) decide() (input, lifecycle.Step, bool) {
	in, ok := h.gather(h.Store.Snapshot())
	if !ok {
		return in, lifecycle.Step{}, false
	}
	if !in.Idle() {
		in.IdleSince = time.Time{}
	} else if in.IdleSince.IsZero() {
		in.IdleSince = in.Now
	}
	h.locked(func() { h.idleSince = in.IdleSince })
	return in, lifecycle.Decide(in.Input), true
}

// step takes the host one call further, and returns when to look again.
func (h *host) step() time.Time {
	in, step, ok := h.decide()
	bootChecked := ok && step.Call == lifecycle.WipeSystem
	if bootChecked {
		if err := h.checkBoot(h.ctx, in); err != nil {
			h.show(fleet.Wait{
				Code: fleet.WaitBMC, Machine: in.Host.Machine, Remedy: "correct that; Roost keeps trying",
				Message: "its system disk is not wiped, since it could not be booted again: " + err.Error(),
			})
			tasks.Sleep(h.ctx, h.Timing.Poll) // the check's own reading has rung the bell
			return time.Now()
		}
	}
	if ok && step.Call.Destructive() {
		_, _ = h.readPower(h.ctx, in) // a failure is a reading too
		_ = h.Inventory.Refresh(h.ctx, in.Host.Machine)
		in, step, ok = h.decide()
	}
	if !ok {
		return time.Time{}
	}
	if step.Call == lifecycle.WipeSystem && !bootChecked {
		return time.Now()
	}
	if step.Call == lifecycle.PowerOn {
		// An image that cannot be had is no fault of the host's, and uses up none of its tries.
		if _, err := h.bootFiles(h.ctx, in, step.Host.Start); err != nil {
			h.show(fleet.Wait{Code: fleet.WaitFactory, Message: "it cannot be booted: " + err.Error(), Remedy: "correct that; Roost keeps trying"})
			return time.Now().Add(h.Timing.Poll)
		}
	}
	if step.Call.ChangesBMC() {
		if !h.turn.TryAcquire(1) {
			return time.Time{} // the request rings when it is done
		}
		defer h.turn.Release(1)
	}
	h.locked(func() { h.writing = step.Call == lifecycle.WipeDisk || step.Call == lifecycle.WipeSystem })
	defer h.locked(func() { h.writing = false })
	if step.Host != nil || step.Call.Destructive() || step.Call.ChangesBMC() {
		if err := h.journal(in, step); err != nil {
			if !errors.Is(err, errStale) && h.ctx.Err() == nil {
				h.Logger.Warn("cannot record a host's next step", "host", h.name, "error", err)
			}
			return time.Now().Add(h.Timing.Poll)
		}
	}
	if step.Host != nil {
		in.Host = step.Host
	}
	h.show(step.Wait)
	if step.Call != "" {
		h.call(in, step)
		h.bell.Ring()
	}
	return step.Again
}

func (h *host) journal(in input, step lifecycle.Step) error {
	err := h.Store.Update(h.ctx, func(tx *store.Tx) error {
		if !in.current(tx, step) {
			return errStale
		}
		if step.Host != nil {
			store.Hosts.Put(tx, h.name, step.Host)
		}
		return nil
	})
	if err == nil && step.Host != nil {
		for _, event := range step.Host.History {
			if !slices.Contains(in.Host.History, event) {
				h.Logger.Info(event.Text, "host", h.name)
			}
		}
	}
	return err
}

// edit stores what change does to a copy of the host's record.
func (h *host) edit(ctx context.Context, change func(tx *store.Tx, in input, next *fleet.Host) error) error {
	return h.Store.Update(ctx, func(tx *store.Tx) error {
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
	})
}

// show dates the host's wait, and publishes its status.
func (h *host) show(wait fleet.Wait) {
	h.locked(func() {
		if wait.Since = h.wait.Since; wait.Code != h.wait.Code {
			wait.Since = time.Now()
		}
		h.wait = wait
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
	h.mu.RLock()
	defer h.mu.RUnlock()
	if h.hosts[h.name] == h {
		h.Publish(h.name, status)
	}
}
