package allocate

import (
	"slices"

	"github.com/roostmetal/roost/client/resource"
)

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
