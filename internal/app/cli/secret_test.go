package cli_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSecretCommands(t *testing.T) {
	sh := adminShell(t)
	const value = "hunter22"
	holding := sh.piping(value)
	for line, want := range map[string]string{
		"secret set a":                             "name them with --cluster",
		"secret set a --cluster=":                  "--cluster is empty",
		"secret set a -c prod-*":                   "there are no patterns",
		"secret set a -c demo --from-env UNSET":    "the value is empty",
		"secret set a -c demo --from-file /absent": "no such file",
		"secret set a " + value + " -c demo":       "shell's history",
		"secret set a=" + value + " -c demo":       "shell's history",
		"secret set " + value + "! -c demo":        "the name is not valid",
		"secret set a --from-env A --from-file b":  "from-env",
		"secret delete a":                          "does not exist",
	} {
		refusal := holding.fails(line)
		require.Contains(t, refusal, want, line)
		require.NotContains(t, refusal, value, line)
	}
	require.Contains(t, sh.piping("\xff\x00\x01").fails("secret set a -c demo"), "not UTF-8")
	require.Contains(t, sh.piping(strings.Repeat("x", 64<<10+1)).fails("secret set a -c demo"), "keep to 65536")

	holding.ok("secret set a -c demo -c other")
	for _, saved := range []string{value + "\n", value + "\r\n", "\ufeff" + value, "\xff\xfeh\x00u\x00n\x00t\x00e\x00r\x002\x002\x00\r\x00\n\x00"} {
		require.Equal(t, "secret a is unchanged\n", sh.ok("secret set a --from-file", sh.write("value", saved)), "%q", saved)
	}
	require.Equal(t, "secret a is unchanged\n", sh.with("A", value).ok("secret set a --from-env A"))
	require.Regexp(t, `\na +\S+ +demo,other\n`, sh.ok("secret list"))

	reader := sh.sourcing(sh.ok("serviceaccount create reader --role Reader"))
	require.Contains(t, reader.piping("x").fails("secret set a"), "Operator")
	require.Contains(t, reader.fails("secret delete a"), "Operator")
	require.Contains(t, sh.piping(strings.Replace(sh.ok("get secret a -o yaml"), "other", "mine", 1)).fails("apply -f -"), "read-only",
		"only someone who knows the value can widen its scope")

	sh.piping(largeClass).ok("apply -f -")
	using := func(patch string) shell {
		return sh.piping(strings.Replace(demoTemplate, "sysctls:\n          vm.swappiness: \"10\"", patch, 1))
	}
	const encoded = `registries: {config: {r.example: {tls: {ca: "${secret.a}"}}}}`
	using(encoded).ok("cluster template sync -f -")
	refusal := sh.piping("not base64!").fails("secret set a")
	require.Contains(t, refusal, `with secret "a" filled in, machine.registries.config.r.example.tls.ca is not base64`)
	require.NotContains(t, refusal, "base64!")
	const named = `patch "200-cluster-demo-sysctls" of cluster "demo" names it`
	require.Contains(t, sh.fails("secret delete a"), named)
	require.Contains(t, holding.fails("secret set a -c other"), named)

	sh.ok("cluster lock demo")
	require.Contains(t, sh.piping("aHVudGVy").fails("secret set a"), "is locked")
	holding.ok("secret set a -c demo,third")
	sh.ok("cluster unlock demo")

	manifest := sh.piping("metadata: {type: KubernetesManifestGroups.omni.sidero.dev, id: m, labels: {omni.sidero.dev/cluster: demo}}\n" +
		`spec: {mode: 1, data: '{apiVersion: v1, kind: ConfigMap, metadata: {name: m}, data: {a: "${secret.a}"}}'}`).start("apply -f -")
	require.Zero(t, manifest.wait(), "%s", &manifest.stderr)
	require.Contains(t, manifest.stderr.String(), "only patches can name secrets")

	using("env: {A: plain}").ok("cluster template sync -f -")
	sh.ok("secret delete a")
	require.Empty(t, sh.ok("get secrets -o yaml"))
}
