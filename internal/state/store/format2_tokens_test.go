package store

import (
	"testing"

	"github.com/google/btree"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/proto/omni"
)

func TestMembersOfFormat1KeepTheirJoinTokensAndExposeThem(t *testing.T) {
	tx, installation := &Tx{rows: btree.NewG(16, lessRow)}, &fleet.Installation{WireGuardKey: "key"}
	Installations.Put(tx, InstallationID, installation)
	// Each machine has joined with a token of its own name.
	members := map[string]*fleet.Member{
		"free":      nil,
		"claimed":   {},
		"installed": {Touched: true, Installer: "a"},
		"imported":  {Touched: true, Installer: "b", Imported: &fleet.ImportedImage{Schematic: "b"}},
		"upgraded":  {Touched: true, Installer: "a", Imported: &fleet.ImportedImage{Schematic: "b"}},
	}
	for id, member := range members {
		Resources(resource.JoinTokens.Type).Put(tx, id, resource.JoinTokens.New(id, &omni.JoinTokenSpec{Name: id}))
		Machines.Put(tx, id, &fleet.Machine{ID: id, JoinToken: id})
		if member != nil {
			Members.Put(tx, id, member)
		}
	}

	giveHomeTokens(tx)
	require.Equal(t, []string{"installed", "upgraded"}, ExposedTokens.IDs(tx))
	for id, member := range members {
		require.Equal(t, installation.HomeToken(), Machines.Get(tx, id).Origin.HomeToken)
		if member != nil {
			require.Equal(t, member.Touched, Members.Get(tx, id).HoldsJoinToken, id)
		}
	}
}
