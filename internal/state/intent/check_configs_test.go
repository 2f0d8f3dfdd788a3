package intent_test

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/omni"
)

const (
	sharedName = "machine: {network: {hostname: shared}}"
	encryption = "machine: {systemDiskEncryption: {ephemeral: {provider: luks2, keys: [{slot: 0, static: {passphrase: p}}]}}}"
)

// install makes both machines joined members that have been read.
func (w world) install(encrypted bool) {
	w.update(func(tx *store.Tx) {
		for _, id := range []string{planeID, workerID} {
			member, hardware := *store.Members.Get(tx, id), *store.Hardware.Get(tx, id)
			member.Joined, hardware.Disks = true, []fleet.Disk{{System: true}}
			hardware.Volumes = []config.Volume{{ID: "EPHEMERAL", Encrypted: encrypted}, {ID: "STATE"}}
			hardware.Addresses = []netip.Prefix{netip.MustParsePrefix("192.0.2.7/24")}
			store.Members.Put(tx, id, &member)
			store.Hardware.Put(tx, id, &hardware)
		}
	})
}

// storeUnchecked stores a resource as a release without today's rules would have.
func (w world) storeUnchecked(r *res) {
	w.update(func(tx *store.Tx) { store.Resources(r.Type).Put(tx, r.ID, r) })
}

func TestAWriteThatCanOnlyFailIsRefused(t *testing.T) {
	w := newWorld(t)
	w.install(false)
	w.refuses(`"bad" line 1: on machine `+planeID+" and 1 more: EPHEMERAL is not encrypted", put(patch("bad", encryption, inCluster, "prod")))
	w.refuses("features.diskEncryption: on machine", put(with(prod(), func(s *omni.ClusterSpec) {
		s.Features = &omni.ClusterSpec_Features{DiskEncryption: true}
	})))
	w.refuses(`"bad" line 1: machine `+planeID+" and machine "+workerID+" would have the same host name", put(patch("bad", sharedName, inCluster, "prod")))
	w.refuses("on machine "+workerID+": nodeIP.validSubnets matches none of the addresses that it would have (now 192.0.2.7)",
		put(patch("bad", "machine: {kubelet: {nodeIP: {validSubnets: [10.9.0.0/16]}}}", inCluster, "prod", inSet, workers)))

	// A set that is yet to be installed may differ, but may not outgrow its name.
	more := fromClass(set("prod-more", isWorker), "any", omni.MachineSetSpec_MachineAllocation_Static)
	w.must(put(class("any", "a"), more, patch("name", sharedName, inCluster, "prod", inSet, more.ID), patch("luks", encryption, inCluster, "prod", inSet, more.ID)))
	w.refuses("the machines of set prod-more", put(with(more, func(s *omni.MachineSetSpec) { s.MachineAllocation.MachineCount = 2 })))
}

func TestOnlyADismantlingMayDeleteAnEncryptionPatch(t *testing.T) {
	luks := patch("luks", encryption, inCluster, "prod")
	w := newWorld(t, luks)
	w.install(true)
	deleteAs := func(manager resource.Manager) edit {
		return func(e *intent.Edit) error {
			e.As(intent.Writer{Manager: manager, Force: true})
			return e.Destroy(luks.Ref(), "")
		}
	}
	w.refuses(`("luks" encrypted it)`, remove(luks))
	w.refuses("EPHEMERAL is encrypted", deleteAs(resource.Person))
	require.Contains(t, w.must(deleteAs(resource.Terraform)).Warnings.Error(), "EPHEMERAL is encrypted")
	w.must(put(luks))
}

func TestAClusterOlderThanARuleCanBeChangedMendedAndDeleted(t *testing.T) {
	w := newWorld(t)
	w.install(false)
	faulty := []*res{
		patch("luks", encryption, inCluster, "prod"), patch("name", sharedName, inCluster, "prod"),
		patch("refused", "machine: {kubelet: {nodeIP: {validSubnets: [nonsense]}}}", inCluster, "prod", inSet, workers),
	}
	w.storeUnchecked(faulty[0])
	w.storeUnchecked(faulty[1])
	warnings := w.must(put(patch("other", "machine: {nodeLabels: {a: b}}", inCluster, "prod"))).Warnings.Error()
	require.Contains(t, warnings, "EPHEMERAL is not encrypted")
	require.Contains(t, warnings, "the same host name")
	w.refuses("the same host name", put(node(spareID, workers)))

	w.storeUnchecked(faulty[2])
	w.must(remove(faulty[0]))
	w.must(remove(faulty[1]))
	require.Empty(t, w.must(remove(faulty[2])).Warnings)

	w.storeUnchecked(faulty[0])
	w.must(remove(prod()))
}
