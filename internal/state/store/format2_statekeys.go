package store

import (
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
)

// pinStateKeys keeps the configs of encrypted clusters as they are. Format 1 stored no choice: a
// machine that needs a config document to reach Roost always got the key from its UUID.
func pinStateKeys(tx *Tx) {
	for _, stored := range Clusters.All(tx) {
		declared := Resources(resource.Clusters.Type).Get(tx, stored.Name)
		if !resource.Clusters.Spec(declared).GetFeatures().GetDiskEncryption() {
			continue
		}
		cluster := *stored
		cluster.UUIDKeys = true
		Clusters.Put(tx, cluster.Name, &cluster)
		for _, member := range Members.By(tx, cluster.Name) {
			identity := Machines.Get(tx, member.Machine)
			if !member.Touched || identity == nil {
				continue
			}
			pinned := *member
			if pinned.StateKey = identity.BestStateKey(nil); pinned.StateKey != fleet.StateKeyKMS {
				pinned.StateKey = fleet.StateKeyUUID
			}
			Members.Put(tx, pinned.Machine, &pinned)
		}
	}
}
