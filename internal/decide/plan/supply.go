package plan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/roostmetal/roost/internal/model/fleet"
)

// maxNamed bounds the hosts that are named for one set.
const maxNamed = 10

// Supply is what hosts would bring to the fleet's clusters, and why they have not yet. Its key is
// the ID of the set that would take them, or of the machine that a cluster names.
type Supply map[string]Coming

// Coming has the hosts for one set or one named machine. None of their machines can be claimed yet.
type Coming struct {
	// Starting has the names of the hosts that Roost powers on.
	Starting []string
	// Unapproved has the machines of those that are on, and await approval.
	Unapproved []string
	// InUse has the waits of those that are passed over until a disk may be overwritten.
	InUse []fleet.Wait
}

// waits says what a set, or one machine of it, waits for. It is empty if no host is coming.
func (c Coming) waits(set, machine string) (waits []fleet.Wait) {
	switch wait := (fleet.Wait{Set: set, Machine: machine}); {
	case len(c.Unapproved) > 0:
		wait.Code, wait.Message = fleet.WaitApproval, "hosts are on for it, and their machines have not been approved"
		wait.Advise("if they are yours, run %s", fleet.RemedyApprove.On(c.Unapproved[0], firstNamed(c.Unapproved)[1:]...))
		waits = append(waits, wait)
	case len(c.Starting) > 0:
		wait.Code, wait.Message = fleet.WaitHostStarting, "Roost powers on hosts for it: "+strings.Join(firstNamed(c.Starting), ", ")
		if more := len(c.Starting) - maxNamed; more > 0 {
			wait.Message += fmt.Sprintf(" and %d more", more)
		}
		wait.Remedy = fmt.Sprintf("`roost explain host %s` shows how that goes", c.Starting[0])
		waits = append(waits, wait)
	}
	for _, wait := range firstNamed(c.InUse) {
		wait.Set = set
		waits = append(waits, wait)
	}
	if more := len(c.InUse) - maxNamed; more > 0 {
		waits[len(waits)-1].Remedy += fmt.Sprintf("; %d more hosts wait like this, and `roost get hoststatus -o yaml` has their waits", more)
	}
	return waits
}

func firstNamed[T any](items []T) []T { return items[:min(len(items), maxNamed)] }

// waitForMachines gives the reason why a set lacks machines, or a named machine is not claimed.
// If that is only their absence, and hosts are coming, the reason is how those hosts stand.
func (p *planner) waitForMachines(wait fleet.Wait) {
	absent := wait.Code == fleet.WaitNotJoined || wait.Code == fleet.WaitOffline || wait.Code == fleet.WaitHostHeld
	forSet, forMachine := p.Hosts[wait.Set].waits(wait.Set, ""), p.Hosts[wait.Machine].waits(wait.Set, wait.Machine)
	switch {
	case wait.Code == fleet.WaitNoMachines && len(forSet) > 0:
		p.waitForHosts(forSet)
	case absent && len(forMachine) > 0:
		p.out.Waits = append(p.out.Waits, forMachine...)
	default:
		p.addWait(wait)
	}
}

// mentionSpareHosts says what the hosts of an unlimited set wait for. Such a set never lacks
// machines, so these waits come after the status, and do not keep the cluster from being settled.
func (p *planner) mentionSpareHosts() {
	for _, set := range p.Intent.Sets {
		if set.Unlimited {
			p.waitForHosts(p.Hosts[set.ID].waits(set.ID, ""))
		}
	}
}

// waitForHosts adds the waits of a set's hosts. It names a disk in use once, though several sets
// would take its machine.
func (p *planner) waitForHosts(waits []fleet.Wait) {
	for _, wait := range waits {
		same := func(said fleet.Wait) bool { return said.Machine == wait.Machine && said.Message == wait.Message }
		if wait.Code != fleet.WaitDiskInUse || !slices.ContainsFunc(p.out.Waits, same) {
			p.addWait(wait)
		}
	}
}
