package execute

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/roostmetal/roost/internal/decide/allocate"
	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
)

// Coming has the hosts that are on their way, or would be with consent, by the ID of the set or the
// named machine that waits.
type Coming map[string][]ComingHost

// ComingHost is a host that a cluster counts on.
type ComingHost struct {
	Name, Cluster string
	// ForSet means that a class chose it, so that its key is a set's ID.
	ForSet bool
	// InUse is set for one that is passed over until a disk of it may be overwritten.
	InUse fleet.Wait
	// Unapproved is the ID of its machine, while that awaits approval.
	Unapproved string
}

// hostOutlook is what the engine is told about hosts that are off.
type hostOutlook struct {
	coming  Coming
	foresee func(sandbox store.Reader) Coming
}

// Machine returns a machine as the planner sees it.
func (e *Engine) Machine(r store.Reader, id string) plan.Machine { return e.machine(r, id) }

// Demand returns what the allocator would do if these machines, which are off, were in the pool
// too, and when a cluster that is still being edited will be ready for it. It changes nothing.
func (e *Engine) Demand(r store.Reader, now time.Time, asleep []allocate.Machine) (allocate.Result, time.Time) {
	return e.allocation(r, now, asleep...)
}

// ForeseeWith sets how a forecast learns which hosts would be powered on.
func (e *Engine) ForeseeWith(foresee func(sandbox store.Reader) Coming) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.hosts.foresee = foresee
}

// Expect tells the engine which hosts are on their way.
func (e *Engine) Expect(coming Coming) {
	e.mu.Lock()
	changed := !maps.EqualFunc(e.hosts.coming, coming, slices.Equal)
	e.hosts.coming = coming
	e.mu.Unlock()
	if changed {
		for _, l := range e.loops.All() {
			l.Wake()
		}
	}
}

func (e *Engine) outlook() hostOutlook {
	e.mu.RLock()
	defer e.mu.RUnlock()
	return e.hosts
}

func (e *Engine) hostsChanged(commit store.Commit) {
	for change := range store.Hosts.Changes(commit) {
		for _, host := range []*fleet.Host{change.Before, change.After} {
			if host != nil {
				e.machineChanged(commit.Snapshot, host.Machine)
			}
		}
	}
	for change := range store.DiskConsents.Changes(commit) {
		e.machineChanged(commit.Snapshot, change.ID)
	}
}

// DiskObstacle returns what keeps a set from taking a free machine for the sake of its disks. It is
// nil if nothing could.
func DiskObstacle(r store.Reader, m plan.Machine) func(*fleet.Set) *fleet.Wait {
	if !m.HasDiskInUse() {
		return nil
	}
	return func(set *fleet.Set) *fleet.Wait { return plan.DiskInUse(m, intent.DiskRuleOf(r, set.ID)) }
}

// withHosts returns a cluster's waits, told in terms of the hosts that would end them.
func (e *Engine) withHosts(cluster string, waits []fleet.Wait) []fleet.Wait {
	return e.outlook().coming.reword(cluster, waits)
}

// withForeseenHosts is withHosts for a change that has not been made.
func (e *Engine) withForeseenHosts(sandbox store.Reader, cluster string, waits []fleet.Wait) []fleet.Wait {
	if foresee := e.outlook().foresee; foresee != nil {
		return foresee(sandbox).reword(cluster, waits)
	}
	return waits
}

// reword replaces the waits for machines that hosts will bring. A set of unlimited size is never
// short of machines, so the waits for its hosts are added.
func (c Coming) reword(cluster string, waits []fleet.Wait) (reworded []fleet.Wait) {
	short := map[string]bool{}
	for _, wait := range waits {
		var hosts []ComingHost
		switch wait.Code {
		case fleet.WaitNoMachines:
			hosts, short[wait.Set] = c[wait.Set], true
		case fleet.WaitNotJoined, fleet.WaitOffline, fleet.WaitHostHeld:
			hosts = c[wait.Machine]
		}
		if len(hosts) == 0 {
			reworded = append(reworded, wait)
		} else {
			reworded = append(reworded, waitsFor(hosts, wait)...)
		}
	}
	var unlimited []string
	for set, hosts := range c {
		if hosts[0].ForSet && hosts[0].Cluster == cluster && !short[set] {
			unlimited = append(unlimited, set)
		}
	}
	slices.Sort(unlimited)
	for _, set := range unlimited {
		reworded = append(reworded, waitsFor(c[set], fleet.Wait{Set: set})...)
	}
	return withoutRepeats(reworded)
}

// withoutRepeats names a disk in use once, though several sets would take its machine.
func withoutRepeats(waits []fleet.Wait) []fleet.Wait {
	said := map[[2]string]bool{}
	return slices.DeleteFunc(waits, func(wait fleet.Wait) bool {
		if wait.Code != fleet.WaitDiskInUse {
			return false
		}
		key := [2]string{wait.Machine, wait.Message}
		repeated := said[key]
		said[key] = true
		return repeated
	})
}

// maxNamed bounds the hosts that are named for one set.
const maxNamed = 10

// waitsFor returns the waits for some hosts. Their set, and maybe their machine, are those of subject.
func waitsFor(hosts []ComingHost, subject fleet.Wait) (waits []fleet.Wait) {
	subject.Remedy, subject.Action = "", fleet.RemedyAction{}
	var names, unapproved []string
	for _, host := range hosts {
		switch {
		case host.InUse.Code != "":
			host.InUse.Set = subject.Set
			waits = append(waits, host.InUse)
		case host.Unapproved != "":
			unapproved = append(unapproved, host.Unapproved)
		default:
			names = append(names, host.Name)
		}
	}
	if more := len(waits) - maxNamed; more > 0 {
		waits = waits[:maxNamed]
		waits[maxNamed-1].Remedy += fmt.Sprintf("; %d more hosts wait like this, and `roost get hoststatus -o yaml` has their waits", more)
	}
	switch {
	case len(unapproved) > 0:
		subject.Code, subject.Message = fleet.WaitApproval, "hosts are on for it, and their machines have not been approved"
		subject.Advise("if they are yours, run %s", fleet.RemedyApprove.On(unapproved[0], unapproved[1:min(len(unapproved), maxNamed)]...))
	case len(names) > 0:
		list := strings.Join(names[:min(len(names), maxNamed)], ", ")
		if len(names) > maxNamed {
			list += fmt.Sprintf(" and %d more", len(names)-maxNamed)
		}
		subject.Code, subject.Message = fleet.WaitHostStarting, "Roost powers on hosts for it: "+list
		subject.Remedy = fmt.Sprintf("`roost explain host %s` shows how that goes", names[0])
	default:
		return waits
	}
	return append([]fleet.Wait{subject}, waits...)
}
