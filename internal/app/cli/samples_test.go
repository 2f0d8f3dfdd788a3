package cli_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/testkit/testtool"
)

func TestAnOperatorsResourcesAreNotTakenForATemplate(t *testing.T) {
	dir, sh := testtool.Shared(t, "samples", "templates", "operator-crds"), newShell(t)
	for _, name := range []string{"cluster.yaml", "controlplane.yaml", "workers.yaml", "machine.yaml", ""} {
		require.Contains(t, sh.fails("cluster template validate -f", filepath.Join(dir, name)), "is a Kubernetes resource, not a cluster template", name)
	}
}

func TestAMalformedClassIsNamedAsTheCause(t *testing.T) {
	dir, sh := testtool.Shared(t, "samples", "templates", "ovh-bad-class"), adminShell(t)
	refusal := sh.fails("apply -f", filepath.Join(dir, "machine-classes"))
	require.Regexp(t, `classes\.yaml:\d+: .*\btype\b`, refusal)
	require.Contains(t, sh.ok("cluster template validate -f", dir), `"ovh-demo" is valid`)
	require.Contains(t, sh.fails("cluster template sync -f", dir), `template.yaml:10: MachineSet "ovh-demo-control-planes": machine class "ovh-gra11-b3-8" does not exist`)
}
