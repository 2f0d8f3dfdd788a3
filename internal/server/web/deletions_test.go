package web_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/omni"
)

func TestOnlyTickedDeletionsAreDecided(t *testing.T) {
	t.Parallel()
	o := newOffice(t)
	declare(t, o.Server, "shop", "00000000-0000-4000-8000-0000000000d1", resource.Person)
	require.NoError(t, o.Store().Update(t.Context(), func(tx *store.Tx) error {
		next := *store.Clusters.Get(tx, "shop")
		for _, name := range []string{"old", "precious", "undecided"} {
			next.Leaving = append(next.Leaving, fleet.Deletion{From: "apps", Object: fleet.Object{ObjectRef: fleet.ObjectRef{Kind: "Namespace", Name: name}}})
		}
		store.Clusters.Put(tx, "shop", &next)
		return nil
	}))
	const page = "/clusters/shop/deletions"
	require.Contains(t, o.me.Open(page).Submit("Delete them", "typed", "shop").Text, "Tick at least one")
	require.Contains(t, o.me.Open(page).Submit("Delete them", "typed", "shop", "object", "Namespace/old").Text, "1 object will be deleted")
	require.Contains(t, o.me.Open(page).Follow("Keep some instead").Submit("Keep them", "object", "Namespace/precious").Text, "1 object will stay")

	deletions, err := o.Admin.Management().Deletions(t.Context(), "shop")
	require.NoError(t, err)
	held := map[string]bool{}
	for _, deletion := range deletions {
		held[deletion.Object] = deletion.NeedsConsent
	}
	require.Equal(t, map[string]bool{"Namespace/old": false, "Namespace/undecided": true}, held)

	patch := resource.ConfigPatches.New("by-hand", &omni.ConfigPatchSpec{Data: "debug: true"})
	patch.Labels[resource.LabelCluster] = "shop"
	_, err = o.Admin.Resources().Create(t.Context(), patch)
	require.NoError(t, err)
	require.Contains(t, o.me.Open("/clusters/shop/delete").Text, `Remove ConfigPatch "by-hand", with Cluster "shop"`)
}
