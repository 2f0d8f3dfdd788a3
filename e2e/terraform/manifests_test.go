package terraform

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/testkit/servertest"
)

func TestManifestsMoveInPlaceAndDeleteWithConsent(t *testing.T) {
	t.Parallel()
	s := servertest.Start(t)
	w := newWorkspace(t, s)
	declare := func(weight int, namespace, more string) {
		w.write("a.tf", fmt.Sprintf(`
resource "roost_cluster" "c" {
  name               = "c"
  talos_version      = "1.12.6"
  kubernetes_version = "1.34.1"
}
resource "roost_kubernetes_manifest" "m" {
  cluster = roost_cluster.c.name
  name    = "m"
  mode    = "full"
  weight  = %d
  data    = "{apiVersion: v1, kind: Namespace, metadata: {name: %s}}"
}
%s`, weight, namespace, more))
	}
	declare(400, "old", "")
	w.apply()
	// The cluster has no machines, so the test records what a sync would.
	require.NoError(t, s.Store().Update(t.Context(), func(tx *store.Tx) error {
		next := *store.Clusters.Get(tx, "c")
		next.FinishManifest(fleet.Manifest{ID: "400-c-m", Name: "m", Revision: "r", Objects: []fleet.Object{{ObjectRef: fleet.ObjectRef{Kind: "Namespace", Name: "old"}}}})
		store.Clusters.Put(tx, "c", &next)
		return nil
	}))

	declare(300, "old", "")
	printed := w.apply()
	require.Contains(t, printed, "0 added, 1 changed, 0 destroyed")
	require.NotContains(t, printed, "Namespace/old")
	require.Contains(t, w.roost(0, "get", "kubernetesmanifestgroups"), "300-c-m")

	declare(300, "new", `resource "roost_deletion_consent" "old" {
  cluster    = roost_cluster.c.name
  object     = "Namespace/old"
  depends_on = [roost_kubernetes_manifest.m]
}`)
	require.Contains(t, w.apply(), `Namespace/old, of manifest group "m": needs consent`)
	require.Contains(t, w.roost(0, "cluster", "deletions", "c"), "has consent")
	w.requireEmptyPlan()
	require.Contains(t, w.tofu("plan", "-destroy"), `Removing Cluster "c" also removes`)
}
