package cli_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
)

func patchDocument(id, labels, data string) string {
	return fmt.Sprintf("---\nmetadata: {type: ConfigPatches.omni.sidero.dev, id: %s, labels: {%s}}\nspec: {data: %q}\n", id, labels, data)
}

func TestRemovalsNameWhatGoesWithThem(t *testing.T) {
	sh, _ := shellOf(t)
	head := "kind: Cluster\nname: demo\nkubernetes: {version: v1.34.1}\ntalos: {version: v1.12.6}\n---\nkind: ControlPlane\nmachines: [" + member(1) + "]\n"
	workers := func(ids ...string) string {
		return head + "---\nkind: Workers\nmachines: [" + strings.Join(ids, ", ") + "]\n"
	}
	sh.piping(workers(member(2), member(3), member(4), member(5))).ok("cluster template sync -f -")
	byHand := func(id, label, value string) {
		sh.piping(patchDocument(id, resource.LabelCluster+": demo, "+label+": "+value, "debug: true")).ok("apply -f -")
	}
	for i := 2; i <= 5; i++ {
		byHand(fmt.Sprint("on-machine-", i), resource.LabelClusterMachine, member(i))
	}
	byHand("on-set", resource.LabelMachineSet, "demo-workers")
	byHand("on-cluster", "team", "a")

	smaller := sh.piping(workers(member(3), member(4), member(5)))
	for _, command := range []string{"plan", "plan -o json", "diff", "sync --dry-run", "sync"} {
		shown := smaller.ok("cluster template " + command + " -f -")
		require.Contains(t, shown, "on-machine-2", command)
		require.NotContains(t, shown, "on-machine-3", command)
		require.NotContains(t, shown, "on-set", command)
	}
	require.Contains(t, sh.ok("cluster machine delete", member(3)), "(on-machine-3), with MachineSetNode")
	require.Contains(t, sh.ok("delete machinesetnode", member(4)), "on-machine-4")
	shown := sh.piping(head).ok("cluster template sync -f -")
	require.Contains(t, shown, `(on-set), with MachineSet "demo-workers"`)
	require.Contains(t, shown, "on-machine-5")
	require.Equal(t, []string{"on-cluster"}, strings.Fields(sh.ok("get configpatches -o jsonpath={.metadata.id}")))
	require.Contains(t, sh.ok("cluster delete demo --dry-run"), "on-cluster")
}

func TestApplyOfLargePatchesReportsWhatItStored(t *testing.T) {
	sh, _ := shellOf(t)
	for _, verb := range []string{"creating", "updating"} {
		data := "debug: true # " + verb + strings.Repeat("x", 9<<20)
		shown := sh.piping(patchDocument("one", "", data) + patchDocument("two", "", data)).ok("apply -f -")
		require.Equal(t, 2, strings.Count(shown, verb), shown)
	}
}

// The template, the server's rehearsal and the sync itself all raise this one.
func TestAWarningShowsOnce(t *testing.T) {
	sh, _ := shellOf(t)
	text := "kind: Cluster\nname: demo\nkubernetes: {version: v1.34.1}\ntalos: {version: v1.12.6}\n" +
		"patches: [{name: a, inline: {apiVersion: v1alpha1, kind: Later}}]\n---\nkind: ControlPlane\nmachines: [" + member(1) + "]\n"
	for _, command := range []string{"plan", "sync"} {
		warned := sh.piping(text).warnings("cluster template " + command + " -f -")
		require.Equal(t, 1, strings.Count(warned, `unknown document kind "Later"`), warned)
	}
}
