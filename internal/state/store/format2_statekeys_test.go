package store

import (
	"testing"

	"github.com/google/btree"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/proto/omni"
)

func TestMembersOfFormat1KeepTheirStateKeys(t *testing.T) {
	tx := &Tx{rows: btree.NewG(16, lessRow)}
	for name, encrypted := range map[string]bool{"encrypted": true, "plain": false} {
		spec := &omni.ClusterSpec{Features: &omni.ClusterSpec_Features{DiskEncryption: encrypted}}
		Resources(resource.Clusters.Type).Put(tx, name, resource.Clusters.New(name, spec))
		Clusters.Put(tx, name, &fleet.Cluster{Name: name})
	}
	private := fleet.Origin{TrustRoot: "a private CA"}
	members := map[string]struct {
		cluster string
		origin  fleet.Origin
		touched bool
		want    fleet.StateKey
	}{
		"own CA":        {"encrypted", private, true, fleet.StateKeyUUID},
		"documents":     {"encrypted", fleet.Origin{Documents: "kind: LinkConfig"}, true, fleet.StateKeyUUID},
		"public CA":     {"encrypted", fleet.Origin{}, true, fleet.StateKeyKMS},
		"not installed": {"encrypted", private, false, ""},
		"not encrypted": {"plain", private, true, ""},
	}
	for id, m := range members {
		Machines.Put(tx, id, &fleet.Machine{ID: id, Origin: m.origin})
		Members.Put(tx, id, &fleet.Member{Machine: id, Cluster: m.cluster, Touched: m.touched})
	}
	pinStateKeys(tx)
	for id, m := range members {
		require.Equal(t, m.want, Members.Get(tx, id).StateKey, id)
	}
	require.True(t, Clusters.Get(tx, "encrypted").UUIDKeys)
	require.False(t, Clusters.Get(tx, "plain").UUIDKeys)
}
