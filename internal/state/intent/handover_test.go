package intent_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
)

func TestNothingCanReachADisownedMachine(t *testing.T) {
	w := provisioningWorld(t, 1)
	w.reconcile()
	token := store.MachineRequests.All(w.Store.Snapshot())[0].JoinToken
	w.update(func(tx *store.Tx) { store.Machines.Put(tx, spareID, &fleet.Machine{ID: spareID, JoinToken: token}) })
	w.reconcile()
	w.update(func(tx *store.Tx) {
		store.Members.Put(tx, spareID, &fleet.Member{Machine: spareID, Cluster: "prod", Set: vms(1).ID, Touched: true})
		store.Hosts.Put(tx, "rack-1", &fleet.Host{Name: "rack-1", Machine: planeID})
		store.HostPasswords.Put(tx, "rack-1", new("password"))
		leaving := *store.Clusters.Get(tx, "prod")
		leaving.Exit = &fleet.Exit{Stage: fleet.ExitLeaving}
		store.Clusters.Put(tx, "prod", &leaving)
	})
	w.refuses("is leaving Roost", remove(prod()))
	w.refuses("is leaving Roost", remove(node(workerID, workers)))
	require.Equal(t, [2]int{1, 0}, w.reconcile())

	w.update(func(tx *store.Tx) { intent.Disown(tx, "prod", time.Now()) })
	require.Equal(t, [2]int{0, 0}, w.reconcile(), "no provider is asked to destroy it")
	r := w.Store.Snapshot()
	require.Empty(t, store.Clusters.All(r))
	require.Empty(t, store.Machines.All(r))
	require.Empty(t, store.Hosts.All(r))
	require.Empty(t, store.HostPasswords.All(r))
	require.Len(t, store.Ejected.All(r), 3)
	require.Nil(t, w.get(prod()))
}
