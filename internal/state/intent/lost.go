package intent

import (
	"fmt"
	"slices"
	"time"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/store"
)

// HoldForLostRows puts on hold the clusters that rows may have belonged to, as a restore does: a
// patch or a member that is merely unreadable must not be taken for one that was removed. It
// returns how many it holds.
func HoldForLostRows(tx *store.Tx, lost []store.BadRow, now time.Time) int {
	held := map[string]bool{}
	for _, row := range lost {
		for _, name := range possibleOwners(tx, row) {
			if held[name] || store.Clusters.Get(tx, name) == nil {
				continue
			}
			store.Clusters.Edit(tx, name, func(next *fleet.Cluster) { next.Restored = true })
			store.Record(tx, fleet.Event{Type: fleet.EventClusterDamaged, Cluster: name, At: now, Text: fmt.Sprintf("a stored row of %s was damaged, and may have been this cluster's", row.Table)})
			held[name] = true
		}
	}
	return len(held)
}

// unrelatedTables have nothing that a cluster's plan is made from, or only what Roost finds out again.
var unrelatedTables = []string{
	store.Arrivals.Name(), store.Hardware.Name(), store.History.Name(), store.Schematics.Name(), store.Users.Name(),
	store.ServiceAccounts.Name(), store.KubeTokens.Name(), store.HostPasswords.Name(),
}

func possibleOwners(r store.Reader, row store.BadRow) []string {
	switch {
	case slices.Contains(unrelatedTables, row.Table):
		return nil
	case row.ID == "":
		return store.Clusters.IDs(r)
	case row.Table == store.Clusters.Name(), row.Table == resource.Clusters.Type:
		return []string{row.ID}
	case slices.Contains([]string{store.Machines.Name(), store.Members.Name(), resource.MachineSetNodes.Type}, row.Table):
		if member := store.Members.Get(r, row.ID); member != nil {
			return []string{member.Cluster}
		}
		return []string{ClusterNaming(r, row.ID)}
	default:
		return store.Clusters.IDs(r)
	}
}

// CheckKeysKept refuses a cluster that has members and has lost the row with its keys. New keys
// would open none of its machines.
func CheckKeysKept(r store.Reader, cluster string) error {
	if store.Clusters.Get(r, cluster) != nil || store.Members.First(r, cluster) == nil {
		return nil
	}
	return Problems{{
		Resource: resource.Clusters.Ref(cluster), Message: "the stored row with its keys was damaged, so Roost leaves its machines as they are",
		Fix: "stop Roost, move its database aside and run `roost backup restore`",
	}}
}
