package store

import (
	"slices"
	"strings"

	"github.com/roostmetal/roost/internal/model/fleet"
)

// markInstalledDisks marks what Roost installed as its own. Format 1 knows volumes but not their
// disks, so each disk lists by label alone what it may hold, until the machine is read again.
func markInstalledDisks(tx *Tx) {
	for _, machine := range Hardware.IDs(tx) {
		if !hasBeenInACluster(tx, machine) {
			continue
		}
		hardware := *Hardware.Get(tx, machine)
		var volumes []string
		for _, volume := range hardware.Volumes {
			if !volume.WipedByReset() {
				volumes = append(volumes, volume.ID)
			}
		}
		hardware.Disks = slices.Clone(hardware.Disks)
		for i, disk := range hardware.Disks {
			if disk.System {
				hardware.Disks[i] = ownDisk(disk, slices.Concat(fleet.BootPartitions, []string{"STATE", "EPHEMERAL"}, volumes))
			} else if disk.Data {
				hardware.Disks[i] = ownDisk(disk, volumes)
			}
		}
		Hardware.Put(tx, machine, &hardware)
	}
}

func ownDisk(disk fleet.Disk, labels []string) fleet.Disk {
	disk.Own = true
	for i, label := range labels {
		disk.Contents = append(disk.Contents, fleet.Content{Partition: uint64(i + 1), PartitionLabel: label})
	}
	return disk
}

func hasBeenInACluster(r Reader, machine string) bool {
	if member := Members.Get(r, machine); member != nil && member.Touched {
		return true
	}
	if identity := Machines.Get(r, machine); identity != nil && identity.Quarantine != nil {
		return true
	}
	// Format 1 records a release only in a host's history, in these words.
	host := Hosts.First(r, OnMachine(machine))
	return host != nil && slices.ContainsFunc(host.History, func(e fleet.HostEvent) bool { return strings.HasPrefix(e.Text, "released by cluster ") })
}
