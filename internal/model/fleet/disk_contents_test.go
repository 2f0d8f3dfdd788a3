package fleet

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

var (
	ubuntu      = []Content{{Partition: 1, PartitionUUID: "u1", Format: "extfs"}}
	ceph        = []Content{{Format: "bluestore"}}
	ourTalos    = []Content{{Partition: 1, PartitionLabel: "META", PartitionUUID: "a1"}, {Partition: 2, PartitionLabel: "STATE", PartitionUUID: "a2", Format: "xfs"}}
	afterReset  = []Content{ourTalos[0], {Partition: 2, PartitionLabel: "STATE", PartitionUUID: "a2"}}
	othersTalos = []Content{{Partition: 1, PartitionLabel: "META", PartitionUUID: "b1"}}
)

// reading is one look at a machine.
type reading struct {
	custody Custody
	disks   []Disk
}

func follow(readings ...reading) (last *Hardware) {
	for _, r := range readings {
		next := &Hardware{Disks: slices.Clone(r.disks)}
		next.RememberDisks(last)
		next.MarkOwnDisks(last, r.custody)
		last = next
	}
	return last
}

func TestWhoseADiskIs(t *testing.T) {
	disk := func(contents []Content) Disk {
		return Disk{Serial: "A", Transport: "sata", Contents: contents, System: len(contents) > 0 && contents[0].PartitionLabel == "META"}
	}
	idle := func(contents []Content) reading { return reading{disks: []Disk{disk(contents)}} }
	member := func(contents []Content) reading { return reading{Custody{Configured: true}, []Disk{disk(contents)}} }
	unread := reading{disks: []Disk{{Serial: "A", Transport: "sata", Unread: true}}}
	installing := reading{Custody{InstallDisk: DiskRef{Serial: "A"}}, []Disk{disk(ourTalos[:1])}}
	consented := reading{Custody{Configured: true, Consented: []string{disk(ubuntu).Fingerprint()}}, []Disk{disk(ceph)}}

	for name, tt := range map[string]struct {
		readings []reading
		foreign  bool
	}{
		"blank":                           {[]reading{idle(nil)}, false},
		"another system":                  {[]reading{idle(ubuntu)}, true},
		"another owner's Talos":           {[]reading{idle(othersTalos)}, true},
		"not read":                        {[]reading{idle(nil), unread}, true},
		"installed and reset":             {[]reading{idle(nil), member(ourTalos), idle(afterReset)}, false},
		"read late after a boot":          {[]reading{member(ourTalos), unread, {}, idle(afterReset)}, false},
		"half installed":                  {[]reading{idle(nil), installing, idle(ourTalos[:1])}, false},
		"installed by another since":      {[]reading{member(ourTalos), idle(othersTalos)}, true},
		"written while it was free":       {[]reading{member(nil), idle(ubuntu)}, true},
		"written by its cluster":          {[]reading{idle(nil), member(ceph), idle(ceph)}, false},
		"there before its cluster":        {[]reading{idle(ceph), member(ceph), idle(ceph)}, true},
		"an imported cluster's volume":    {[]reading{{Custody{Configured: true, Imported: true}, []Disk{disk([]Content{{Partition: 1, PartitionLabel: "u-data"}})}}}, false},
		"plugged into a member":           {[]reading{{custody: Custody{Configured: true}}, member(ubuntu)}, true},
		"written by its cluster, allowed": {[]reading{idle(ubuntu), consented}, false},
	} {
		require.Equal(t, tt.foreign, follow(tt.readings...).Disks[0].Foreign(), name)
	}
}

func TestANamelessDataDiskIsKnownInAnotherPlace(t *testing.T) {
	at := func(place string, contents []Content) Disk {
		return Disk{BusPath: place, Size: 1e12, Transport: "virtio", Contents: contents}
	}
	system := at("1", ourTalos)
	system.System = true
	for name, tt := range map[string]struct {
		data  []Content
		later []Disk
		want  []bool
	}{
		"the system disk is wiped":           {ceph, []Disk{at("1", nil), at("2", ceph)}, []bool{false, true}},
		"it takes the system disk's place":   {ceph, []Disk{at("1", ceph)}, []bool{true}},
		"with a format that Talos can't see": {nil, []Disk{at("1", nil)}, []bool{true}},
	} {
		later := reading{disks: tt.later}
		var marks []bool
		for _, disk := range follow(reading{disks: []Disk{system, at("2", tt.data)}}, later, later).Disks {
			marks = append(marks, disk.Data)
		}
		require.Equal(t, tt.want, marks, name)
	}
}
