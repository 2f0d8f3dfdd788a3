package lifecycle

import (
	"fmt"
	"time"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/proto/roost"
)

// boot returns the machine's latest boot, or "".
func (in Input) boot() string {
	if in.Machine.Identity == nil {
		return ""
	}
	return in.Machine.Identity.Peer.Boot
}

// Up reports whether the host's machine answers, on a boot that is not known to have ended.
func (in Input) Up() bool {
	return in.Machine.Identity != nil && in.Machine.Seen.Reachable && in.boot() != in.Host.EndedBoot
}

func (in Input) foreign() bool {
	return in.Machine.Identity != nil && in.Machine.Seen.Foreign && in.boot() != in.Host.EndedBoot
}

func (in Input) starting() bool { return in.Host.Start != nil }

func (in Input) stopping() bool { return !in.Host.Stopping.IsZero() }

// inPool reports whether the host's machine is in maintenance mode, with nothing left of a cluster.
func (in Input) inPool() bool {
	m := in.Machine
	return in.Up() && m.Seen.InMaintenance() && m.Member == nil && m.Identity.Quarantine == nil
}

// Installed reports whether Talos is on the host's disk, as far as is known.
func (in Input) Installed() bool {
	m := in.Machine
	if m.Identity == nil || in.boot() == in.Host.ResetBoot {
		return false
	}
	joined := m.Member != nil && m.Member.Joined
	return joined || m.Seen.Hardware.Installed()
}

// RunsWithoutDisk reports whether the machine is still on the boot on which it was told to wipe its own disk.
func (in Input) RunsWithoutDisk() bool { return in.Up() && in.boot() == in.Host.ResetBoot }

// CanBoot reports whether Roost has a way to make the host boot Talos.
func (in Input) CanBoot() bool { return in.Source != roost.BMCCommand_SOURCE_DEFAULT }

// Allocatable reports whether a cluster could have the host, once it is on and its machine answers.
func (in Input) Allocatable() bool {
	h, m := in.Host, in.Machine
	switch {
	case in.Spec.Paused || h.Parked != "" || h.Retired || h.Wipe != nil || h.Inventory == nil || !in.Power.Known():
		return false
	case m.Identity == nil:
		if !in.CanBoot() {
			return false
		}
	case m.Member != nil || m.Identity.Quarantine != nil || m.Seen.Hardware == nil || in.foreign():
		return false
	case in.RunsWithoutDisk() && in.Power.On:
		return false
	}
	// One that someone else powered on may be running anything.
	startedForSet, bootsTalos := in.starting() && h.PowerManaged, in.starting() && h.Start.Talos
	understood := !in.Power.On || in.stopping() || startedForSet || bootsTalos || in.Up()
	return understood && Identify(in).Doubt == ""
}

// Idle reports whether the host is on for nobody, and is Roost's to power off.
func (in Input) Idle() bool {
	h := in.Host
	keptOn := in.Spec.KeepOn || in.Spec.Paused
	if keptOn && !h.Retired {
		return false
	}
	needed := in.starting() || h.Wipe != nil || in.Demand != nil || in.Named
	return h.PowerManaged && !needed && in.Power.Known() && in.Power.On && in.inPool()
}

// learn records that a boot has ended. Its link looks alive for a minute more, and a cluster must
// not claim it.
func (d *decision) learn() {
	if m := d.Machine; m.Identity != nil && d.Host.Verified && d.Power.Off() && m.Seen.Reachable && m.Seen.At.Before(d.Power.At) {
		d.next.EndedBoot = d.boot()
	}
}

// Start returns the record of a power-on that begins now.
func (in Input) Start(talos bool, release version.Version) *fleet.HostStart {
	if hardware := in.Machine.Seen.Hardware; release.IsZero() && hardware != nil {
		release = hardware.Talos
	}
	return &fleet.HostStart{At: in.Now, Attempts: 1, Talos: talos && in.CanBoot(), Release: release, After: in.boot()}
}

// NeedsMedia reports whether a power-on, which may be nil, puts an image in the host's virtual drive.
func (in Input) NeedsMedia(start *fleet.HostStart) bool {
	return start != nil && start.Talos && in.Source == roost.BMCCommand_SOURCE_VIRTUAL_MEDIA
}

func (d *decision) startIfWanted() {
	if d.Demand != nil && d.Allocatable() {
		d.next.PowerManaged = true
		d.start(!d.Installed(), d.Demand.Talos, "for cluster "+d.Demand.Cluster)
	}
}

func (d *decision) start(talos bool, release version.Version, why string) {
	d.next.Start, d.next.Stops = d.Start(talos, release), 0
	d.note("powering on %s", why)
	d.powerOn()
}

func (d *decision) powerOn() {
	d.next.Media = d.next.Media || d.NeedsMedia(d.next.Start)
	d.out.Call = PowerOn
}

func (d *decision) continueStart() {
	h, start := d.next, d.next.Start
	d.watching = !d.Power.On
	stillOff := d.Power.Off() && d.Power.At.After(start.At.Add(d.Timing.Settle/4))
	answers := d.Up() || d.foreign()
	switch {
	case answers && d.boot() != start.After:
		h.Start = nil
		d.note("its machine answers")
	case h.Wipe != nil && d.awaitTime(h.Wipe.Expires):
		d.expireWipe()
	case d.doubt != "":
		h.Start = nil
	case stillOff && start.Attempts < MaxAttempts:
		start.At, start.Attempts = d.Now, start.Attempts+1
		d.powerOn()
	case stillOff:
		d.giveUpStart(fmt.Sprintf("it was still off after %d tries to power it on", start.Attempts))
	// It may have booted something else from its disk, so its power is left alone.
	case d.Power.Known() && d.awaitTime(start.At.Add(d.Timing.Boot)):
		d.giveUpStart(fmt.Sprintf("no machine answered within %s of its power-on", d.Timing.Boot))
	case d.Power.Error == "":
		d.wait(fleet.WaitHostStarting, "it is being powered on, and its machine has not answered yet", "")
	}
}

func (d *decision) giveUpStart(cause string) {
	h := d.next
	if startedByRoost := h.PowerManaged || h.Wipe != nil; startedByRoost && d.Machine.Member == nil {
		d.park("%s", cause)
	} else {
		h.Start = nil
		d.note("%s", cause)
	}
}

func (d *decision) stopIfIdle() {
	switch h := d.next; {
	case !d.Idle():
	case !h.Verified:
		d.waitForIdentity()
	case d.IdleSince.IsZero() || !d.awaitTime(d.IdleSince.Add(d.Timing.Idle)):
	case h.Stops >= MaxAttempts:
		h.PowerManaged, h.Stops = false, 0
		d.note("left on: it was still on after %d tries to power it off", MaxAttempts)
	default:
		d.stop("as no cluster needs it")
	}
}

func (d *decision) stop(why string) {
	d.next.Stopping, d.next.Stops, d.out.Call = d.Now, d.next.Stops+1, PowerOff
	d.note("powering off, %s", why)
}

// continueStop holds the machine until the host is off, or the call can no longer arrive.
func (d *decision) continueStop() {
	h := d.next
	d.watching = true
	switch {
	case d.Power.Off() && d.Power.At.After(h.Stopping):
		h.Stopping, h.Stops, h.PowerManaged = time.Time{}, 0, false
		if h.Verified {
			h.EndedBoot = d.boot()
		}
		d.note("off")
	case d.awaitTime(h.Stopping.Add(d.Timing.Settle)):
		h.Stopping = time.Time{}
	}
}
