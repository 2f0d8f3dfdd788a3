package config

import (
	"slices"
	"strings"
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

// takenLive is what CanApplyImmediate allows, the same in Talos 1.9 to 1.13.
var takenLive = strings.Fields(`debug cluster
	machine.ca machine.acceptedCAs machine.certSANs machine.time machine.install machine.network machine.sysfs machine.sysctls
	machine.logging machine.controlPlane machine.kubelet machine.kernel machine.registries machine.pods machine.seccompProfiles
	machine.nodeLabels machine.nodeAnnotations machine.nodeTaints
	machine.features.kubernetesTalosAPIAccess machine.features.kubePrism machine.features.hostDNS machine.features.imageCache
	machine.features.nodeAddressSortAlgorithm`)

func TestLivePartHoldsBackExactlyWhatTalosRefuses(t *testing.T) {
	base := mapping(fields{"machine": mapping(fields{"type": text("controlplane")})})
	before := documents{base}.encode()
	for minor := 9; minor <= 14; minor++ {
		eachSchemaKey(minor, func(id documentID, path []string) {
			if id.kind != "" {
				return
			}
			live := minor == 14 || slices.ContainsFunc(takenLive, func(section string) bool {
				return hasPrefix(path, strings.Split(section, ".")...)
			})
			after := documents{base.with(text("changed"), path...)}.encode()
			assert.Equal(t, !live, Compare(before, after, talosMinor(minor)).RefusedLive, "%s on 1.%d", path, minor)

			want := before
			if live {
				want = after
			}
			part, err := LivePart(before, after, talosMinor(minor))
			require.NoError(t, err)
			assert.Equal(t, string(want), string(part), "%s on 1.%d", path, minor)
		})
	}
}

// Machines that joined from old media make this change, from an interim config to the cluster's.
func TestLivePartKeepsADocumentWithTheKeyThatItReplaces(t *testing.T) {
	newer := input(t, 12, "machine: {network: {nameservers: [192.0.2.53]}}")
	live, err := LivePart(render(t, input(t, 11)).Data, render(t, newer).Data, newer.Talos)
	require.NoError(t, err)
	require.Contains(t, string(live), "stableHostname: true")
	require.NotContains(t, string(live), "HostnameConfig")
	require.Contains(t, string(live), "192.0.2.53")
}
