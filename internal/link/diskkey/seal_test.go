package diskkey

import (
	"encoding/base64"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/model/fleet"
)

func TestASealedKeyOpensOnlyAsItIsAndOnlyHere(t *testing.T) {
	ours, holder := &fleet.Installation{WireGuardKey: "ours"}, owner{"machine", 7}
	sealed, err := seal(ours, holder, []byte("the disk's key"))
	require.NoError(t, err)
	found, key, err := unseal(ours, sealed)
	require.NoError(t, err)
	require.Equal(t, holder, found)
	require.Equal(t, "the disk's key", string(key))

	_, _, err = unseal(&fleet.Installation{WireGuardKey: "another"}, sealed)
	require.ErrorIs(t, err, errNotOurs)
	for i := range sealed {
		altered := slices.Clone(sealed)
		altered[i]++
		for _, bad := range [][]byte{altered, sealed[:i]} {
			_, _, err = unseal(ours, bad)
			require.ErrorIs(t, err, errNotOurs)
		}
	}
}

// Machines keep such bytes on their disks, so every later Roost must open them.
func TestAKeyOfFormatOneStillOpens(t *testing.T) {
	sealed, err := base64.StdEncoding.DecodeString("AQAAAAAAAAAHB21hY2hpbmUAAQIDBAUGBwgJCguxH6EU+YhhqS6MW9Oo6mNPXUd34/NMAbv+11EaZVM=")
	require.NoError(t, err)
	found, key, err := unseal(&fleet.Installation{WireGuardKey: "ours"}, sealed)
	require.NoError(t, err)
	require.Equal(t, owner{"machine", 7}, found)
	require.Equal(t, "the disk's key", string(key))
}
