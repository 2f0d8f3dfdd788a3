package output_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/app/cli/output"
	"github.com/roostmetal/roost/proto/omni"
)

func planText(t *testing.T, plan *client.Plan, verbose bool) string {
	var text strings.Builder
	require.NoError(t, output.Terminal{Writer: &text}.Plan(output.ClusterPlan{Cluster: "c", Plan: plan}, verbose, time.Time{}))
	return text.String()
}

func TestPlanNamesEveryRisk(t *testing.T) {
	require.Equal(t, `Steps
   1. configure one (a), in cp
      reboots; cannot undo itself; canary: the others wait for it; quorum margin -1: etcd stops meanwhile
      --- current
      +++ desired
      @@ -1 +1 @@
      +x
   2. configure b, in w
      no reboot; try mode: undoes itself if it cuts the link; quorum margin 0
      config: the same change as in step 1
   3. remove d, in w
      wipes STATE
      already under way; reboots

Cluster-wide tasks
  sync manifests

Would still wait
  set w
    waiting [no-machines]: it has 1 of 2 machines
    → join more

Warnings
  no shared network

Plan for cluster c: 0 resource changes, 3 steps on 3 machines, 2 reboots, 1 wipe, 1 task; 1 wait would remain.
`, planText(t, &client.Plan{
		Apply: &client.ApplyResult{},
		Steps: []*client.PlanStep{
			{
				Machine: "a", Hostname: "one", MachineSet: "cp", Action: "configure", Diff: "--- current\n+++ desired\n@@ -1 +1 @@\n+x\n",
				Reboot: true, Irreversible: true, Canary: true, QuorumMargin: new(int32(-1)),
			},
			{Machine: "b", MachineSet: "w", Action: "configure", Diff: "--- current\n+++ desired\n@@ -7 +7 @@\n+x\n", TryMode: true, QuorumMargin: new(int32(0))},
			{Machine: "d", MachineSet: "w", Action: "remove", Wipes: "STATE", Reboot: true, UnderWay: true},
		},
		Tasks:    []string{"sync manifests"},
		Waits:    []*client.Wait{{Code: "no-machines", MachineSet: "w", Message: "it has 1 of 2 machines", Remedy: "join more"}},
		Warnings: []string{"no shared network"},
	}, false))
}

func TestPlanHidesSecretsInEveryKindOfContent(t *testing.T) {
	for _, item := range []*resource.Resource{
		resource.ConfigPatches.New("p", &omni.ConfigPatchSpec{Data: "machine: {env: {https_proxy: 'http://u:hunter2@proxy.test'}}"}),
		resource.KubernetesManifestGroups.New("m", &omni.KubernetesManifestGroupSpec{Data: "kind: Namespace\n---\nkind: Secret\nstringData: {a: hunter2}"}),
		resource.KubernetesHealthChecks.New("h", &omni.KubernetesHealthCheckSpec{Job: "env: [{name: API_TOKEN, value: hunter2}]"}),
		resource.KernelArgs.New("k", &omni.KernelArgsSpec{Args: []string{"quiet", "talos.config.inline=hunter2"}}),
	} {
		text := planText(t, &client.Plan{Apply: &client.ApplyResult{Changes: []client.Change{{Action: client.Create, New: item}}}}, true)
		require.Contains(t, text, "<redacted>")
		require.NotContains(t, text, "hunter2")
	}
}
