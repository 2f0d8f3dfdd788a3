package store_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/testkit/storetest"
)

func TestFormat2KnowsTheDisksThatRoostInstalled(t *testing.T) {
	s := storetest.Open(t)
	own := map[string]bool{"member": true, "released": true, "only-booted": false}
	require.NoError(t, s.Update(t.Context(), func(tx *store.Tx) error {
		for machine := range own {
			store.Hardware.Put(tx, machine, &fleet.Hardware{Disks: []fleet.Disk{{Serial: "A", System: true}}})
		}
		store.Members.Put(tx, "member", &fleet.Member{Machine: "member", Cluster: "edge", Touched: true})
		store.Hosts.Put(tx, "a", &fleet.Host{Name: "a", Machine: "released", History: []fleet.HostEvent{{Text: "released by cluster edge"}}})
		store.Hosts.Put(tx, "b", &fleet.Host{Name: "b", Machine: "only-booted"})
		store.MarkInstalledDisks(tx)
		return nil
	}))
	for machine, want := range own {
		foreignAtNextBoot := func(contents ...fleet.Content) bool {
			read := &fleet.Hardware{Disks: []fleet.Disk{{Serial: "A", Contents: contents}}}
			read.RememberDisks(store.Hardware.Get(s.Snapshot(), machine))
			return read.Disks[0].Foreign()
		}
		require.Equal(t, !want, foreignAtNextBoot(fleet.Content{Partition: 2, PartitionLabel: "META", PartitionUUID: "1", Format: "talosmeta"}), machine)
		require.True(t, foreignAtNextBoot(fleet.Content{Partition: 1, Format: "extfs"}), machine)
	}
}
