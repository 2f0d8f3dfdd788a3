package policy

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"google.golang.org/protobuf/proto"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/client/siderov1"
	"github.com/roostmetal/roost/proto/omni"
)

// maxBytes bounds a policy, which every call consults.
const maxBytes = 256 << 10

// Finding is something wrong, or with Doubt only suspicious, about a policy.
type Finding struct {
	Message, Fix string
	Doubt        bool
}

type checker struct{ findings []Finding }

func (c *checker) refuse(fix, format string, args ...any) {
	c.findings = append(c.findings, Finding{Message: fmt.Sprintf(format, args...), Fix: fix})
}

func (c *checker) doubt(fix, format string, args ...any) {
	c.findings = append(c.findings, Finding{Message: fmt.Sprintf(format, args...), Fix: fix, Doubt: true})
}

// Check reads a policy and, if it is well formed, runs its tests.
func Check(spec *omni.AccessPolicySpec) []Finding {
	var c checker
	if size := proto.Size(spec); size > maxBytes {
		c.refuse(fmt.Sprintf("keep it to %d KiB by matching names or labels", maxBytes>>10), "is %d KiB large", size>>10)
		return c.findings
	}
	for _, name := range slices.Sorted(maps.Keys(spec.UserGroups)) {
		for i, user := range spec.UserGroups[name].GetUsers() {
			c.user(fmt.Sprintf("usergroups.%s.users[%d]", name, i), user)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(spec.ClusterGroups)) {
		for i, cluster := range spec.ClusterGroups[name].GetClusters() {
			where := fmt.Sprintf("clustergroups.%s.clusters[%d]", name, i)
			if (cluster.GetName() == "") == (cluster.GetMatch() == "") {
				c.refuse("give each its own item", "%s needs exactly one of name and match", where)
			}
			c.checkExact(where, cluster.GetName())
			c.glob(where, cluster.GetMatch())
		}
	}
	for i, rule := range spec.Rules {
		c.rule(fmt.Sprintf("rules[%d]", i), spec, rule)
	}
	if !slices.ContainsFunc(c.findings, func(f Finding) bool { return !f.Doubt }) {
		for i, test := range spec.Tests {
			c.test(fmt.Sprintf("tests[%d] %q", i, test.GetName()), spec, test)
		}
	}
	return c.findings
}

func (c *checker) user(where string, user *omni.AccessPolicyUserGroup_User) {
	if min(1, len(user.GetName()))+min(1, len(user.GetMatch()))+min(1, len(user.GetLabelSelectors())) != 1 {
		c.refuse("give each its own item", "%s needs exactly one of name, match and labelselectors", where)
	}
	c.address(where, user.GetName())
	c.glob(where, user.GetMatch())
	for _, selector := range user.GetLabelSelectors() {
		if query, err := resource.ParseSelector(selector); err != nil {
			c.refuse("", "%s: %v", where, err)
		} else if len(query.Terms) == 0 {
			c.refuse(`for everyone, use match: "*"`, "%s has an empty selector", where)
		}
	}
}

func (c *checker) unspaced(where, text string) {
	if strings.ContainsFunc(text, unicode.IsSpace) {
		c.refuse("give each name its own item", "%s: %q holds white space, and would match nothing", where, text)
	}
}

func (c *checker) glob(where, glob string) {
	c.unspaced(where, glob)
	if _, err := match(glob, ""); err != nil {
		c.refuse("use *, ? and [a-z]", "%s: the pattern %q is malformed", where, glob)
	}
}

// checkExact refuses a name with what only a pattern would have, and reports whether it passed.
func (c *checker) checkExact(where, name string) bool {
	c.unspaced(where, name)
	if strings.ContainsAny(name, "*?[") {
		c.refuse("a pattern goes under match, in a group", "%s: %q would be taken as an exact name", where, name)
		return false
	}
	return true
}

func (c *checker) address(where, name string) {
	if c.checkExact(where, name) && name != "" && !strings.Contains(name, "@") {
		c.doubt(fmt.Sprintf("a service account is %s, and a group %s%s", siderov1.ServiceAccountIdentity(name), groupPrefix, name),
			"%s: %q is no e-mail address, and matches nobody", where, name)
	}
}

func (c *checker) rule(where string, spec *omni.AccessPolicySpec, rule *omni.AccessPolicyRule) {
	c.subjects(where, "user", rule.GetUsers(), slices.Sorted(maps.Keys(spec.UserGroups)), c.address)
	c.subjects(where, "cluster", rule.GetClusters(), slices.Sorted(maps.Keys(spec.ClusterGroups)), func(where, name string) { c.checkExact(where, name) })
	groups := rule.GetKubernetes().GetImpersonate().GetGroups()
	if slices.ContainsFunc(groups, func(group string) bool { return group == "" || strings.ContainsFunc(group, unicode.IsControl) }) {
		c.refuse("remove it", "%s has a Kubernetes group that is empty or holds a control character", where)
	}
	if c.checkRole(where, rule.GetRole()) && rule.GetRole() == "" && len(groups) == 0 {
		c.doubt("give it a role or kubernetes.impersonate.groups", "%s grants nothing", where)
	}
}

func (c *checker) subjects(where, kind string, names, groups []string, checkName func(where, name string)) {
	if len(names) == 0 || slices.Contains(names, "") {
		c.refuse("list names, or "+groupPrefix+"NAME", "%s has no %ss, or an empty one", where, kind)
	}
	for _, name := range names {
		if group, is := strings.CutPrefix(name, groupPrefix); !is {
			checkName(where, name)
		} else if !slices.Contains(groups, group) {
			c.refuse(fmt.Sprintf("%sgroups has %q", kind, groups), "%s: there is no %s group %q", where, kind, group)
		}
	}
}

// checkRole refuses a role that cannot be granted, and reports whether it passed. An empty one does.
func (c *checker) checkRole(where, name string) bool {
	if _, ok := grantable(name); !ok && name != "" {
		c.refuse("use one of None, Reader, Operator, Admin", "%s: a policy cannot grant the role %q", where, name)
		return false
	}
	return true
}

// test compares only what a test states.
func (c *checker) test(where string, spec *omni.AccessPolicySpec, test *omni.AccessPolicyTest) {
	user, cluster, expected := test.GetUser().GetName(), test.GetCluster().GetName(), test.GetExpected()
	if user == "" || cluster == "" {
		c.refuse("set user.name and cluster.name", "%s names no user or no cluster", where)
		return
	}
	if expected.GetRole() == "" && expected.GetKubernetes() == nil {
		c.doubt("set expected.role, or expected.kubernetes.impersonate.groups", "%s expects nothing, so it cannot fail", where)
	}
	const fix = "correct the rules or the test"
	role, groups := For(spec, nil, Caller{Address: user, Labels: test.GetUser().GetLabels()}).On(cluster)
	if want := expected.GetRole(); c.checkRole(where, want) && want != "" && !strings.EqualFold(want, role.String()) {
		c.refuse(fix, "%s fails: %s gets the role %s on cluster %q, not %s", where, user, role, cluster, want)
	}
	want := slices.Compact(slices.Sorted(slices.Values(expected.GetKubernetes().GetImpersonate().GetGroups())))
	if expected.GetKubernetes() != nil && !slices.Equal(want, groups) {
		c.refuse(fix, "%s fails: %s gets the Kubernetes groups %q on cluster %q, not %q", where, user, groups, cluster, want)
	}
}
