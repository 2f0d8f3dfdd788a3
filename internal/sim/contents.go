package sim

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/google/uuid"

	res "github.com/roostmetal/roost/proto/talos/resources"
)

// Contents is what something other than the machine's Talos has left on a disk. The zero value is a
// blank disk.
type Contents struct {
	// Format is that of a disk without partitions, such as "xfs", "lvm2-pv", "luks" or "bluestore".
	Format     string
	Partitions []Partition
	// MBR puts the partitions in a table that the kernel reads and Talos does not.
	MBR bool
	// Unreadable makes Talos's probe of the disk fail.
	Unreadable bool
	// Seed makes the UUIDs. It is filled in when the contents are written.
	Seed string
}

// Partition is one entry of a partition table.
type Partition struct {
	Label, Format string
	Size          uint64
}

// OldLinux is a disk with another operating system on it.
var OldLinux = Contents{Partitions: []Partition{{"esp", "vfat", 512 << 20}, {"root", "extfs", 100e9}}}

// FillDisk replaces what is on one of Hardware.Disks, as a workload or another system would.
func (m *Machine) FillDisk(index int, contents Contents) {
	m.change(func() {
		disk := m.record.Hardware.Disks[index]
		if system, _ := m.record.systemDisk(); system == disk {
			m.record.System = nil
		}
		m.record.fill(disk, contents)
		m.save()
	})
}

func (r *record) fill(disk Disk, contents Contents) {
	if r.Contents == nil {
		r.Contents = map[string]Contents{}
	}
	contents.Seed = uuid.NewString()
	r.Contents[disk.BusPath] = contents
}

// erase leaves a disk blank. One that cannot be read stays so.
func (r *record) erase(disk Disk) {
	if !r.Contents[disk.BusPath].Unreadable {
		delete(r.Contents, disk.BusPath)
	}
}

func partitionName(disk Disk, number int) string {
	if strings.TrimRight(disk.Name, "0123456789") != disk.Name {
		return disk.Name + "p" + strconv.Itoa(number)
	}
	return disk.Name + strconv.Itoa(number)
}

func derivedUUID(seed, purpose string, number int) string {
	return uuid.NewSHA1(uuid.Nil, fmt.Append(nil, seed, purpose, number)).String()
}

// contentsOf includes the partitions of the machine's own Talos. Locked.
func (b *boot) contentsOf(disk Disk) Contents {
	if system, installed := b.record.systemDisk(); !installed || disk != system {
		return b.record.Contents[disk.BusPath]
	}
	sys := b.record.System
	contents := Contents{Seed: sys.Seed, Partitions: []Partition{{"EFI", "vfat", 1 << 30}}}
	for _, label := range sys.labels() {
		partition := Partition{Label: label, Size: volumeSize(disk, label)}
		switch v, formatted := sys.Volumes[label]; {
		case label == res.IDVolumeMeta:
			partition.Format = "talosmeta"
		case v.Encrypted:
			partition.Format = res.FormatLUKS
		case formatted:
			partition.Format = "xfs"
		}
		contents.Partitions = append(contents.Partitions, partition)
	}
	return contents
}

// discoveredVolumeSpecs has every disk that Talos could probe, blank or not, and the partitions of a GPT.
func discoveredVolumeSpecs(b *boot) specs {
	all := specs{}
	for _, disk := range b.record.Hardware.Disks {
		contents := b.contentsOf(disk)
		if contents.Unreadable {
			continue
		}
		whole := &res.DiscoveredVolumeSpec{Size: disk.Size, Name: contents.Format}
		all[disk.Name] = whole
		if contents.MBR {
			continue
		}
		if len(contents.Partitions) > 0 {
			whole.Name = cmp.Or(whole.Name, res.FormatGPT)
		}
		if whole.Name != "" {
			whole.Uuid = derivedUUID(contents.Seed, "disk", 0)
		}
		for i, partition := range contents.Partitions {
			all[partitionName(disk, i+1)] = &res.DiscoveredVolumeSpec{
				Size: partition.Size, Name: partition.Format, Parent: disk.Name,
				PartitionLabel: partition.Label, PartitionIndex: uint64(i + 1), PartitionUuid: derivedUUID(contents.Seed, "partition", i+1),
			}
		}
	}
	return all
}

func deviceSpecs(b *boot) specs {
	all := specs{}
	for _, disk := range b.record.Hardware.Disks {
		all[disk.Name] = &res.DeviceSpec{}
		for i := range b.contentsOf(disk).Partitions {
			all[partitionName(disk, i+1)] = &res.DeviceSpec{Parent: disk.Name, PartitionNumber: int64(i + 1)}
		}
	}
	return all
}
