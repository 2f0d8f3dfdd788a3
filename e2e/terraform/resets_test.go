package terraform

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/testkit/servertest"
)

const oneOfEach = `
resource "roost_cluster" "c" {
  name               = "old"
  talos_version      = "1.12.6"
  kubernetes_version = "1.34.1"
}
resource "roost_machine_set" "planes" {
  cluster = roost_cluster.c.name
  role    = "controlplane"
}
resource "roost_machine_set_node" "n" {
  cluster     = roost_cluster.c.name
  machine_set = roost_machine_set.planes.name
  machine_id  = %q
}
resource "roost_machine_class" "large" {
  name         = "large"
  match_labels = ["omni.sidero.dev/mem=64GiB"]
}
resource "roost_machine_set" "workers" {
  cluster       = roost_cluster.c.name
  role          = "workers"
  name          = "apps"
  machine_class = { name = roost_machine_class.large.name, size = 1 }
}
`

func TestAPlanNamesTheMachinesThatItWipes(t *testing.T) {
	t.Parallel()
	s := servertest.Start(t)
	network := sim.NewNetwork()
	plane := s.Boot(sim.Options{Speed: 40, TimerSpeed: 10, Network: network})[0].UUID()
	worker := s.Boot(sim.Options{Memory: 64 << 30, Speed: 40, TimerSpeed: 10, Network: network})[0].UUID()
	w, declared := newWorkspace(t, s), fmt.Sprintf(oneOfEach, plane)
	w.write("a.tf", declared)
	require.NotContains(t, w.apply(), "wipe")
	s.Await("both machines to join", func() bool {
		status, err := s.Admin.Resources().Get(t.Context(), resource.ClusterStatuses.Ref("old"))
		return err == nil && resource.ClusterStatuses.Spec(status).GetMachines().GetHealthy() == 2
	})

	const unknown = "\nresource \"terraform_data\" \"later\" {}"
	for _, change := range []struct{ from, to, warning, machine string }{
		{`"old"`, `"new"`, `Replacing Cluster "old" wipes 2 machines`, plane},
		{`"apps"`, `"batch"`, `Replacing MachineSet "old-apps" wipes 1 machine`, worker},
		{`"apps"`, `terraform_data.later.id`, `Replacing MachineSet "old-apps" wipes 1 machine`, worker},
		{fmt.Sprintf("%q", plane), `terraform_data.later.id`, `Replacing MachineSetNode "` + plane + `" wipes 1 machine`, plane},
		{`role    = "controlplane"`, `role = terraform_data.later.id`, `Replacing MachineSet "old-control-planes" wipes 1 machine`, plane},
		{"size = 1", "size = 0", `Changing MachineSet "old-apps" wipes 1 machine`, worker},
		{"roost_machine_class.large.name", `"absent"`, `Changing MachineSet "old-apps" may wipe machines`, "absent"},
		{`"apps"`, `"old-apps"`, "", ""},
		{"size = 1", "size = 2", "", ""},
		{`"1.12.6"`, `terraform_data.later.id`, "", ""},
	} {
		w.write("a.tf", strings.Replace(declared, change.from, change.to, 1)+unknown)
		plan := w.tofu("plan")
		if change.warning == "" {
			require.NotContains(t, plan, "wipe", change.to)
		} else {
			require.Regexp(t, change.warning+".*"+change.machine, plan)
		}
	}
	require.Contains(t, w.tofu("plan", "-destroy"), `Removing Cluster "old" wipes 2 machines`)
}
