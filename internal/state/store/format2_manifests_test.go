package store

import (
	"encoding/json"
	"testing"

	"github.com/google/btree"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/manifest"
	"github.com/roostmetal/roost/proto/omni"
)

func TestManifestRecordsOfFormat1AreTakenOver(t *testing.T) {
	tx := &Tx{rows: btree.NewG(16, lessRow)}
	put := func(id string, mode omni.KubernetesManifestGroupSpec_Mode, data string) fleet.Manifest {
		r := resource.KubernetesManifestGroups.New(id, &omni.KubernetesManifestGroupSpec{Mode: mode, Data: data})
		r.Labels[resource.LabelCluster] = "c"
		Resources(r.Type).Put(tx, id, r)
		return manifest.Group(r)
	}
	// The one-time group was edited and moved while its cluster was offline.
	groups, err := manifest.Resolve([]fleet.Manifest{
		put("200-cluster-c-apps", omni.KubernetesManifestGroupSpec_FULL, `
{apiVersion: v1, kind: Namespace, metadata: {name: apps, namespace: chart}}
---
{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db}, spec: {persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}}}`),
		put("201-cluster-c-boot", omni.KubernetesManifestGroupSpec_ONE_TIME, "{apiVersion: v1, kind: ConfigMap, metadata: {name: boot}}"),
	})
	require.NoError(t, err)
	var old fleet.Cluster
	require.NoError(t, json.Unmarshal([]byte(`{"name": "c", "manifests": {
		"200-cluster-c-boot": {"revision": "earlier"},
		"200-cluster-c-apps": {"revision": "`+groups[0].Revision+`", "objects": [
			{"kind": "Namespace", "namespace": "chart", "name": "apps"}, {"group": "apps", "kind": "StatefulSet", "name": "db"}]}}}`), &old))
	Clusters.Put(tx, "c", &old)

	nameManifests(tx)

	cluster := *Clusters.Get(tx, "c")
	require.False(t, cluster.FollowManifests(groups))
	for _, group := range groups {
		require.False(t, cluster.Manifests[group.ID].Due(group), group.ID)
	}
	require.Empty(t, cluster.Deletions(groups))
	require.Equal(t, []fleet.ObjectRef{{Kind: "ConfigMap", Name: "boot"}}, cluster.Seeded)
	withoutGroups := cluster.Deletions(nil)
	require.Len(t, withoutGroups, 2)
	require.True(t, withoutGroups[0].Held() && withoutGroups[1].Held())
}
