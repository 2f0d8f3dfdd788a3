package terraform

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/server"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/testkit/servertest"
	"github.com/roostmetal/roost/internal/testkit/testtool"
)

const credentials = `
ephemeral "roost_kubeconfig" "edge" { cluster = data.roost_cluster_status.edge.id }
ephemeral "roost_talosconfig" "edge" { cluster = data.roost_cluster_status.edge.id }
data "roost_machines" "large" {
  selector = "omni.sidero.dev/cluster=${data.roost_cluster_status.edge.id}, omni.sidero.dev/mem=64GiB"
}
resource "terraform_data" "use" {
  provisioner "local-exec" {
    environment = {
      K = ephemeral.roost_kubeconfig.edge.kubeconfig, T = ephemeral.roost_talosconfig.edge.talosconfig,
      CA = ephemeral.roost_kubeconfig.edge.cluster_ca_certificate, TOKEN = ephemeral.roost_kubeconfig.edge.token,
    }
    command = <<-END
      set -e; echo "$K" >kubeconfig; echo "$T" >talosconfig; echo "$CA" >ca.pem
      %[1]s --kubeconfig kubeconfig get nodes >nodes
      %[1]s --server ${ephemeral.roost_kubeconfig.edge.host} --token "$TOKEN" --certificate-authority ca.pem get nodes >>nodes
      %[2]s --talosconfig talosconfig -n ${data.roost_machines.large.ids[0]} version >version
    END
  }
}
`

func TestClusterLife(t *testing.T) {
	t.Parallel()
	s, network := servertest.Start(t, func(c *server.Config) { c.QuietTime = time.Second }), sim.NewNetwork()
	controlPlanes := s.Boot(sim.Options{Count: 3, Speed: 40, TimerSpeed: 10, Network: network})
	worker := s.Boot(sim.Options{Memory: 64 << 30, Speed: 40, TimerSpeed: 10, Network: network})[0]
	all := append(slices.Clone(controlPlanes), worker)
	w := newWorkspace(t, s)
	read := func(path ...string) string {
		text, err := os.ReadFile(filepath.Join(path...))
		require.NoError(t, err)
		return string(text)
	}
	declare := func(talos string) {
		w.write("terraform.tfvars", fmt.Sprintf("talos_version = %q\ncontrol_planes = [%q, %q, %q]", talos, all[0].UUID(), all[1].UUID(), all[2].UUID()))
	}
	w.write("main.tf", read(testtool.Root(), "examples/terraform/main.tf"))
	w.write("use.tf", fmt.Sprintf(credentials, testtool.Program(t, "kubectl"), testtool.Program(t, "talosctl")))
	declare("v1.12.6")

	require.Contains(t, w.apply(), "healthy_machines = 4")
	require.Contains(t, string(worker.State().ActiveConfig), "example.com/tier")
	require.Equal(t, 8, strings.Count(read(w.dir, "nodes"), " Ready "))
	require.Contains(t, read(w.dir, "version"), "Server:")
	require.NotContains(t, read(w.dir, "terraform.tfstate"), "roost-kube-")
	w.requireEmptyPlan()
	tokens, err := s.Admin.Kubernetes().ListTokens(t.Context(), "edge")
	require.NoError(t, err)
	require.Empty(t, tokens, "each run revokes its token")
	w.remove("use.tf")

	// Replacing the set would reset control planes, and a running cluster has no use for the snapshot.
	w.write("restore_override.tf", `resource "roost_machine_set" "control_planes" { bootstrap_spec = { cluster_uuid = "a", snapshot = "b" } }`)
	require.Regexp(t, "control_planes will be updated in-place.*bootstrapSpec is for a new cluster", w.exits(1, "apply", "-auto-approve"))
	w.remove("restore_override.tf")

	declare("1.14.0")
	require.Contains(t, w.exits(1, "plan"), "1.12.6 → 1.13.x → 1.14.0")
	declare("1.12.7")
	require.Contains(t, w.apply(), "0 added, 1 changed")
	for _, m := range all {
		require.Equal(t, "v1.12.7", m.State().Version)
	}

	// The command line is refused. Forced, its edit is drift, which Terraform undoes only when told to.
	edit := w.file(strings.ReplaceAll(w.roost(0, "get", "configpatch", "400-edge-workers-labels", "-o", "yaml"), "apps", "batch"))
	require.Contains(t, w.roost(1, "apply", "-f", edit), "managed by Terraform")
	require.Contains(t, w.roost(1, "cluster", "delete", "edge"), "managed by Terraform")
	w.roost(0, "apply", "--force", "-f", edit)
	drift := w.exits(2, "plan", "-detailed-exitcode")
	require.Contains(t, drift, "batch")
	require.Contains(t, drift, `managed_by = "person" -> "terraform"`)
	require.Regexp(t, "is managed by a person.*take_over = true", w.exits(1, "apply", "-auto-approve"))
	w.write("provider.tf", `provider "roost" { take_over = true }`)
	w.apply()
	w.remove("provider.tf")
	require.NotContains(t, string(worker.State().ActiveConfig), "batch")

	// An export is a template that changes nothing.
	exported := w.file(w.roost(0, "cluster", "template", "export", "-c", "edge"))
	w.roost(0, "cluster", "template", "sync", "-f", exported)
	w.requireEmptyPlan()

	// With the state lost, nothing is overwritten, and import finds it all again.
	w.remove("terraform.tfstate")
	require.Contains(t, w.exits(1, "apply", "-auto-approve"), `import it with the ID "edge"`)
	w.write("import.tf", imports(map[string]string{
		"roost_cluster.edge": "edge", "roost_machine_class.large": "large", "roost_config_patch.labels": "400-edge-workers-labels",
		"roost_machine_set.control_planes": "edge-control-planes", "roost_machine_set.workers": "edge-workers",
	})+"import {\n for_each = var.control_planes\n to = roost_machine_set_node.control_plane[each.key]\n id = each.key\n}")
	require.Contains(t, w.apply(), "8 imported, 0 added, 1 changed, 0 destroyed", "only wait_for_ready is not Roost's to know")
	w.requireEmptyPlan()

	w.tofu("destroy", "-auto-approve")
	for _, m := range all {
		require.Equal(t, 1, m.State().Resets)
	}
	for _, kind := range []*resource.Definition{resource.Clusters.Definition, resource.MachineSets.Definition, resource.MachineSetNodes.Definition, resource.MachineClasses.Definition} {
		left, err := s.Admin.Resources().List(t.Context(), client.Query{Type: kind.Type})
		require.NoError(t, err)
		require.Empty(t, left)
	}
	require.Empty(t, network.Violations())
}

func imports(ids map[string]string) (text string) {
	for address, id := range ids {
		text += fmt.Sprintf("import {\n to = %s\n id = %q\n}\n", address, id)
	}
	return text
}
