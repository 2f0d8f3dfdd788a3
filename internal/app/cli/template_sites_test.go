package cli_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/testkit/testtool"
)

func sitesExample(name string) string {
	return filepath.Join(testtool.Root(), "examples", "sites", name)
}

func TestOneTemplateRenders200Clusters(t *testing.T) {
	sh := newShell(t)
	for i := range 200 {
		sh.write(fmt.Sprintf("values/r%d/s%03d.yaml", i%4, i), fmt.Sprintf("site: s%03d\nregion: r%d\nnameservers: [10.0.%d.1]\n", i, i%4, i))
	}
	args := []string{"-f", sitesExample("cluster.yaml"), "--values", sitesExample("defaults.yaml"), "--values", filepath.Join(sh.home, "values")}
	documents, err := resource.Parse("rendered", []byte(sh.ok("cluster template render --set controlPlanes=5", args...)))
	require.NoError(t, err)
	byRef := map[resource.Ref]*resource.Resource{}
	for _, document := range documents {
		byRef[document.Ref()] = document.Resource
	}
	require.Len(t, byRef, 3*200)
	for i := range 200 {
		site := fmt.Sprintf("s%03d", i)
		require.Equal(t, fmt.Sprintf("r%d", i%4), byRef[resource.Clusters.Ref(site)].Labels["region"])
		require.EqualValues(t, 5, resource.MachineSets.Spec(byRef[resource.MachineSets.Ref(site+"-control-planes")]).GetMachineAllocation().GetMachineCount())
		require.Contains(t, resource.ConfigPatches.Spec(byRef[resource.ConfigPatches.Ref("200-cluster-"+site+"-site")]).GetData(), fmt.Sprintf("- 10.0.%d.1\n", i))
	}

	lacking := sh.write("values/r0/s000.yaml", "site: s000\n")
	require.Contains(t, sh.fails("cluster template render", args...), "1 problem\n"+sitesExample("cluster.yaml")+":6: with "+lacking+": ${region} has no value")
	sh.write("values/r0/s000.yaml", "site: s001\nregion: r0\n")
	require.Contains(t, sh.fails("cluster template render", args...), `cluster "s001" is also declared in`)
}

func TestASyncOfManySitesReportsOnEach(t *testing.T) {
	sh := adminShell(t)
	args := []string{"-f", sitesExample("cluster.yaml"), "--values", sitesExample("defaults.yaml"), "--values", sitesExample("values")}
	sh.ok("apply -f", sitesExample("classes.yaml"))
	sh.piping("hunter22\n").ok("secret set registry-password --cluster berlin")
	require.Contains(t, sh.fails("cluster template sync", args...),
		sitesExample("cluster.yaml")+":22: with "+sitesExample("values/lyon.yaml")+`: ConfigPatch "200-cluster-lyon-site": there is no secret "registry-password" for this cluster`)
	require.Empty(t, sh.ok("get clusters -o yaml"), "the site that was sound is not applied either")

	sh.piping("hunter22\n").ok("secret set registry-password --cluster berlin,lyon")
	require.Regexp(t, `\nberlin +3 created, 0 updated, 0 removed .*berlin.yaml\nlyon +3 created, 0 updated, 0 removed .*lyon.yaml\n`, sh.ok("cluster template sync", args...))
	require.Regexp(t, `\nberlin +unchanged .*\nlyon +0 created, 1 updated, 0 removed `, sh.ok("cluster template sync --set region=de", args...))

	for _, site := range []string{"berlin", "lyon"} {
		sh.write("tree/"+site+"/cluster.yaml", sh.ok("cluster template export -c", site))
	}
	report := sh.ok("cluster template sync -f", filepath.Join(sh.home, "tree"))
	require.Equal(t, 2, strings.Count(report, "unchanged"), report)
}

// The server rehearses each cluster alone, so it would refuse the second only after writing the first.
func TestTwoClustersCannotDeclareOneResource(t *testing.T) {
	sh := newShell(t)
	text := strings.Replace(demoTemplate, "name: demo", "name: ${site}", 1)
	first := sh.write("values/a.yaml", "site: a")
	sh.write("values/b.yaml", "site: b")
	for template, want := range map[string]string{
		strings.Replace(text, "name: sysctls", "idOverride: 500-sysctls", 1): `ConfigPatch "500-sysctls"`,
		text + "---\nkind: Workers\nmachines: [" + member(1) + "]":           `MachineSetNode "` + member(1) + `"`,
	} {
		refusal := sh.piping(template).fails("cluster template sync -f - --values", filepath.Dir(first))
		require.Contains(t, refusal, "1 problem; nothing was applied")
		require.Contains(t, refusal, want+" is also declared in <stdin> with "+first)
	}
}
