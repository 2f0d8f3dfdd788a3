package store

import (
	"slices"
	"strings"

	"github.com/roostmetal/roost/internal/fleet"
)

// markInstalledDisks marks the system disks that Roost installed as its own. Format 1 has no
// partitions but the volumes, so they are listed by label alone until the machine is read again.
func markInstalledDisks(tx *Tx) {
	for _, machine := range Hardware.IDs(tx) {
		hardware := *Hardware.Get(tx, machine)
		system := slices.IndexFunc(hardware.Disks, func(d fleet.Disk) bool { return d.System })
		if system < 0 || !hasBeenInACluster(tx, machine) {
			continue
		}
		labels := slices.Concat(fleet.BootPartitions, []string{"STATE", "EPHEMERAL"})
		for _, volume := range hardware.Volumes {
			if !slices.Contains(labels, volume.ID) {
				labels = append(labels, volume.ID)
			}
		}
		hardware.Disks = slices.Clone(hardware.Disks)
		disk := &hardware.Disks[system]
		disk.Own = true
		for i, label := range labels {
			disk.Contents = append(disk.Contents, fleet.Content{Partition: uint64(i + 1), PartitionLabel: label})
		}
		Hardware.Put(tx, machine, &hardware)
	}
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
