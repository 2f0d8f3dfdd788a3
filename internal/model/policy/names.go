package policy

import (
	"maps"
	"slices"
	"strings"

	"github.com/roostmetal/roost/proto/omni"
)

// IsAddress tells a user's or a service account's name from a cluster's.
func IsAddress(name string) bool { return strings.Contains(name, "@") }

// exactName returns the one name that an item of a group stands for, or "" for a pattern. A match
// without a wildcard is a name.
func exactName(name, glob string) string {
	if glob != "" && !strings.ContainsAny(glob, `*?[\`) {
		return glob
	}
	return name
}

// Fold returns a name as it is stored: an address in lower case, a cluster's as it is.
func Fold(name string) string {
	if IsAddress(name) {
		return strings.ToLower(name)
	}
	return name
}

// side is the users or the clusters of a policy.
type side struct {
	addresses bool
	// groups has the exact names in each group.
	groups  map[string][]string
	itemsOf func(*omni.AccessPolicyRule) []string
}

func sidesOf(spec *omni.AccessPolicySpec) []side {
	users := side{addresses: true, groups: map[string][]string{}, itemsOf: (*omni.AccessPolicyRule).GetUsers}
	for name, group := range spec.GetUserGroups() {
		for _, user := range group.GetUsers() {
			users.groups[name] = append(users.groups[name], exactName(user.GetName(), user.GetMatch()))
		}
	}
	clusters := side{groups: map[string][]string{}, itemsOf: (*omni.AccessPolicyRule).GetClusters}
	for name, group := range spec.GetClusterGroups() {
		for _, cluster := range group.GetClusters() {
			clusters.groups[name] = append(clusters.groups[name], exactName(cluster.GetName(), cluster.GetMatch()))
		}
	}
	return []side{users, clusters}
}

// expand returns the folded names that an item of a rule stands for.
func (s side) expand(item string) (names []string) {
	members := []string{item}
	if group, isGroup := strings.CutPrefix(item, groupPrefix); isGroup {
		members = s.groups[group]
	}
	for _, name := range members {
		if name != "" && IsAddress(name) == s.addresses {
			names = append(names, Fold(name))
		}
	}
	return names
}

// Names has, for each folded name that a policy's rules have exactly, the items that stand for it.
// An item is the name itself or a group, and comes with the rules that have it.
type Names map[string][][]*omni.AccessPolicyRule

// NamesOf finds the users, service accounts and clusters that a policy names. spec may be nil.
func NamesOf(spec *omni.AccessPolicySpec) Names {
	names := Names{}
	for _, s := range sidesOf(spec) {
		rulesWith := map[string][]*omni.AccessPolicyRule{}
		for _, rule := range spec.GetRules() {
			for _, item := range s.itemsOf(rule) {
				rulesWith[item] = append(rulesWith[item], rule)
			}
		}
		for _, item := range slices.Sorted(maps.Keys(rulesWith)) {
			for _, name := range s.expand(item) {
				names[name] = append(names[name], rulesWith[item])
			}
		}
	}
	return names
}

// Rules returns the rules that have a folded name.
func (n Names) Rules(name string) []*omni.AccessPolicyRule { return slices.Concat(n[name]...) }
