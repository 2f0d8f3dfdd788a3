package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
)

// Roost writes no disk that holds someone else's data, on a machine that it boots by itself, until
// there is consent for that disk with those contents. fleet.HostTerms says which disks those are.

// maxListedContents keeps a wait readable. `roost metal disks` shows the rest.
const maxListedContents = 12

// DiskInUse returns the wait of a machine that could be installed only over a disk in use, or nil.
// rule is that of the set which would take it. A patch may yet choose another disk.
func DiskInUse(m Machine, rule string) *fleet.Wait {
	if !m.HasDiskInUse() {
		return nil
	}
	if m.Seen.Hardware.Installed() {
		return SystemDiskInUse(m)
	}
	fit := disksMatching(m.unprotected().Disks, cmp.Or(rule, m.Host.DiskRule))
	if len(fit) == 0 || slices.ContainsFunc(fit, func(d fleet.Disk) bool { return !m.Host.Spares(d) }) {
		return nil
	}
	return m.askToOverwrite("the install", fit)
}

// SystemDiskInUse returns the wait of a machine on which someone else has installed Talos, or nil.
func SystemDiskInUse(m Machine) *fleet.Wait {
	if system, installed := m.Seen.Hardware.SystemDisk(); installed && m.Host.Spares(system) {
		return m.askToOverwrite("taking over the Talos that someone else installed", []fleet.Disk{system})
	}
	return nil
}

// HasDiskInUse reports whether any of the machine's disks needs consent to be written.
func (m Machine) HasDiskInUse() bool { return len(m.disksInUse()) > 0 }

func (m Machine) disksInUse() (disks []fleet.Disk) {
	if m.Seen.Hardware != nil {
		for _, disk := range m.Seen.Hardware.Disks {
			if m.Host.Spares(disk) && writable(disk) {
				disks = append(disks, disk)
			}
		}
	}
	return disks
}

// withholdConfigsThatOverwrite takes away each member's config if it would write a disk in use.
func (p *planner) withholdConfigsThatOverwrite() {
	for _, m := range p.members {
		if m.config == nil {
			continue
		}
		if wait := p.wouldOverwrite(m); wait != nil {
			m.config, m.obstacle = nil, wait
		}
	}
}

func (p *planner) wouldOverwrite(m *member) *fleet.Wait {
	// While the installer runs, Talos cannot read the disk that it is writing.
	installing := m.next.Touched && !m.Seen.InMaintenance()
	if !m.installed() && !installing {
		if wait := SystemDiskInUse(m.Machine); wait != nil {
			return wait
		}
		if target := m.installDisk(); !m.Seen.Hardware.Installed() && m.Host.SparesFromInstall(target) {
			return m.askToOverwrite("the install", []fleet.Disk{target})
		}
	}
	return p.volumesWouldOverwrite(m)
}

// volumesWouldOverwrite looks at the volumes that Talos has yet to make. Talos adds a partition to any
// GPT with room, and takes a disk whose format it does not know for empty.
func (p *planner) volumesWouldOverwrite(m *member) *fleet.Wait {
	claims := m.config.Facts.DiskClaims()
	away := m.next.Touched && !m.Seen.Reachable
	if len(claims) == 0 || !m.HasDiskInUse() || away {
		return nil
	}
	running := p.describe(m, m.installed()).Running().DiskClaims()
	for _, claim := range claims {
		if slices.Contains(running, claim) || hasOwnPartition(m.Seen.Hardware, claim.Volume) {
			continue
		}
		taken := slices.DeleteFunc(m.disksInUse(), func(d fleet.Disk) bool { return !claim.MayTake(forSelector(d)) })
		if len(taken) > 0 {
			wait := m.askToOverwrite(claim.Name+" in its config", taken)
			wait.Remedy += "; or have it choose another disk"
			return wait
		}
	}
	return nil
}

func hasOwnPartition(hardware *fleet.Hardware, label string) bool {
	// A reset removes these two, whichever disk they are on.
	if label == "" || (config.Volume{ID: label}).WipedByReset() {
		return false
	}
	return slices.ContainsFunc(hardware.Disks, func(d fleet.Disk) bool {
		return d.Own && slices.ContainsFunc(d.Contents, func(c fleet.Content) bool { return c.PartitionLabel == label })
	})
}

func forSelector(d fleet.Disk) config.Disk {
	return config.Disk{
		Path: d.Path, Model: d.Model, Serial: d.Serial, WWID: d.WWID, UUID: d.UUID, Modalias: d.Modalias, BusPath: d.BusPath,
		Transport: d.Transport, Symlinks: d.Symlinks, Size: d.Size, Rotational: d.Rotational, System: d.System,
	}
}

// askToOverwrite returns the wait for consent. writer is what would write the disks.
func (m Machine) askToOverwrite(writer string, disks []fleet.Disk) *fleet.Wait {
	overwrite := fleet.RemedyOverwrite.On(m.ID)
	if m.Host.Bound {
		overwrite.Target, writer = m.Host.Host, "on host "+m.Host.Host+", "+writer
	}
	var flags, losses []string
	for _, disk := range disks {
		flags = append(flags, "--disk "+disk.Fingerprint())
		losses = append(losses, DescribeDisk(disk)+", which "+DescribeUse(disk))
	}
	overwrite.Arguments = strings.Join(flags, " ")
	wait := &fleet.Wait{Code: fleet.WaitDiskInUse, Machine: m.ID, Message: writer + " would write to " + strings.Join(losses, "; or to ")}
	wait.Advise("if all of that may be lost, run %s", overwrite)
	return wait
}

// DescribeUse says what is on a disk that needs consent, in words that follow the disk's name.
func DescribeUse(d fleet.Disk) string {
	contents := DescribeContents(d)
	if more := len(contents) - maxListedContents; more > 0 {
		contents = append(contents[:maxListedContents], fmt.Sprintf("%d more", more))
	}
	switch {
	case d.Unread:
		return "Talos could not read, so it may hold anything"
	case len(contents) == 0:
		return "was a data disk, and may hold a format that Talos does not know"
	default:
		return "holds " + strings.Join(contents, ", ")
	}
}

// DescribeContents names each thing on a disk for people.
func DescribeContents(d fleet.Disk) (names []string) {
	for _, content := range d.Contents {
		var facts []string
		if content.Size > 0 {
			facts = append(facts, humanize.Bytes(content.Size))
		}
		facts = append(facts, cmp.Or(content.Format, "unknown format"))
		for _, label := range slices.Compact([]string{content.PartitionLabel, content.Label}) {
			if label != "" {
				facts = append(facts, strconv.Quote(label))
			}
		}
		names = append(names, fmt.Sprintf("%s (%s)", partitionPath(d.Path, content.Partition), strings.Join(facts, ", ")))
	}
	return names
}

// partitionPath follows the kernel, which puts a p between two numbers.
func partitionPath(disk string, number uint64) string {
	switch {
	case number == 0:
		return disk
	case strings.TrimRight(disk, "0123456789") != disk:
		return fmt.Sprintf("%sp%d", disk, number)
	default:
		return fmt.Sprintf("%s%d", disk, number)
	}
}
