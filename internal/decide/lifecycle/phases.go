package lifecycle

import "slices"

// Phase says in a word how a host stands. It is worked out from the host's record and the latest
// readings, and is never stored.
type Phase string

// The phases that code tells apart. The table has the others.
const (
	Occupied Phase = "occupied"
	Unknown  Phase = "unknown"
)

// phase is one row of the table.
type phase struct {
	name  Phase
	holds func(Input) bool
	// advance is what Roost does with a host in this phase. It is nil for nothing.
	advance func(*decision)
}

// phases has a host's whole life. A host is in the first phase that holds.
var phases = []phase{
	{"wiping", func(in Input) bool { return in.Host.Wipe != nil }, (*decision).continueWipe},
	{"in-use", func(in Input) bool { return in.Machine.Member != nil }, nil},
	{"parked", func(in Input) bool { return in.Host.Parked != "" }, (*decision).stopIfIdle},
	{"decommissioned", func(in Input) bool { return in.Host.Retired }, (*decision).stopIfIdle},
	{"paused", func(in Input) bool { return in.Spec.Paused }, nil},
	{"stopping", Input.stopping, nil},
	{"starting", Input.starting, nil},
	{"off", func(in Input) bool { return in.Power.Off() }, (*decision).startIfWanted},
	{"available", Input.inPool, (*decision).stopIfIdle},
	{Occupied, func(in Input) bool { return in.Power.Known() }, nil},
	{Unknown, func(Input) bool { return true }, nil},
}

func (in Input) phase() phase {
	return phases[slices.IndexFunc(phases, func(p phase) bool { return p.holds(in) })]
}

// Phase returns how the host stands.
func (in Input) Phase() Phase { return in.phase().name }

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
