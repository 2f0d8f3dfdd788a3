package api_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/proto/cosi"
	"github.com/roostmetal/roost/proto/omni"
	"github.com/roostmetal/roost/proto/roost"
)

const ada = "ada@example.com"

// roleOn returns what a user or a service account may do on a cluster.
func (f *fixture) roleOn(name, cluster string) string {
	f.t.Helper()
	caller, err := access.NewGuard(f.Store(), nil, nil).Resolve(access.Credential{Owner: name, Person: name == ada, Limit: access.Admin})
	require.NoError(f.t, err)
	return caller.RoleOn(cluster).String()
}

func (f *fixture) createAccount(name string) error {
	return second(f.Admin.Management().CreateServiceAccount(f.ctx, name, client.ServiceAccountOptions{Role: "None", Lifetime: time.Hour}))
}

func (f *fixture) renewGrants(name string) {
	f.t.Helper()
	lapsed, err := f.Admin.LapsedGrants(f.ctx, name)
	require.NoError(f.t, err)
	require.Len(f.t, lapsed, 1)
	require.NoError(f.t, f.Admin.RenewGrants(f.ctx, lapsed[0]))
}

func bareCluster(name string) *cosi.Resource { return clusterOf(name, someMachine)[0] }

func TestAccountsCannotDifferOnlyInCase(t *testing.T) {
	f := start(t)
	require.NoError(t, f.createAccount("ci"))
	requireCode(t, codes.AlreadyExists, f.createAccount("CI"))
	require.NoError(t, second(f.Admin.Providers().Create(f.ctx, "vms", time.Hour)))
	requireCode(t, codes.AlreadyExists, second(f.Admin.Providers().Create(f.ctx, "VMs", time.Hour)))
}

func TestGrantsDoNotPassToTheNextHolderOfAName(t *testing.T) {
	f := start(t)
	policy := policyOf(grant("ci", "Operator", "prod"), &omni.AccessPolicyRule{Users: []string{"Ada@example.com"}, Clusters: []string{"prod"}, Role: "Operator"})
	f.apply(policy)
	createBoth := func(account string) {
		require.NoError(t, second(f.Admin.Users().Create(f.ctx, ada, "None")))
		require.NoError(t, f.createAccount(account))
	}
	createBoth("ci")
	require.Equal(t, "Operator", f.roleOn(ada, "prod"), "a grant may come before its user")
	require.Equal(t, "Operator", f.roleOn("ci", "prod"))

	require.NoError(t, f.Admin.Users().Delete(f.ctx, ada))
	require.NoError(t, f.Admin.Management().DestroyServiceAccount(f.ctx, "ci"))
	createBoth("CI")
	require.Equal(t, "None", f.roleOn(ada, "prod"))
	require.Equal(t, "None", f.roleOn("CI", "prod"))

	t.Log("the policy is deleted, and applied again from Git")
	require.NoError(t, f.destroy(policy, ""))
	require.Len(t, f.apply(policy).Warnings, 2)
	require.Equal(t, "None", f.roleOn(ada, "prod"))

	t.Log("an Admin passes on what was shown, to one holder")
	lapsed, err := f.Admin.LapsedGrants(f.ctx, "ADA@example.com")
	require.NoError(t, err)
	require.Equal(t, []string{"Ada@example.com on prod: Operator"}, lapsed[0].Rules)
	require.NoError(t, f.Admin.Users().Delete(f.ctx, ada))
	requireCode(t, codes.FailedPrecondition, f.Admin.RenewGrants(f.ctx, lapsed[0]))
	f.renewGrants(ada)
	for _, want := range []string{"Operator", "None"} {
		require.NoError(t, second(f.Admin.Users().Create(f.ctx, ada, "None")))
		require.Equal(t, want, f.roleOn(ada, "prod"))
		require.NoError(t, f.Admin.Users().Delete(f.ctx, ada))
	}
	require.Equal(t, "None", f.roleOn("CI", "prod"))
	require.Len(t, f.audited(&client.AuditFilter{Search: "renew the grants of " + ada}), 2)
}

func TestAnAccountsGrantsAreRenewedByItsShortName(t *testing.T) {
	f := start(t)
	f.apply(policyOf(grant("ci", "Operator", "prod")))
	require.NoError(t, f.createAccount("ci"))
	require.NoError(t, f.Admin.Management().DestroyServiceAccount(f.ctx, "ci"))
	require.NoError(t, f.createAccount("ci"))

	f.renewGrants("ci")
	require.Equal(t, "Operator", f.roleOn("ci", "prod"))
}

func TestGrantsDoNotPassToAnothersClusterOfTheSameName(t *testing.T) {
	f := start(t)
	team, _ := f.as("None")
	f.apply(bareCluster("lab"), policyOf(grant("test-none", "Operator", "lab")))
	remove := &roost.ApplyRequest{Remove: []*roost.ResourceRef{{Type: resource.Clusters.Type, Id: "lab"}}}

	require.NoError(t, second(team.roost.Apply(f.ctx, remove)))
	team.apply(bareCluster("lab"))
	require.Equal(t, "Operator", f.roleOn("test-none", "lab"), "a team may rebuild its own cluster")

	require.NoError(t, second(f.roost.Apply(f.ctx, remove)))
	require.Len(t, f.apply(bareCluster("lab")).Warnings, 1)
	require.Equal(t, "None", f.roleOn("test-none", "lab"))
	f.renewGrants("lab")
	require.Equal(t, "Operator", f.roleOn("test-none", "lab"))
}
