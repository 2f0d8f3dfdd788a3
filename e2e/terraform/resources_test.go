package terraform

import (
	_ "embed"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/testkit/servertest"
)

var (
	// omniResources has the eight that Omni's provider has, and more the others.
	//go:embed testdata/omni.tf
	omniResources string
	//go:embed testdata/more.tf
	more string
)

var omniIDs = map[string]string{
	"roost_cluster.c": "c", "roost_machine_set.extra": "c-extra", "roost_machine_set_node.n": "0b0e2a0e-5b5a-4c5c-8d6e-000000000001",
	"roost_config_patch.p": "050-0b0e2a0e-5b5a-4c5c-8d6e-000000000001-p", "roost_machine_extensions.e": "schematic-c-extra",
	"roost_kubernetes_manifest.m": "400-c-m", "roost_kubernetes_healthcheck.h": "h", "roost_user.u": "ada@example.com",
}

func TestEveryResource(t *testing.T) {
	t.Parallel()
	s := servertest.Start(t)
	w := newWorkspace(t, s)
	w.write("a.tf", omniResources)
	w.write("b.tf", more)
	printed := w.apply()
	require.Contains(t, printed, `role = "Reader"`)
	require.Contains(t, printed, "this machine has not joined", "Roost's warnings are passed on")
	w.requireEmptyPlan()
	key := strings.TrimSpace(w.tofu("output", "-raw", "key"))
	_, err := s.Client(key).Resources().Get(t.Context(), resource.Clusters.Ref("c"))
	require.NoError(t, err)
	require.Contains(t, w.roost(1, "jointoken", "revoke", "site"), "managed by Terraform")

	// Import reads every attribute back. What changes is spelling, and a key that cannot be read.
	w.remove("terraform.tfstate")
	w.write("import.tf", imports(omniIDs)+imports(map[string]string{
		"roost_machine_class.cloud": "cloud", "roost_join_token.t": "site", "roost_media_preset.p": "p",
		"roost_service_account.ci": "ci", "roost_access_policy.p": "access-policy",
	}))
	printed += w.apply()
	w.remove("import.tf")
	require.Contains(t, printed, "13 imported, 0 added, 5 changed, 0 destroyed")
	w.requireEmptyPlan()

	w.write("a.tf", strings.NewReplacer(`"Reader"`, `"Operator"`, "one-time", "full").Replace(omniResources))
	w.write("b.tf", strings.Replace(more, `name       = "site"`, "name = \"rack\"\nrevoked = true", 1))
	printed += w.apply()
	require.Contains(t, printed, `role = "Operator"`)
	tokens, err := s.Admin.Resources().List(t.Context(), client.Query{Type: resource.JoinTokens.Type})
	require.NoError(t, err)
	require.Regexp(t, `(?i)rack.*revoked`, w.roost(0, "jointoken", "list"))

	// What was removed behind Terraform's back is made again.
	w.roost(0, "delete", "--force", "kuberneteshealthcheck", "h")
	require.NoError(t, s.Admin.Users().Delete(t.Context(), "ada@example.com"))
	require.Contains(t, w.apply(), "2 added, 0 changed")

	printed += w.tofu("destroy", "-auto-approve")
	require.Contains(t, printed, "13 destroyed")
	for _, token := range tokens {
		require.NotContains(t, printed, token.ID)
	}
	_, err = s.Client(key).Resources().Get(t.Context(), resource.Clusters.Ref("c"))
	require.True(t, client.IsUnauthenticated(err), err)
}

func TestMoveFromOmni(t *testing.T) {
	t.Parallel()
	s := servertest.Start(t)
	w := newWorkspace(t, s)
	w.write("a.tf", omniResources)
	w.apply()

	// Make the state one that Omni's provider could have written: its types, and only its attributes.
	var state map[string]any
	text, err := os.ReadFile(filepath.Join(w.dir, "terraform.tfstate"))
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal([]byte(strings.NewReplacer(`"roost_`, `"omni_`, "roostmetal/roost", "siderolabs/omni").Replace(string(text))), &state))
	for _, r := range state["resources"].([]any) {
		instance := r.(map[string]any)["instances"].([]any)[0].(map[string]any)
		delete(instance, "private")
		for _, name := range []string{"id", "managed_by", "wait_for_ready"} {
			delete(instance["attributes"].(map[string]any), name)
		}
	}
	text, err = json.Marshal(state)
	require.NoError(t, err)
	w.write("terraform.tfstate", string(text))
	moved := ""
	for address := range omniIDs {
		moved += "moved {\n from = " + strings.Replace(address, "roost_", "omni_", 1) + "\n to = " + address + "\n}\n"
	}
	w.write("moved.tf", moved)
	w.tofu("init")
	printed := w.apply()
	require.Contains(t, printed, "omni_cluster.c has moved to roost_cluster.c")
	require.Contains(t, printed, "0 added, 0 changed, 0 destroyed")
	require.NotContains(t, w.tofu("state", "list"), "omni_")
}

func TestBadConfigurations(t *testing.T) {
	t.Parallel()
	s := servertest.Start(t)
	w := newWorkspace(t, s)
	w.write("a.tf", `
resource "roost_machine_set" "sizeless" {
  cluster       = "c"
  role          = "workers"
  machine_class = { name = "any" }
}
resource "roost_config_patch" "typo" {
  cluster = "c"
  name    = "typo"
  data    = "machine:\n  kubelt: {}"
}
resource "roost_config_patch" "aimless" {
  name = "aimless"
  data = "machine: {}"
}
resource "roost_machine_class" "unreadable" {
  name         = "unreadable"
  match_labels = ["mem >= lots"]
}
resource "roost_access_policy" "failing" {
  tests = [{ name = "nobody has a role", user = "ada@example.com", cluster = "c", role = "Admin" }]
}`)
	printed := w.exits(1, "plan")
	for _, want := range []string{"machine_class has no size", "kubelt", "would reach nothing", `"lots" is not a number`, "nobody has a role", "on a.tf line 7"} {
		require.Contains(t, printed, want)
	}

	w.write("a.tf", `
resource "roost_config_patch" "shouted" {
  name     = "shouted"
  selector = { machine = "0B0E2A0E-5B5A-4C5C-8D6E-000000000001" }
  data     = "machine: {}"
}`)
	require.Contains(t, w.exits(1, "validate"), "not a UUID in lower case")

	// A role that sees passwords masked has no drift for that. A wait says what it waited for.
	w.env = append(w.env, "OMNI_SERVICE_ACCOUNT_KEY="+s.Key("Operator"))
	withoutUser, _, _ := strings.Cut(omniResources, `resource "roost_user"`)
	w.write("a.tf", withoutUser)
	w.apply()
	w.requireEmptyPlan()
	w.write("b.tf", "data \"roost_cluster_status\" \"c\" {\n name = \"c\"\n wait_for_ready = true\n timeout = \"1s\"\n}")
	require.Regexp(t, "waits for:.*0b0e2a0e", w.exits(1, "plan"))

	w.env = append(w.env, "OMNI_SERVICE_ACCOUNT_KEY=")
	require.Contains(t, w.exits(1, "plan"), "OMNI_SERVICE_ACCOUNT_KEY is not set")
}
