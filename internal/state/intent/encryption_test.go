package intent_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/omni"
)

var signed = fleet.Security{SecureBoot: true, UKI: true, SignedPCRs: true}

func encryptedProd() *res {
	return with(cluster("prod", "1.12.6", "1.34.1"), func(s *omni.ClusterSpec) { s.Features = &omni.ClusterSpec_Features{DiskEncryption: true} })
}

// unstartedWorld has a cluster that no machine has been given the config of.
func unstartedWorld(t *testing.T) world {
	w := newWorld(t)
	w.update(func(tx *store.Tx) {
		store.Members.Delete(tx, planeID)
		store.Members.Delete(tx, workerID)
	})
	return w
}

// join records machines that need Roost's own CA.
func (w world) join(security fleet.Security, tpm fleet.TPM, ids ...string) {
	w.update(func(tx *store.Tx) {
		for _, id := range ids {
			store.Machines.Put(tx, id, &fleet.Machine{ID: id, TPM: tpm, Origin: fleet.Origin{TrustRoot: "a private CA"}})
			store.Hardware.Put(tx, id, &fleet.Hardware{Talos: version.MustParse("1.12.6"), Security: security, Schematic: fleet.Schematic{ID: "made by a factory"}})
		}
	})
}

func (w world) stateKey(id string) fleet.StateKey {
	return intent.Load(w.Store.Snapshot(), "prod").Nodes[id].StateKey
}

func stateKeys(keys string) *res {
	return patch("own", "machine: {systemDiskEncryption: {state: {keys: ["+keys+"]}}}", inCluster, "prod")
}

func TestANewClusterNeedsAKeyForState(t *testing.T) {
	w := unstartedWorld(t)
	w.join(signed, fleet.TPMPresent, planeID)
	for why, worker := range map[string]struct {
		security fleet.Security
		tpm      fleet.TPM
	}{
		"it does not boot with Secure Boot": {fleet.Security{UKI: true}, fleet.TPMPresent},
		"it has no TPM 2.0":                 {signed, fleet.TPMAbsent},
		"its kernel log has not told":       {signed, ""},
		"it did not boot an image with":     {fleet.Security{SecureBoot: true}, fleet.TPMPresent},
	} {
		w.join(worker.security, worker.tpm, workerID)
		w.refuses("on machine "+workerID+": features.diskEncryption has no key for STATE", put(encryptedProd()))
		w.refuses("cannot use a TPM, as "+why, put(encryptedProd()))
	}
	w.join(fleet.Security{}, "", workerID)
	w.refuses("only a tpm key would open STATE", put(encryptedProd(), stateKeys("{slot: 1, tpm: {}}")))

	w.must(put(encryptedProd(), stateKeys("{slot: 1, nodeID: {}}")))
	require.Equal(t, fleet.StateKeyTPM, w.stateKey(planeID), "a second key leaves Roost's in place")
	require.Equal(t, fleet.StateKeyNone, w.stateKey(workerID))
	document := "{apiVersion: v1alpha1, kind: VolumeConfig, name: STATE, encryption: {provider: luks2, keys: [{slot: 1, nodeID: {}}]}}"
	for _, own := range []*res{stateKeys("{nodeID: {}}"), patch("own", document, inCluster, "prod")} {
		w.must(put(own))
		require.Equal(t, fleet.StateKeyNone, w.stateKey(planeID))
	}
	w.refuses("has no key for STATE", remove(stateKeys("")))
}

func TestAClassOfANewClusterIsJudgedByWhatItWouldTake(t *testing.T) {
	w := unstartedWorld(t)
	w.join(signed, fleet.TPMPresent, planeID, workerID)
	w.join(fleet.Security{}, "", spareID)
	more := fromClass(set("prod-more", isWorker), "any", omni.MachineSetSpec_MachineAllocation_Static)
	taken := map[string][]string{more.ID: {spareID}}
	w.PrivateCA, w.Allocate = true, func(store.Reader, []*fleet.Set) map[string][]string { return taken }
	create := put(encryptedProd(), class("any", "a"), more)
	w.refuses(`on 1 of the machines that class "any" would give it: `+spareID, create)
	clear(taken)
	require.Contains(t, w.must(create).Warnings.Error(), "will wait if it has no key for STATE")
	require.True(t, intent.Demands(w.Store.Snapshot(), "prod")[0].Set.NeedsStateKey)
}

func TestARunningClusterKeepsItsStateKeys(t *testing.T) {
	w := unstartedWorld(t)
	w.join(signed, fleet.TPMPresent, planeID, workerID)
	w.must(put(encryptedProd()))
	w.update(func(tx *store.Tx) {
		store.Members.Put(tx, planeID, &fleet.Member{Machine: planeID, Cluster: "prod", Set: planes, Touched: true, StateKey: fleet.StateKeyUUID})
	})
	require.Equal(t, fleet.StateKeyUUID, w.stateKey(planeID), "though it could have a better one")
	require.Contains(t, intent.Load(w.Store.Snapshot(), "prod").Unsupported[0], "on 1 machines only the UUID protects STATE")

	w.join(fleet.Security{}, "", spareID)
	require.Contains(t, w.must(put(node(spareID, workers))).Warnings.Error(), "has no key for STATE", "it waits")
	w.update(func(tx *store.Tx) {
		older := *store.Clusters.Get(tx, "prod")
		older.UUIDKeys = true
		store.Clusters.Put(tx, "prod", &older)
	})
	require.Equal(t, fleet.StateKeyUUID, w.stateKey(spareID))
	require.Equal(t, fleet.StateKeyTPM, w.stateKey(workerID))
}

func TestOnlyANewClusterCanBeAThrowaway(t *testing.T) {
	newWorld(t).refuses("only a new cluster", put(annotated(prod(), resource.AnnotationThrowaway, "")))
}
