package allocate_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/decide/allocate"
	"github.com/roostmetal/roost/internal/model/fleet"
)

func free(id, rack string) allocate.Machine {
	return allocate.Machine{ID: id, Usable: true, Preferred: true, Labels: resource.Labels{"any": "", "rack": rack}}
}

func classSet(id string, size int, change func(*fleet.Set)) allocate.Set {
	set := &fleet.Set{ID: id, Class: "class", Selectors: []string{"any"}, Size: size}
	if change != nil {
		change(set)
	}
	return allocate.Set{Set: set}
}

func pairs(assignments []allocate.Assignment) (all []string) {
	for _, a := range assignments {
		all = append(all, a.Set.ID+":"+a.Machine)
	}
	return all
}

func TestControlPlanesThenFixedSizesThenUnlimited(t *testing.T) {
	result := allocate.Allocate([]allocate.Set{
		classSet("a-rest", 0, func(s *fleet.Set) { s.Unlimited = true }),
		classSet("b-fixed", 1, nil),
		classSet("c-planes", 1, func(s *fleet.Set) { s.ControlPlane = true }),
	}, []allocate.Machine{free("1", ""), free("2", ""), free("3", ""), free("4", "")})
	require.Equal(t, []string{"c-planes:1", "b-fixed:2", "a-rest:3", "a-rest:4"}, pairs(result.Fill))
}

func TestPassesOverWhatCannotOrShouldNotBeUsed(t *testing.T) {
	offline, reserved, doubtful, other := free("1", ""), free("2", ""), free("3", ""), free("4", "")
	offline.Usable, reserved.Labels[resource.LabelNoManualAllocation], doubtful.Preferred, other.Labels = false, "", false, nil
	pool := []allocate.Machine{offline, reserved, doubtful, other, free("5", "")}
	require.Equal(t, []string{"set:5", "set:3"}, pairs(allocate.Allocate([]allocate.Set{classSet("set", 5, nil)}, pool).Fill))
}

func TestSpreadsOverALabelAroundItsMembers(t *testing.T) {
	set := classSet("set", 3, func(s *fleet.Set) { s.SpreadBy = "rack" })
	member := free("0", "a")
	member.Claimed = true
	set.Nodes = []allocate.Machine{member}
	pool := []allocate.Machine{free("1", "a"), free("2", ""), free("3", "b"), free("4", "b"), free("5", "c")}
	require.Equal(t, []string{"set:3", "set:5"}, pairs(allocate.Allocate([]allocate.Set{set}, pool).Fill))
}

func TestShrinksWhereItCostsLeast(t *testing.T) {
	member := func(id string, age time.Duration, change func(*allocate.Machine)) allocate.Machine {
		m := allocate.Machine{ID: id, Claimed: true, Health: fleet.HealthReady, Since: time.Unix(1e9, 0).Add(-age)}
		change(&m)
		return m
	}
	set := classSet("set", 0, nil)
	set.Nodes = []allocate.Machine{
		member("leader", 0, func(m *allocate.Machine) { m.Leader = true }),
		member("locked", 0, func(m *allocate.Machine) { m.Locked, m.Health = true, fleet.HealthDown }),
		member("old", time.Hour, func(*allocate.Machine) {}),
		member("new", time.Minute, func(*allocate.Machine) {}),
		member("offline", 3*time.Hour, func(m *allocate.Machine) { m.Offline, m.Health = true, fleet.HealthDown }),
		member("broken", 2*time.Hour, func(m *allocate.Machine) { m.Health = fleet.HealthDown }),
	}
	require.Equal(t, []string{"set:offline", "set:broken", "set:new", "set:old", "set:leader"}, pairs(allocate.Allocate([]allocate.Set{set}, nil).Drop))
}

func TestAClaimSurvivesItsLabels(t *testing.T) {
	set := classSet("set", 1, nil)
	set.Nodes = []allocate.Machine{{ID: "relabelled", Claimed: true}}
	require.Zero(t, allocate.Allocate([]allocate.Set{set}, []allocate.Machine{free("1", "")}))
}

func TestNoMachineGoesTwiceAndOrderDoesNotMatter(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		var sets []allocate.Set
		var pool []allocate.Machine
		for i := range random.IntN(5) {
			sets = append(sets, classSet(fmt.Sprint("set", i), random.IntN(4), func(s *fleet.Set) {
				s.ControlPlane, s.Unlimited, s.SpreadBy = random.IntN(3) == 0, random.IntN(4) == 0, "rack"
				s.Selectors = []string{fmt.Sprint("rack != ", random.IntN(4))}
			}))
		}
		for i := range random.IntN(10) {
			pool = append(pool, free(fmt.Sprint(i), fmt.Sprint(random.IntN(3))))
		}
		result := allocate.Allocate(sets, pool)
		taken, sizes := map[string]bool{}, map[string]int{}
		for _, a := range result.Fill {
			require.False(t, taken[a.Machine])
			taken[a.Machine] = true
			sizes[a.Set.ID]++
			require.True(t, a.Set.Unlimited || sizes[a.Set.ID] <= a.Set.Size)
		}
		slices.Reverse(sets)
		slices.Reverse(pool)
		require.Equal(t, pairs(result.Fill), pairs(allocate.Allocate(sets, pool).Fill))
	}
}

func TestAnEncryptedSetFirstTakesMachinesWithAStateKey(t *testing.T) {
	pool := []allocate.Machine{free("a", "1"), free("b", "2"), free("c", "1"), free("d", "1")}
	pool[2].Labels[resource.LabelStateKey], pool[3].Labels[resource.LabelStateKey] = "tpm", "tpm"
	for size, want := range map[int][]string{2: {"s:c", "s:d"}, 3: {"s:c", "s:d", "s:b"}} {
		set := classSet("s", size, func(s *fleet.Set) { s.NeedsStateKey, s.SpreadBy = true, "rack" })
		require.Equal(t, want, pairs(allocate.Allocate([]allocate.Set{set}, pool).Fill))
	}
}
