package policy_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/policy"
	"github.com/roostmetal/roost/internal/testkit/testtool"
	"github.com/roostmetal/roost/proto/omni"
)

// example returns the example policy, with one piece of its text replaced.
func example(t *testing.T, from, to string) *omni.AccessPolicySpec {
	text, err := os.ReadFile(filepath.Join(testtool.Root(), "examples/access/policy.yaml"))
	require.NoError(t, err)
	require.Contains(t, string(text), from)
	parsed, err := resource.Parse("policy.yaml", []byte(strings.Replace(string(text), from, to, 1)))
	require.NoError(t, err)
	return resource.AccessPolicies.Spec(parsed[0].Resource)
}

func TestGrants(t *testing.T) {
	spec := example(t, "  tests:", `    - {users: [Lead@Example.com], clusters: [prod, group/test], role: admin, kubernetes: {impersonate: {groups: [viewers, leads]}}}
  tests:`)
	require.Empty(t, policy.Check(spec))
	apps := resource.Labels{"team": "apps"}
	for _, tt := range []struct {
		user          string
		labels        resource.Labels
		cluster, want string
	}{
		{"a@dev.example.com", nil, "dev-1", "Operator []"},
		{"A@DEV.example.com", nil, "staging", "Operator []"},
		{"ci@serviceaccount.omni.sidero.dev", nil, "prod", "Reader [viewers]"},
		{"b@example.com", apps, "prod", "Reader [viewers]"},
		{"lead@example.com", apps, "prod", "Admin [leads viewers]"},
		{"b@example.com", resource.Labels{"team": "sales"}, "prod", "None []"},
		{"a@dev.example.com.example.org", nil, "dev-1", "None []"},
		{"a@dev.example.com", nil, "prod-2", "None []"},
		{"a@dev.example.com", nil, "group/test", "None []"},
		{"a@dev.example.com", nil, "", "None []"},
		{"", nil, "dev-1", "None []"},
	} {
		role, groups := policy.For(spec, nil, policy.Caller{Address: tt.user, Labels: tt.labels}).On(tt.cluster)
		require.Equal(t, tt.want, fmt.Sprint(role, " ", groups), "%s on %q", tt.user, tt.cluster)
	}
	require.Equal(t, policy.Operator, policy.For(spec, nil, policy.Caller{Address: "b@example.com", Labels: apps}).Highest())
	require.Equal(t, policy.None, policy.For(nil, nil, policy.Caller{Address: "b@example.com", Labels: apps}).Highest())
	role, _ := policy.For(example(t, "dev-*", "'[!p]*'"), nil, policy.Caller{Address: "b@example.com", Labels: apps}).On("prod")
	require.Equal(t, policy.Reader, role)
}

func TestMistakesAreNamed(t *testing.T) {
	for _, tt := range []struct {
		from, to, want string
		doubt          bool
	}{
		{"role: Reader", "role: Operator", `"developers only look at prod" fails: someone@example.com gets the role Operator on cluster "prod", not Reader`, false},
		{"groups: [viewers]", "groups: [viewers, root]", `gets the Kubernetes groups ["root" "viewers"]`, false},
		{"role: Operator", "role: Auditor", `rules[0]: a policy cannot grant the role "Auditor"`, false},
		{"group/test", "group/tset", `rules[0]: there is no cluster group "tset"`, false},
		{"[group/developers]", "[]", "rules[0] has no users", false},
		{"[prod]", "[prod-*]", `rules[1]: "prod-*" would be taken as an exact name`, false},
		{"[prod]", "[prod staging]", `"prod staging" holds white space`, false},
		{"dev-*", "dev-[", `clustergroups.test.clusters[0]: the pattern "dev-[" is malformed`, false},
		{"- name: staging", "- {name: staging, match: s*}", "clustergroups.test.clusters[1] needs exactly one", false},
		{"- name: ci@", "  name: ci@", "usergroups.developers.users[1] needs exactly one", false},
		{"- team=apps", "- ' '", "has an empty selector", false},
		{"- team=apps", "- team=(", "cannot read", false},
		{"        name: prod", "        name: ''", "names no user or no cluster", false},
		{"ci@serviceaccount.omni.sidero.dev", "ci", `"ci" is no e-mail address`, true},
		{"      role: Operator\n", "", "rules[0] grants nothing", true},
	} {
		findings := policy.Check(example(t, tt.from, tt.to))
		require.Len(t, findings, 1, tt.want)
		require.Contains(t, findings[0].Message, tt.want)
		require.Equal(t, tt.doubt, findings[0].Doubt, tt.want)
	}
}

func TestOnlyPatternsReachALapsedName(t *testing.T) {
	type users = []*omni.AccessPolicyUserGroup_User
	type clusters = []*omni.AccessPolicyClusterGroup_Cluster
	const ada = "ada@example.com"
	for _, tt := range []struct {
		users    users
		clusters clusters
		want     string
	}{
		{users{{Name: "Ada@example.com"}}, clusters{{Name: "prod"}}, "None"},
		{users{{Match: ada}}, clusters{{Match: "prod"}}, "None"},
		{users{{Match: "*@example.com"}}, clusters{{Match: "prod*"}}, "Reader"},
	} {
		spec := &omni.AccessPolicySpec{
			UserGroups:    map[string]*omni.AccessPolicyUserGroup{"u": {Users: tt.users}},
			ClusterGroups: map[string]*omni.AccessPolicyClusterGroup{"c": {Clusters: tt.clusters}},
			Rules:         []*omni.AccessPolicyRule{{Users: []string{"group/u"}, Clusters: []string{"group/c"}, Role: "Reader"}},
		}
		for _, name := range []string{ada, "prod"} {
			for state, want := range map[fleet.NameState]string{fleet.NameHeld: "Reader", fleet.NameLapsed: tt.want} {
				role, _ := policy.For(spec, fleet.GrantedNames{name: state}, policy.Caller{Address: ada}).On("prod")
				require.Equal(t, want, role.String(), "%s is %s in %v", name, state, spec)
			}
			byName := tt.want == "None"
			require.Equal(t, byName, len(policy.NamesOf(spec).Rules(name)) == 1)
		}
	}
}
