package store_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/client/siderov1"
	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/testkit/storetest"
	"github.com/roostmetal/roost/proto/omni"
)

func TestFormat2SeparatesTwinsAndEndsTheGrantsOfThoseWhoAreGone(t *testing.T) {
	s := storetest.Open(t)
	rule := func(account, cluster string) *omni.AccessPolicyRule {
		return &omni.AccessPolicyRule{Users: []string{siderov1.ServiceAccountIdentity(account)}, Clusters: []string{cluster}, Role: "Operator"}
	}
	policy := resource.AccessPolicies.New(resource.AccessPolicyID, &omni.AccessPolicySpec{
		Rules: []*omni.AccessPolicyRule{rule("ci", "prod"), rule("CI", "dev"), rule("Deploy", "prod"), rule("gone", "prod")},
	})
	require.NoError(t, s.Update(t.Context(), func(tx *store.Tx) error {
		store.Resources(policy.Type).Put(tx, policy.ID, policy)
		for _, name := range []string{"ci", "CI", "deploy"} {
			store.ServiceAccounts.Put(tx, name, &fleet.ServiceAccount{Name: name, Role: "None"})
		}
		return nil
	}))
	require.NoError(t, s.Update(t.Context(), store.MigrateGrants))
	require.Contains(t, intent.LapsedNames(s.Snapshot()), siderov1.ServiceAccountIdentity("gone"))
	require.NoError(t, s.Update(t.Context(), func(tx *store.Tx) error { return access.CreateAccount(tx, "gone", access.None, fleet.AccountKey{}) }))

	for name, want := range map[string][2]bool{"ci": {true, false}, "CI": {false, true}, "deploy": {true, false}, "gone": {false, false}} {
		caller, err := access.NewGuard(s, nil, nil).Resolve(access.Credential{Owner: name, Limit: access.Admin})
		require.NoError(t, err)
		require.Equal(t, want, [2]bool{caller.May(access.Operator, "prod"), caller.May(access.Operator, "dev")}, name)
	}
}
