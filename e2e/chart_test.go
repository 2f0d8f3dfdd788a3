package e2e

import (
	"path/filepath"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/testkit/testtool"
)

// checkServerChart has the real API server judge the chart, under the strictest pod security.
func checkServerChart(l *lab) {
	chart := filepath.Join(testtool.Root(), "deploy", "helm", "roost")
	helm := func(verb, values string) (string, error) { return l.run(nil, "helm", verb, chart, "--set", values) }
	const least = "advertise=https://roost.example.com:8443,image=roost:test"
	for values, want := range map[string]string{
		"image=roost:test":            "set advertise",
		least + ",replicas=2":         "needs the settings etcd-endpoints",
		least + ",settings.listen=:1": "the chart sets listen itself",
		least + ",replica=2":          "replica",
	} {
		output, err := helm("template", values)
		require.Error(l.t, err)
		require.Contains(l.t, output, want)
	}

	l.kubectl("create", "namespace", "roost")
	l.kubectl("label", "namespace", "roost", "pod-security.kubernetes.io/warn=restricted")
	for _, values := range []string{
		least,
		least + ",replicas=2,settings.etcd-endpoints=https://etcd:2379,settings.master-key-file=/etc/roost/keys/master.key,fileSecrets={keys},environmentSecret=s3",
	} {
		output, err := helm("lint", values)
		require.NoError(l.t, err, output)
		rendered, err := helm("template", values)
		require.NoError(l.t, err, rendered)
		require.Contains(l.t, l.kubectl("apply", "-n", "roost", "--warnings-as-errors", "-f", l.file(rendered)), "statefulset.apps/")
	}
}
