package config

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// awkwardValues are what a careless round trip through YAML would change.
const awkwardValues = `
cluster:
  inlineManifests: [{name: a, contents: "one\n  two\n\n"}]
machine:
  nodeLabels: {octal: "0644", truth: "yes", empty: ""}
  registries: {config: {a.test: {auth: {username: a, password: "${secret.word}"}}}}
`

// renderAwkward renders the awkward values, and then the patches.
func renderAwkward(t *testing.T, minor int, patches ...string) []byte {
	t.Helper()
	in := input(t, minor, patches...)
	awkward, err := ParsePatchWith("awkward.yaml", []byte(awkwardValues), map[string]string{"word": "s3cret-word"})
	require.NoError(t, err)
	in.Patches = append([]*Patch{awkward}, in.Patches...)
	return render(t, in).Data
}

func TestLivePart(t *testing.T) {
	const live = "machine: {network: {nameservers: [192.0.2.1]}, features: {kubePrism: {port: 7446}}}"
	for _, refused := range []string{
		"machine: {env: {https_proxy: a}}",
		"machine: {udev: {rules: [a]}}",
		"machine: {files: [{path: /var/a, op: create, content: a, permissions: 0o644}]}",
		"machine: {features: {diskQuotaSupport: false}}",
		"machine: {systemDiskEncryption: {state: {provider: luks2, keys: [{slot: 0, nodeID: {}}]}}}",
	} {
		for minor := 9; minor <= 14; minor++ {
			talos := input(t, minor).Talos
			plain, mixed := renderAwkward(t, minor), renderAwkward(t, minor, live, refused)
			wantAdding, wantRemoving := renderAwkward(t, minor, live), renderAwkward(t, minor, refused)
			if minor >= 14 {
				wantAdding, wantRemoving = mixed, plain
			}

			adding, err := LivePart(plain, mixed, talos)
			require.NoError(t, err)
			assert.Equal(t, string(wantAdding), string(adding), "adding %s on %s", refused, talos)
			removing, err := LivePart(mixed, plain, talos)
			require.NoError(t, err)
			assert.Equal(t, string(wantRemoving), string(removing), "removing %s on %s", refused, talos)
		}
	}
}

func TestLivePartReturnsALiveChangeAsItIs(t *testing.T) {
	talos := input(t, 12).Talos
	after := append([]byte("# a comment\n"), renderAwkward(t, 12, "debug: true")...)
	part, err := LivePart(renderAwkward(t, 12), after, talos)
	require.NoError(t, err)
	assert.Equal(t, string(after), string(part))

	_, err = LivePart([]byte("["), after, talos)
	require.ErrorContains(t, err, "running config")
}
