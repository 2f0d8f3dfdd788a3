package intent

import (
	"fmt"
	"slices"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/diskkey"
	"github.com/roostmetal/roost/internal/fleet"
	"github.com/roostmetal/roost/internal/store"
)

// Encryption reaches a config as its first patch, so that others can add keys in further slots.
var (
	kmsKey = fmt.Sprintf("kms: {endpoint: %q}", diskkey.Endpoint)

	fullEncryption = encryptionPatch(kmsKey)
	// Talos reads no config document before STATE is open. A machine that needs one to reach Roost
	// could never fetch that key.
	ephemeralEncryption = encryptionPatch("nodeID: {}")
)

func encryptionPatch(stateKey string) fleet.Patch {
	const volume = "{provider: luks2, keys: [{slot: 0, %s}]}"
	return newPatch("features.diskEncryption", fmt.Sprintf("machine: {systemDiskEncryption: {state: "+volume+", ephemeral: "+volume+"}}", stateKey, kmsKey))
}

func encryptsDisks(cluster *resource.Resource) bool {
	return resource.Clusters.Spec(cluster).GetFeatures().GetDiskEncryption()
}

func loadEncryption(r store.Reader, in *fleet.Intent) {
	if in.DiskEncryption = encryptsDisks(clusters.Get(r, in.Name)); !in.DiskEncryption {
		return
	}
	for _, set := range in.Sets {
		set.Patches = slices.Concat([]fleet.Patch{fullEncryption}, set.Patches)
	}
	weaker := 0
	for id, node := range in.Nodes {
		patch := fullEncryption
		if m := store.Machines.Get(r, id); m != nil && (m.Origin.TrustRoot != "" || m.Origin.Documents != "") {
			patch = ephemeralEncryption
			weaker++
		}
		node.Patches = slices.Concat([]fleet.Patch{patch}, node.Patches)
	}
	if weaker > 0 {
		in.Unsupported = append(in.Unsupported, fmt.Sprintf("features.diskEncryption: on %d machines Roost holds only the key of EPHEMERAL, and that of STATE "+
			"follows from their UUID, as they need a trust root or another config document to reach Roost; machines that join a Roost with a public certificate get both", weaker))
	}
}

// checkEncryption keeps the feature as it is while a machine may have volumes that Roost has not
// seen. Once it has seen them all, the configs are judged by those, however they are spelt.
func (e *Edit) checkEncryption(before, r *resource.Resource) {
	if before == nil || encryptsDisks(before) == encryptsDisks(r) {
		return
	}
	unseen := func(member *fleet.Member) bool {
		hardware := store.Hardware.Get(e.tx, member.Machine)
		return member.Touched && (hardware == nil || len(hardware.Volumes) == 0)
	}
	if importing(e.tx, r.ID) || slices.ContainsFunc(store.Members.By(e.tx, r.ID), unseen) {
		e.refuse(r, "features.diskEncryption cannot change once machines are installed: Talos encrypts only an empty partition",
			"leave it as it was, or restore a snapshot into a new cluster")
	}
}
