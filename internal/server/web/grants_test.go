package web_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/testkit/logintest"
	"github.com/roostmetal/roost/internal/testkit/servertest"
	"github.com/roostmetal/roost/proto/omni"
)

func TestAReadersDownloadHasNoSecretsAndLapsedGrantsArePassedOn(t *testing.T) {
	t.Parallel()
	s := servertest.Start(t)
	declare(t, s, "prod", "00000000-0000-4000-8000-00000000000a", resource.Person)
	patch := resource.ConfigPatches.New("env", &omni.ConfigPatchSpec{Data: "machine: {env: {API_TOKEN: hunter2}}"})
	patch.Labels[resource.LabelCluster] = "prod"
	policy := resource.AccessPolicies.New(resource.AccessPolicyID, &omni.AccessPolicySpec{
		Rules: []*omni.AccessPolicyRule{{Users: []string{"ada@example.com"}, Clusters: []string{"prod"}, Role: "Operator"}},
	})
	_, err := s.Admin.Resources().Apply(t.Context(), client.ApplyRequest{Resources: []*resource.Resource{patch, policy}})
	require.NoError(t, err)
	_, err = s.Admin.Users().Create(t.Context(), "ada@example.com", "None")
	require.NoError(t, err)
	require.NoError(t, s.Admin.Users().Delete(t.Context(), "ada@example.com"))

	ada := logintest.SignIn(t, s, "ada@example.com", "Reader")
	download := ada.Open("/clusters/prod/template").Text
	require.Contains(t, download, "API_TOKEN")
	require.NotContains(t, download, "hunter2")

	logintest.SignIn(t, s, "admin@example.com", "Admin").Open("/policies").Follow("Pass on…").Submit("Pass them on")
	require.Contains(t, ada.Open("/clusters/prod/template").Text, "hunter2")
}
