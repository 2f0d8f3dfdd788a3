package lifecycle

import (
	"slices"

	"github.com/roostmetal/roost/internal/model/fleet"
)

// phase is one row of the table.
type phase struct {
	name  fleet.HostPhase
	holds func(Input) bool
	// advance is what Roost does with a host in this phase. It is nil for nothing.
	advance func(*decision)
}

// phases has a host's whole life. A host is in the first phase that holds.
var phases = []phase{
	{fleet.HostWiping, func(in Input) bool { return in.Host.Wipe != nil }, (*decision).continueWipe},
	{fleet.HostInUse, func(in Input) bool { return in.Machine.Member != nil }, nil},
	{fleet.HostParked, func(in Input) bool { return in.Host.Parked != "" }, (*decision).stopIfIdle},
	{fleet.HostDecommissioned, func(in Input) bool { return in.Host.Retired }, (*decision).stopIfIdle},
	{fleet.HostPaused, func(in Input) bool { return in.Spec.Paused }, nil},
	{fleet.HostStopping, Input.stopping, nil},
	{fleet.HostStarting, Input.starting, nil},
	{fleet.HostOff, func(in Input) bool { return in.Power.Off() }, (*decision).startIfWanted},
	{fleet.HostAvailable, Input.inPool, (*decision).stopIfIdle},
	{fleet.HostOccupied, func(in Input) bool { return in.Power.Known() }, nil},
	{fleet.HostUnknown, func(Input) bool { return true }, nil},
}

func (in Input) phase() phase {
	return phases[slices.IndexFunc(phases, func(p phase) bool { return p.holds(in) })]
}

// Phase returns how the host stands.
func (in Input) Phase() fleet.HostPhase { return in.phase().name }

// advance follows the table, but first sees through a change of power, which any phase may have begun.
func (d *decision) advance() {
	switch advance := d.phase().advance; {
	case d.starting():
		d.continueStart()
	case d.stopping():
		d.continueStop()
	case d.doubt != "" && d.Host.Wipe == nil:
		d.waitForIdentity()
	case advance != nil:
		advance(d)
	}
}
