// Package policy names the roles, and says what an AccessPolicy grants and whether one is fit to
// be stored.
//
// It does no I/O. Rules only add access, so their order does not matter, and whatever cannot be
// read matches nobody.
package policy

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/proto/omni"
)

const groupPrefix = "group/"

// Caller is whom a policy is asked about.
type Caller struct {
	// Address is an e-mail address, or a service account's.
	Address string
	Labels  resource.Labels
	// ExactCase makes the part before the @ match only as it is spelt.
	ExactCase bool
}

// fold returns an address or a pattern in the form in which it is compared.
func (c Caller) fold(address string) string {
	if !c.ExactCase {
		return strings.ToLower(address)
	}
	name, domain, found := strings.Cut(address, "@")
	if !found {
		return address
	}
	return name + "@" + strings.ToLower(domain)
}

// Grants is what a policy gives one caller. The zero value gives nothing.
type Grants struct {
	spec  *omni.AccessPolicySpec
	names fleet.GrantedNames
	rules []*omni.AccessPolicyRule
}

// For returns the grants to a caller. spec and names may be nil.
func For(spec *omni.AccessPolicySpec, names fleet.GrantedNames, caller Caller) Grants {
	address, lapsed := caller.fold(caller.Address), names[strings.ToLower(caller.Address)] == fleet.NameLapsed
	member := map[string]bool{}
	for name, group := range spec.GetUserGroups() {
		member[name] = slices.ContainsFunc(group.GetUsers(), func(user *omni.AccessPolicyUserGroup_User) bool {
			return picks(caller.fold(user.GetName()), caller.fold(user.GetMatch()), address, lapsed) || selects(user.GetLabelSelectors(), caller.Labels)
		})
	}
	grants := Grants{spec: spec, names: names}
	for _, rule := range spec.GetRules() {
		if slices.ContainsFunc(rule.GetUsers(), func(user string) bool {
			if group, is := strings.CutPrefix(user, groupPrefix); is {
				return member[group]
			}
			return picks(caller.fold(user), "", address, lapsed)
		}) {
			grants.rules = append(grants.rules, rule)
		}
	}
	return grants
}

// picks matches a subject with a name or a pattern. One whose name has lapsed fits only a pattern.
func picks(name, glob, subject string, lapsed bool) bool {
	if exact := exactName(name, glob); exact != "" {
		return exact == subject && !lapsed
	}
	matched, _ := match(glob, subject)
	return subject != "" && matched
}

// match also takes the shell's way to negate a class.
func match(glob, subject string) (bool, error) {
	return path.Match(strings.ReplaceAll(glob, "[!", "[^"), subject)
}

func selects(selectors []string, labels resource.Labels) bool {
	for _, selector := range selectors {
		if query, err := resource.ParseSelector(selector); err != nil || len(query.Terms) == 0 || !labels.Matches(query) {
			return false
		}
	}
	return len(selectors) > 0
}

// On returns the highest role that is granted on a cluster, and the Kubernetes groups, sorted.
func (g Grants) On(cluster string) (role Role, groups []string) {
	lapsed := g.names[cluster] == fleet.NameLapsed
	for _, rule := range g.rules {
		if g.hasCluster(rule, func(name, glob string) bool { return picks(name, glob, cluster, lapsed) }) {
			role = max(role, roleOf(rule))
			groups = append(groups, rule.GetKubernetes().GetImpersonate().GetGroups()...)
		}
	}
	slices.Sort(groups)
	return role, slices.Compact(groups)
}

func roleOf(rule *omni.AccessPolicyRule) Role {
	role, _ := grantable(rule.GetRole())
	return role
}

// hasCluster reports whether one of a rule's clusters, each a name or a pattern, is wanted.
func (g Grants) hasCluster(rule *omni.AccessPolicyRule, wanted func(name, glob string) bool) bool {
	return slices.ContainsFunc(rule.GetClusters(), func(name string) bool {
		group, is := strings.CutPrefix(name, groupPrefix)
		if !is {
			return wanted(name, "")
		}
		return slices.ContainsFunc(g.spec.GetClusterGroups()[group].GetClusters(), func(member *omni.AccessPolicyClusterGroup_Cluster) bool {
			return wanted(member.GetName(), member.GetMatch())
		})
	})
}

// OperateByName reports whether a rule that has a cluster's exact name lets the caller change it.
func (g Grants) OperateByName(cluster string) bool {
	return slices.ContainsFunc(g.rules, func(rule *omni.AccessPolicyRule) bool {
		return roleOf(rule) >= Operator && g.hasCluster(rule, func(name, glob string) bool { return exactName(name, glob) == cluster })
	})
}

// Highest returns the highest role that is granted on any cluster.
func (g Grants) Highest() Role {
	highest := None
	for _, rule := range g.rules {
		highest = max(highest, roleOf(rule))
	}
	return highest
}

// Role is a level of access. Each includes those before it.
type Role int

// Omni's roles.
const (
	None Role = iota
	InfraProvider
	Reader
	Auditor
	Operator
	Admin
)

var roleNames = []string{"None", "InfraProvider", "Reader", "Auditor", "Operator", "Admin"}

func (r Role) String() string { return roleNames[r] }

// ParseRole reads a role's name in any case.
func ParseRole(name string) (Role, error) {
	at := slices.IndexFunc(roleNames, func(known string) bool { return strings.EqualFold(known, name) })
	if at < 0 {
		return None, fmt.Errorf("there is no role %q; use one of %s", name, strings.Join(roleNames, ", "))
	}
	return Role(at), nil
}

// grantable reads a role that a policy's rule may grant. Any other name gives None.
func grantable(name string) (role Role, ok bool) {
	role, err := ParseRole(name)
	if err != nil || role == InfraProvider || role == Auditor {
		return None, false
	}
	return role, true
}
