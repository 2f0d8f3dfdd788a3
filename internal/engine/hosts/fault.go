package hosts

import (
	"time"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/util/tasks"
	"github.com/roostmetal/roost/proto/roost"
)

var faultWait = fleet.Wait{
	Code: fleet.WaitFault, Message: "a bug in Roost keeps it from tending this host, so no new step is taken",
	Remedy: "revert the latest change to the host, and report the panic in the server's log",
}

// contain runs work on one host, and reports whether that ended without a panic. The same record
// would cause the same panic at every start, so it must never cost more than its host.
func (h *host) contain(work func()) bool { return tasks.Contain("host "+h.name, work) == nil }

// stepOrShowFault is step, or after a panic a wait that says why nothing happens.
func (h *host) stepOrShowFault() (again time.Time) {
	ok := h.contain(func() { again = h.step() })
	h.locked(func() { h.faulted = !ok })
	if ok {
		return again
	}
	h.demandBell.Ring() // another host can take its place
	if !h.contain(func() { h.show(faultWait) }) {
		// Its own status is what cannot be made.
		h.contain(func() {
			h.publish(&Status{Spec: &roost.HostStatusSpec{Phase: "unknown", Power: "unknown"}, Wait: faultWait})
		})
	}
	tasks.Sleep(h.ctx, h.Timing.Poll) // the step may have rung its own bell
	return time.Now().Add(h.Timing.Rest)
}

func (h *host) isFaulted() (faulted bool) {
	h.locked(func() { faulted = h.faulted })
	return faulted
}
