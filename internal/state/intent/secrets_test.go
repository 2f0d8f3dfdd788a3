package intent_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/omni"
)

func setSecret(value string, clusters ...string) edit {
	return func(e *intent.Edit) error {
		_, _, err := e.SetSecret("proxy", value, clusters)
		return err
	}
}

func TestOnlyANewValueMakesANewRevisionOfItsPatch(t *testing.T) {
	w := newWorld(t)
	own := patch("p", "machine: {env: {https_proxy: 'http://u:${secret.proxy}@proxy.example'}}", resource.LabelMachine, workerID)
	w.must(setSecret("one", "other"))
	w.refuses(`there is no secret "proxy" for this cluster`, put(own))
	w.must(setSecret("one", "prod"))
	w.must(put(own))
	loaded := func() fleet.Patch { return intent.Load(w.Store.Snapshot(), "prod").Nodes[workerID].Patches[0] }
	first := loaded()

	w.must(setSecret("one", "prod", "other"))
	require.Equal(t, first, loaded())
	w.must(setSecret("two"))
	require.NotEqual(t, first.Revision, loaded().Revision)
	parsed, err := w.Configs.Patch(loaded())
	require.NoError(t, err)
	require.True(t, parsed.RisksLink(), "so it goes to one machine first, in try mode")
	w.refuses(`patch "p" of cluster "prod" names it`, func(e *intent.Edit) error { return e.DeleteSecret("proxy") })
}

func TestAnEncryptedMachineGetsItsSecretsAndItsOwnKeys(t *testing.T) {
	w := newWorld(t)
	w.update(func(tx *store.Tx) {
		encrypted := with(w.get(prod()).Clone(), func(s *omni.ClusterSpec) { s.Features = &omni.ClusterSpec_Features{DiskEncryption: true} })
		store.Resources(encrypted.Type).Put(tx, encrypted.ID, encrypted)
		store.Machines.Put(tx, workerID, &fleet.Machine{ID: workerID, Origin: fleet.Origin{TrustRoot: "a private CA"}})
	})
	w.must(setSecret("one", "prod"))
	w.must(put(patch("p", "machine: {env: {https_proxy: 'http://u:${secret.proxy}@proxy.example'}}", inCluster, "prod")))
	w.must(put(patch("own", "machine: {nodeLabels: {a: b}}", resource.LabelMachine, workerID)))
	nodes := intent.Load(w.Store.Snapshot(), "prod").Nodes
	require.NotContains(t, nodes[workerID].Patches[0].Data, "state:", "it cannot reach Roost until STATE is open")
	require.Contains(t, nodes[planeID].Patches[0].Data, "state:")
	for _, node := range nodes {
		require.Equal(t, map[string]string{"proxy": "one"}, node.Patches[1].Secrets)
	}
}

func TestASecretWhoseValueWasLostCanBeSetAgain(t *testing.T) {
	w := newWorld(t)
	w.must(setSecret("one", "prod"))
	w.must(put(patch("p", "machine: {env: {https_proxy: 'http://u:${secret.proxy}@proxy.example'}}", inCluster, "prod")))
	w.update(func(tx *store.Tx) { store.SecretValues.Delete(tx, "proxy") }) // as when its row is damaged
	loaded := func() fleet.Patch { return intent.Load(w.Store.Snapshot(), "prod").Nodes[workerID].Patches[0] }

	require.NotPanics(t, func() { loaded() })
	_, err := w.Configs.Patch(loaded())
	require.ErrorContains(t, err, `there is no secret "proxy" for this cluster`)

	w.must(setSecret("one"))
	require.Equal(t, map[string]string{"proxy": "one"}, loaded().Secrets)
}
