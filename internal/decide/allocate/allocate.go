// Package allocate decides which machine goes to which set, for the whole fleet at once.
//
// It reads no clock, store or network, and equal inputs give equal results. Named machines come
// first, then control planes, then sets of a fixed size, then unlimited ones. It never takes a
// machine away because its labels changed: only a smaller size does that.
package allocate

import (
	"cmp"
	"slices"
	"time"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/proto/cosi"
)

// Machine is one machine as the allocator sees it.
type Machine struct {
	ID     string
	Labels resource.Labels
	// Claimed means that a cluster holds it, and Usable that one could.
	Claimed, Usable bool
	// Preferred means that it can be installed without anyone choosing a disk.
	Preferred bool
	// Obstacle says what keeps a set from taking it, or returns nil. It is nil if nothing could.
	Obstacle func(*fleet.Set) *fleet.Wait

	// These order the members of a set that shrinks.
	Locked, Leader, Offline bool
	Health                  fleet.Health
	Since                   time.Time
}

// Set is a set that may change now, with the machines that it is meant to keep.
type Set struct {
	*fleet.Set
	Nodes []Machine
}

// Assignment ties a machine to a set.
type Assignment struct {
	Set     *fleet.Set
	Machine string
}

// Result is what should change.
type Result struct {
	// Claim has a node already. Fill needs one as well as the claim.
	Claim, Fill []Assignment
	// Drop should leave its set.
	Drop []Assignment
	// Passed has the machines that a set would still take, but for an obstacle. It changes nothing.
	Passed []Passed
}

// Passed is a machine that a set has passed over, and why.
type Passed struct {
	Set  *fleet.Set
	Wait fleet.Wait
}

// ByCluster splits a result into the parts that concern one cluster each.
func (r Result) ByCluster() map[string]Result {
	parts := map[string]Result{}
	split := func(all []Assignment, list func(*Result) *[]Assignment) {
		for _, a := range all {
			part := parts[a.Set.Cluster]
			*list(&part) = append(*list(&part), a)
			parts[a.Set.Cluster] = part
		}
	}
	split(r.Claim, func(part *Result) *[]Assignment { return &part.Claim })
	split(r.Fill, func(part *Result) *[]Assignment { return &part.Fill })
	split(r.Drop, func(part *Result) *[]Assignment { return &part.Drop })
	return parts
}

// Wants reports whether a set would take another machine.
func (s Set) Wants() bool { return len(s.Selectors) > 0 && s.hasRoomBeside(nil) }

func (s Set) hasRoomBeside(picked []string) bool {
	return s.Unlimited || len(s.Nodes)+len(picked) < s.Size
}

// Allocate fills and trims the sets. pool holds the machines that no node names.
func Allocate(sets []Set, pool []Machine) Result {
	sets, pool = slices.Clone(sets), slices.Clone(pool)
	slices.SortFunc(sets, func(a, b Set) int {
		return cmp.Or(cmp.Compare(priority(a), priority(b)), a.Created.Compare(b.Created), cmp.Compare(a.ID, b.ID))
	})
	pool = slices.DeleteFunc(pool, func(m Machine) bool {
		return m.Claimed || !m.Usable || m.Labels.Has(resource.LabelNoManualAllocation)
	})
	slices.SortFunc(pool, func(a, b Machine) int { return cmp.Or(trueFirst(a.Preferred, b.Preferred), cmp.Compare(a.ID, b.ID)) })

	var result Result
	taken := map[string]bool{}
	for _, set := range sets {
		for _, node := range set.Nodes {
			if !node.Claimed && node.Usable {
				result.Claim = append(result.Claim, Assignment{set.Set, node.ID})
			}
		}
		if set.Wants() {
			picked, passed := fillByStateKey(set, pool, taken)
			if set.hasRoomBeside(picked) {
				result.Passed = append(result.Passed, passed...)
			}
			for _, id := range picked {
				result.Fill = append(result.Fill, Assignment{set.Set, id})
			}
		} else if set.Class != "" && !set.Unlimited {
			for _, id := range surplus(set) {
				result.Drop = append(result.Drop, Assignment{set.Set, id})
			}
		}
	}
	return result
}

func priority(set Set) int {
	switch {
	case set.ControlPlane && !set.Unlimited:
		return 0
	case !set.Unlimited:
		return 1
	case set.ControlPlane:
		return 2
	default:
		return 3
	}
}

// fill takes matching machines, each time from the zone that the set has least of.
func fill(set Set, pool []Machine, taken map[string]bool) (picked []string, passed []Passed) {
	var queries []*cosi.LabelQuery
	for _, selector := range set.Selectors {
		if query, err := resource.ParseSelector(selector); err == nil {
			queries = append(queries, query)
		}
	}
	if len(queries) == 0 {
		return nil, nil
	}
	var zones []string
	matches := map[string][]string{}
	for _, m := range pool {
		// A control plane gets the cluster's keys, and anyone may have had that token.
		barred := set.ControlPlane && m.Labels.Has(resource.LabelExposedToken)
		if zone := set.zone(m); !taken[m.ID] && !barred && m.Labels.MatchesAny(queries) {
			if m.Obstacle != nil {
				if wait := m.Obstacle(set.Set); wait != nil {
					passed = append(passed, Passed{set.Set, *wait})
					continue
				}
			}
			if matches[zone] == nil {
				zones = append(zones, zone)
			}
			matches[zone] = append(matches[zone], m.ID)
		}
	}
	for count := set.zoneCounts(); len(zones) > 0 && set.hasRoomBeside(picked); {
		// A machine without the label could be anywhere, so it goes last among equals.
		zone := slices.MinFunc(zones, func(a, b string) int { return cmp.Or(cmp.Compare(count[a], count[b]), trueFirst(a != "", b != "")) })
		id := matches[zone][0]
		picked, taken[id] = append(picked, id), true
		count[zone]++
		if matches[zone] = matches[zone][1:]; len(matches[zone]) == 0 {
			zones = slices.DeleteFunc(zones, func(z string) bool { return z == zone })
		}
	}
	return picked, passed
}

// surplus picks the members whose loss costs least. It never picks a locked one.
func surplus(set Set) []string {
	candidates := slices.DeleteFunc(slices.Clone(set.Nodes), func(m Machine) bool { return m.Locked })
	count := set.zoneCounts()
	var dropped []string
	for len(set.Nodes)-len(dropped) > set.Size && len(candidates) > 0 {
		worst := slices.MinFunc(candidates, func(a, b Machine) int {
			return cmp.Or(trueFirst(a.Offline, b.Offline), cmp.Compare(a.Health, b.Health), cmp.Compare(count[set.zone(b)], count[set.zone(a)]),
				trueFirst(!a.Leader, !b.Leader), b.Since.Compare(a.Since), cmp.Compare(b.ID, a.ID))
		})
		dropped = append(dropped, worst.ID)
		count[set.zone(worst)]--
		candidates = slices.DeleteFunc(candidates, func(m Machine) bool { return m.ID == worst.ID })
	}
	return dropped
}

func (s Set) zone(m Machine) string { return m.Labels[s.SpreadBy] }

func (s Set) zoneCounts() map[string]int {
	count := map[string]int{}
	for _, m := range s.Nodes {
		count[s.zone(m)]++
	}
	return count
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	default:
		return 1
	}
}

// fillByStateKey is fill, but a set that needs a key for STATE first takes the machines that have
// one, whatever their zone: the others would only wait.
func fillByStateKey(set Set, pool []Machine, taken map[string]bool) ([]string, []Passed) {
	if !set.NeedsStateKey {
		return fill(set, pool, taken)
	}
	keyed := slices.DeleteFunc(slices.Clone(pool), func(m Machine) bool { return taken[m.ID] || !m.Labels.Has(resource.LabelStateKey) })
	picked, _ := fill(set, keyed, taken)
	set.Nodes = slices.Concat(set.Nodes, slices.DeleteFunc(keyed, func(m Machine) bool { return !taken[m.ID] }))
	others, passed := fill(set, pool, taken)
	return append(picked, others...), passed
}
