package access

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/client/siderov1"
	"github.com/roostmetal/roost/internal/auth/audit"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/testkit/storetest"
	"github.com/roostmetal/roost/proto/omni"
)

var update = flag.Bool("update", false, "write who may touch which type to testdata")

// everyCaller returns an anonymous caller, one of each role, and one for each role that the
// AccessPolicy can grant on the cluster prod, which has the machine m1.
func everyCaller(t *testing.T) []Caller {
	accounts := []*fleet.ServiceAccount{{Name: "infra-provider:p", Role: "InfraProvider"}}
	for _, role := range []string{"None", "Reader", "Auditor", "Operator", "Admin"} {
		accounts = append(accounts, &fleet.ServiceAccount{Name: role, Role: role})
	}
	granted := &omni.AccessPolicySpec{}
	for _, role := range []string{"Reader", "Operator", "Admin"} {
		name := "prod-" + role
		accounts = append(accounts, &fleet.ServiceAccount{Name: name, Role: "None"})
		granted.Rules = append(granted.Rules, &omni.AccessPolicyRule{
			Users: []string{siderov1.ServiceAccountIdentity(name)}, Clusters: []string{"prod"}, Role: role,
		})
	}
	node := resource.MachineSetNodes.New("m1", &omni.MachineSetNodeSpec{})
	node.Labels[resource.LabelCluster] = "prod"
	s := storetest.Open(t)
	require.NoError(t, s.Update(t.Context(), func(tx *store.Tx) error {
		for _, account := range accounts {
			store.ServiceAccounts.Put(tx, account.Name, account)
		}
		for _, r := range []*resource.Resource{node, resource.AccessPolicies.New(resource.AccessPolicyID, granted)} {
			store.Resources(r.Type).Put(tx, r.ID, r)
		}
		return nil
	}))
	callers := []Caller{{}}
	for _, account := range accounts {
		caller, err := resolve(s, Credential{Owner: account.Name, Limit: Admin}, nil)
		require.NoError(t, err)
		callers = append(callers, *caller)
	}
	return callers
}

// allowed names the callers who may touch a type. Behind those who may touch only some of its
// resources it says which.
func allowed(callers []Caller, verb Verb, fullType string) string {
	samples := []struct {
		name, id string
		labels   resource.Labels
	}{
		{"unrelated", "x", nil},
		{"named", "prod", nil},
		{"labelled", "x", resource.Labels{resource.LabelCluster: "prod"}},
		{"labelled+machine", "x", resource.Labels{resource.LabelCluster: "prod", resource.LabelMachine: "m1"}},
		{"machine", "m1", nil},
	}
	var names []string
	for _, caller := range callers {
		var which []string
		for _, sample := range samples {
			r := &resource.Resource{Metadata: resource.Metadata{Type: fullType, ID: sample.id, Labels: sample.labels}}
			if caller.mayTouch(nil, verb, fullType, r) {
				which = append(which, sample.name)
			}
		}
		switch {
		case len(which) == len(samples):
			names = append(names, fmt.Sprintf("%q", caller.Name))
		case len(which) > 0 || caller.mayTouch(nil, verb, fullType, nil):
			names = append(names, fmt.Sprintf("%q%v", caller.Name, which))
		}
	}
	return strings.Join(names, " ")
}

// The file is kept apart from the registry, so that opening a type further shows in a review.
func TestWhoMayTouchWhichType(t *testing.T) {
	callers, types := everyCaller(t), []string{"Unknowns.roost.dev"}
	for _, def := range resource.Definitions() {
		types = append(types, def.Type)
	}
	var lines []string
	for _, fullType := range slices.Sorted(slices.Values(types)) {
		for _, verb := range []Verb{Read, Write} {
			lines = append(lines, strings.TrimSpace(fmt.Sprintf("%s %s: %s", fullType, verb, allowed(callers, verb, fullType))))
		}
		if TargetOf(t.Context(), audit.Update, &resource.Resource{Metadata: resource.Metadata{Type: fullType, ID: "x"}}).ID == "" {
			lines = append(lines, fullType+" keeps its IDs out of the audit log")
		}
	}
	got, path := strings.Join(lines, "\n")+"\n", "testdata/matrix.txt"
	if *update {
		require.NoError(t, os.WriteFile(path, []byte(got), 0o644))
	}
	want, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, string(want), got, "if this is meant, run with -update")
}
