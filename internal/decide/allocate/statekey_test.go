package allocate_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/decide/allocate"
	"github.com/roostmetal/roost/internal/model/fleet"
)

func TestAnEncryptedSetFirstTakesMachinesWithAStateKey(t *testing.T) {
	pool := []allocate.Machine{free("a", "1"), free("b", "2"), free("c", "1"), free("d", "1")}
	pool[2].Labels[resource.LabelStateKey], pool[3].Labels[resource.LabelStateKey] = "tpm", "tpm"
	for size, want := range map[int][]string{2: {"s:c", "s:d"}, 3: {"s:c", "s:d", "s:b"}} {
		set := classSet("s", size, func(s *fleet.Set) { s.NeedsStateKey, s.SpreadBy = true, "rack" })
		require.Equal(t, want, pairs(allocate.Allocate([]allocate.Set{set}, pool).Fill))
	}
}
