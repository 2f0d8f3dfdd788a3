// Package lifecycle decides what a host needs next; package hosts does it.
//
// It reads no clock, store or network, so equal inputs give equal steps. It cuts power only where
// the BMC is known to be that of a machine that is idle in maintenance mode, and writes a disk only
// under a consent that has not lapsed. Nothing follows from a record being absent.
package lifecycle

import (
	"fmt"
	"reflect"
	"time"

	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/proto/roost"
)

// MaxAttempts bounds the tries to power a host on or off, and to wipe each disk.
const MaxAttempts = 3

// Timing is the pace of hosts.
type Timing struct {
	// Poll is the pause between readings of a BMC while a change is awaited, and Rest otherwise.
	Poll, Rest time.Duration
	// Idle is how long a host stays on after nothing needs it.
	Idle time.Duration
	// Settle is how long after it was sent a call may still have its effect.
	Settle time.Duration
	// Boot is how long a host may take from power-on to an answer.
	Boot time.Duration
}

// DefaultTiming suits real servers.
var DefaultTiming = Timing{Poll: 2 * time.Second, Rest: time.Minute, Idle: 10 * time.Second, Settle: 2 * time.Minute, Boot: 20 * time.Minute}

// Power is the latest reading of a BMC.
type Power struct {
	On bool
	// At is when the reading began. It is zero before the first.
	At    time.Time
	Error string
}

// Known reports whether On means anything.
func (p Power) Known() bool { return !p.At.IsZero() && p.Error == "" }

// Off reports whether the host is known to be off.
func (p Power) Off() bool { return p.Known() && !p.On }

// Input is everything that a step depends on.
type Input struct {
	Now    time.Time
	Timing Timing
	Spec   *roost.HostSpec
	Host   *fleet.Host
	Power  Power
	// Source is how the host can be made to boot Talos. The default means that it cannot.
	Source roost.BMCCommand_Source
	// Machine is the one that the host is bound to. Its Identity is nil if there is none.
	Machine plan.Machine
	// Lookalikes are the machines with its UUID or one of its network cards, and the one that it names.
	Lookalikes []plan.Machine
	// Taken has the host of each lookalike that is bound to another.
	Taken map[string]string
	// SharedUUID means that another BMC reports the same UUID.
	SharedUUID bool
	// Demand is nil unless a cluster waits for the host. Named means that one lists its machine.
	Demand *Demand
	Named  bool
	// IdleSince is when Idle began to hold.
	IdleSince time.Time
}

// Demand is a cluster's wish for a host.
type Demand struct {
	Cluster string
	Talos   version.Version
}

// Call is one request to a BMC or a machine.
type Call string

// The calls.
const (
	ReadPower     Call = "read the power"
	ReadInventory Call = "read the inventory"
	PowerOn       Call = "power on"
	PowerOff      Call = "power off"
	Eject         Call = "eject the virtual media"
	WipeDisk      Call = "wipe a disk"
	// WipeSystem has Talos wipe its own disk. It goes on running.
	WipeSystem Call = "wipe the system disk"
	// ResetQuarantined gives the engine consent to reset the machine.
	ResetQuarantined Call = "reset the machine"
)

// Destructive reports whether a call must be decided a second time, from readings taken for it.
func (c Call) Destructive() bool {
	return c == PowerOff || c == WipeDisk || c == WipeSystem || c == ResetQuarantined
}

// ChangesBMC reports whether a call switches the power or the virtual media.
func (c Call) ChangesBMC() bool { return c == PowerOn || c == PowerOff || c == Eject }

// Step is the next move for one host: store Host, then make the call.
type Step struct {
	// Host is nil if the record stays as it is.
	Host *fleet.Host
	Call Call
	// Disk is the index in the wipe's disks, and Path that disk's name on this boot.
	Disk int
	Path string
	// Zeroes has a WipeDisk overwrite the whole disk.
	Zeroes bool
	// EarlierResetBoot is the host's ResetBoot before a WipeSystem, which holds again if Talos refuses.
	EarlierResetBoot string
	// Wait has no code if nothing waits.
	Wait fleet.Wait
	// Again is when to decide again if nothing has changed. It is zero for never.
	Again time.Time
}

// decision is one run of Decide.
type decision struct {
	Input
	next  *fleet.Host
	out   Step
	doubt string
	// watching means that the power is about to change.
	watching bool
}

// Decide returns the next step for one host.
func Decide(in Input) Step {
	d := &decision{Input: in, next: in.Host.Clone()}
	if d.identify(); d.next.Machine == in.Host.Machine && d.next.Verified == in.Host.Verified {
		d.learn()
		d.advance()
		d.ejectMedia()
		d.explain()
	}
	d.read()
	if !reflect.DeepEqual(d.next, in.Host) {
		d.out.Host = d.next
	}
	return d.out
}

// ejectMedia empties the virtual drive once no boot needs it.
func (d *decision) ejectMedia() {
	unneeded := !d.Power.On || d.Installed()
	if d.out.Call == "" && d.next.Media && d.next.Start == nil && d.Power.Known() && unneeded {
		d.out.Call = Eject
	}
}

// read asks the BMC when there is nothing else to do.
func (d *decision) read() {
	pause := d.Timing.Rest
	if d.watching || d.Power.Error != "" {
		pause = d.Timing.Poll
	}
	// A link that comes or goes is news of the power.
	linkDisagrees := d.Machine.Identity != nil && d.Machine.Seen.Since.After(d.Power.At) && d.Machine.Seen.Connected != d.Power.On
	switch {
	case d.Spec.Bmc == nil || d.out.Call != "":
	case d.Power.Known() && d.Host.Inventory == nil:
		d.out.Call = ReadInventory
	case d.awaitTime(d.Power.At.Add(pause)) || linkDisagrees:
		d.out.Call = ReadPower
	}
}

func (d *decision) note(format string, args ...any) { d.next.Note(d.Now, fmt.Sprintf(format, args...)) }

// wait keeps the first reason that is given.
func (d *decision) wait(code fleet.WaitCode, message, remedy string) *fleet.Wait {
	if d.out.Wait.Code != "" {
		return new(fleet.Wait) // the first reason stands
	}
	d.out.Wait = fleet.Wait{Code: code, Machine: d.next.Machine, Message: message, Remedy: remedy}
	return &d.out.Wait
}

// awaitTime asks for a decision when a time comes. It returns true once it has.
func (d *decision) awaitTime(at time.Time) bool {
	if at.After(d.Now) {
		d.out.Again = fleet.Sooner(d.out.Again, at)
	}
	return !at.After(d.Now)
}

func (d *decision) park(format string, args ...any) {
	h := d.next
	h.Parked, h.Start = fmt.Sprintf(format, args...), nil
	if h.Wipe != nil && h.Wipe.ListedOn != "" {
		h.Wiped = h.Wipe.Disks
	}
	h.Wipe = nil
	d.note("parked: %s", h.Parked)
}
