package hosts

import (
	"context"
	"fmt"
	"time"

	"github.com/roostmetal/roost/internal/decide/lifecycle"
	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/driver/talos"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/util/tasks"
	"github.com/roostmetal/roost/proto/roost"
)

// shutdownStart is how long a machine is given to show that it is shutting down.
const shutdownStart = 15 * time.Second

// Power reads or changes a host's power, and returns what its BMC reports afterwards.
func (c *Controller) Power(ctx context.Context, name string, action roost.PowerAction, force bool, by string) (on bool, err error) {
	h, in, err := c.find(name)
	if err != nil {
		return false, err
	}
	defer h.showLatest()
	if on, err = h.readPower(ctx, in); err != nil || action == roost.PowerAction_POWER_STATUS {
		return on, err
	}
	if !force {
		await(ctx, commandTime, h.identified)
	}
	waiting, cancel := context.WithTimeout(ctx, commandTime)
	defer cancel()
	if h.turn.Acquire(waiting, 1) != nil {
		return false, refusef("the BMC of host %s is still busy with an earlier change, so nothing was done; see `roost explain host %[1]s`, and try again", h.name)
	}
	defer h.Wake()
	defer h.turn.Release(1)
	return h.switchPower(ctx, action, force, by)
}

// switchPower looks at the host anew, as whoever had the turn before may have changed it.
func (h *host) switchPower(ctx context.Context, action roost.PowerAction, force bool, by string) (on bool, err error) {
	in, ok := h.gather(h.Store.Snapshot())
	if !ok {
		return false, noHost(h.name)
	}
	if on, err = h.readPower(ctx, in); err != nil {
		return false, err
	}
	cycle := action == roost.PowerAction_POWER_CYCLE
	cut, restore := cycle || action == roost.PowerAction_POWER_OFF, cycle || action == roost.PowerAction_POWER_ON
	if on && cut {
		on, err = false, h.cutPower(ctx, force, by)
	}
	if err == nil && !on && restore {
		return true, h.restorePower(ctx, in, by)
	}
	return on, err
}

// await returns when done holds, or after the limit. It reports whether done held.
func await(ctx context.Context, limit time.Duration, done func() bool) bool {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for !done() {
		if !tasks.Sleep(ctx, 20*time.Millisecond) {
			return false
		}
	}
	return true
}

// identified reports whether the loop has found out which machine a newly declared host is, or cannot.
func (h *host) identified() bool {
	in, ok := h.gather(h.Store.Snapshot())
	if !ok || in.Power.Error != "" {
		return true
	}
	match := lifecycle.Identify(in.Input).Machine
	bound := match == "" || match == in.Host.Machine
	return in.Host.Inventory != nil && bound
}

func (h *host) cutPower(ctx context.Context, force bool, by string) error {
	var planned input
	err := h.edit(ctx, func(_ *store.Tx, in input, next *fleet.Host) error {
		for _, m := range append(in.Lookalikes, in.Machine) {
			if m.Member != nil && !force {
				return refusef("host %s runs machine %s of cluster %s; use `roost machine shutdown %[2]s`, or add --force to cut its power anyway", h.name, m.ID, m.Member.Cluster)
			}
		}
		if in.Host.Inventory == nil && !force {
			return refusef("the BMC of host %s has not said which machine it is, so that may be in a cluster; try again, or add --force to cut its power anyway", h.name)
		}
		if h.writing.Load() && !force {
			return refusef("a disk of host %s is being wiped; wait, or add --force to cut its power anyway", h.name)
		}
		planned, next.Start, next.Stopping = in, nil, in.Now
		next.Note(in.Now, fmt.Sprintf("powering off, as %q asked", by))
		return nil
	})
	if err != nil {
		return err
	}
	return h.powerOff(ctx, planned)
}

// restorePower leaves the host on afterwards: Roost powers off only what it powered on for a cluster.
func (h *host) restorePower(ctx context.Context, planned input, by string) error {
	blank := !planned.Installed() && !planned.Machine.Touched()
	start := planned.Start(blank && !planned.Spec.Paused && !planned.Host.Retired, version.Version{})
	_, noImage := h.bootFiles(ctx, planned, start)
	err := h.edit(ctx, func(_ *store.Tx, in input, next *fleet.Host) error {
		if noImage != nil {
			start.Talos = false
			next.Note(in.Now, "it is left to its own boot order, as Talos cannot be had for it: "+noImage.Error())
		}
		if next.Verified && in.Machine.Identity != nil {
			next.EndedBoot = in.Machine.Identity.Peer.Boot
		}
		next.Start, next.Stopping, next.PowerManaged = in.Start(start.Talos, start.Release), time.Time{}, false
		if !next.Start.Talos && in.Machine.Identity == nil {
			next.Start = nil // no answer is due
		}
		next.Media = next.Media || in.NeedsMedia(next.Start)
		next.Note(in.Now, fmt.Sprintf("powering on, as %q asked", by))
		planned, planned.Host = in, next
		return nil
	})
	if err != nil {
		return err
	}
	return h.powerOn(ctx, planned)
}

// verifiedHost returns the host whose BMC is known to be a machine's.
func (c *Controller) verifiedHost(machine string) (string, error) {
	switch _, record := intent.HostOf(c.Store.Snapshot(), machine); {
	case record == nil:
		return "", refusef("Roost knows no BMC of machine %s; give it one with `roost metal import`", machine)
	case !record.Verified:
		return "", refusef("no BMC is known to be that of machine %s; see `roost explain host %s`", machine, record.Name)
	default:
		return record.Name, nil
	}
}

// PowerOnMachine powers on a machine's host.
func (c *Controller) PowerOnMachine(ctx context.Context, id, by string) error {
	name, err := c.verifiedHost(id)
	if err == nil {
		_, err = c.Power(ctx, name, roost.PowerAction_POWER_ON, false, by)
	}
	return err
}

// ShutDown stops a machine in good order. It reports whether the machine is off already.
func (c *Controller) ShutDown(ctx context.Context, id string, force bool, by string) (off bool, err error) {
	c.stopping.Lock()
	defer c.stopping.Unlock()
	name, noBMC := c.verifiedHost(id)
	if noBMC == nil {
		if on, err := c.Power(ctx, name, roost.PowerAction_POWER_STATUS, false, by); err == nil && !on {
			return true, nil
		} else if err != nil {
			noBMC = err
		}
	}
	if err := c.Inventory.Refresh(ctx, id); err != nil {
		return false, err
	}
	m, node := c.Engine.Machine(c.Store.Snapshot(), id), c.Inventory.Node(id)
	switch {
	case node == nil || !m.Seen.Reachable:
		return false, refusef("machine %s does not answer, so it cannot be shut down; `roost metal power off` cuts a host's power", id)
	case node.Maintenance() && noBMC != nil:
		return false, refusef("Talos cannot shut down from maintenance mode, and %v", noBMC)
	case node.Maintenance():
		_, err = c.Power(ctx, name, roost.PowerAction_POWER_OFF, force, by)
		return true, err
	case noBMC != nil && !force:
		return false, refusef("nothing could power it on again: %v, or add --force", noBMC)
	case m.Member != nil && !force:
		if err := c.checkStop(ctx, m); err != nil {
			return false, refusef("machine %s stays on: %v; add --force to shut it down anyway", id, err)
		}
	}
	return false, c.shutDown(ctx, m, node, c.hosts.Get(name), by)
}

func (c *Controller) checkStop(ctx context.Context, m plan.Machine) error {
	if m.Member.Operation != nil {
		return fmt.Errorf("it is in the middle of a change (%s)", m.Member.Operation.Action)
	}
	if !m.Member.ControlPlane {
		return nil
	}
	report := c.Engine.FreshReport(m.Member.Cluster)
	if report == nil || ctx.Err() != nil {
		return ctx.Err()
	}
	return plan.CheckStop(report.Input, m.ID)
}

// shutDown returns once the machine no longer looks healthy, so that no other is stopped on its account.
func (c *Controller) shutDown(ctx context.Context, m plan.Machine, node talos.Node, h *host, by string) error {
	if m.Member != nil {
		if err := c.Engine.Note(ctx, fleet.Event{Type: fleet.EventShutdownRequested, Cluster: m.Member.Cluster, Machine: m.ID, Text: fmt.Sprintf("shutting down, as %q asked", by)}); err != nil {
			return err
		}
	}
	if err := talos.Shutdown(ctx, node); err != nil {
		return refusef("machine %s: %v", m.ID, err)
	}
	if h != nil {
		h.locked(func() { h.watchUntil = time.Now().Add(c.Timing.Settle) })
		h.Wake()
	}
	await(c.running.Context, shutdownStart, func() bool {
		seen := c.Inventory.Get(m.ID)
		return !seen.Reachable || seen.Status.Stage != m.Seen.Status.Stage
	})
	return nil
}
