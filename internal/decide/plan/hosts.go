package plan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/roostmetal/roost/internal/decide/render"
	"github.com/roostmetal/roost/internal/model/fleet"
)

// unprotected returns the machine's hardware with its protected disks marked as read-only.
func (m Machine) unprotected() *fleet.Hardware {
	hardware := *m.Seen.Hardware
	hardware.Disks = slices.Clone(hardware.Disks)
	for i, disk := range hardware.Disks {
		hardware.Disks[i].ReadOnly = disk.ReadOnly || disk.Among(m.Host.Protected)
	}
	return &hardware
}

// Touched reports whether the machine is a member that has been sent a config.
func (m Machine) Touched() bool { return m.Member != nil && m.Member.Touched }

// wipedOnLeaving says what a member loses by leaving its cluster.
func (m Machine) wipedOnLeaving() string {
	switch {
	case m.Host.WipesAll:
		return "its whole system disk, and every other disk of host " + m.Host.Host + " that is neither protected nor in someone else's use"
	case m.Host.WipesSystem || m.Host.Evict:
		return "the whole system disk of host " + m.Host.Host
	default:
		return "the STATE and EPHEMERAL partitions of its system disk"
	}
}

// checkProtected stops an install that would, or for all that is known might, write a protected disk.
func checkProtected(m *member, config *render.Config) *fleet.Wait {
	hardware := m.Seen.Hardware
	var target []fleet.Disk
	if config.DiskPatched {
		target = patchedDisks(hardware, config)
	}
	if missing := fleet.MissingDisks(hardware.Disks, m.Host.Protected); len(missing) > 0 {
		return &fleet.Wait{
			Code: fleet.WaitDisk, Remedy: "correct the host's protected disks",
			Message: fmt.Sprintf("host %s protects %s, which is not among its disks: %s", m.Host.Host, strings.Join(missing, " and "), listDisks(hardware.Disks)),
		}
	}
	if system, ok := hardware.SystemDisk(); ok {
		target = []fleet.Disk{system}
	}
	for _, disk := range target {
		if disk.Among(m.Host.Protected) {
			return &fleet.Wait{
				Code: fleet.WaitDisk, Message: "Talos would run from " + DescribeDisk(disk) + ", which is protected",
				Remedy: "choose another disk, or take this one off the host's protected disks",
			}
		}
	}
	return nil
}

// CheckStop returns an error if etcd would stop with a member.
func CheckStop(in Input, machine string) error {
	p := newPlanner(in)
	for _, m := range p.controlPlanes {
		if m.ID != machine || !m.next.Joined || !p.cluster.Bootstrapped {
			continue
		}
		if voters, healthy := p.freshVotes(m); healthy < quorum(voters) {
			return fmt.Errorf("without it, the etcd of cluster %s would have %d healthy members, and needs %d", in.Intent.Name, healthy, quorum(voters))
		}
	}
	return nil
}

// LocalDisks returns the devices that are disks, and not made of memory, files or other disks.
func LocalDisks(hardware *fleet.Hardware) []fleet.Disk {
	return slices.DeleteFunc(slices.Clone(hardware.Disks), func(d fleet.Disk) bool { return d.CDROM || d.Size == 0 || virtual(d) })
}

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
