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
