package config

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/model/version"
)

func TestDerivedPatchesReproduceAConfig(t *testing.T) {
	secrets, err := NewSecrets(time.Now())
	require.NoError(t, err)
	in := Input{
		Cluster: "lab", Endpoint: "https://10.0.0.1:6443", Renderer: CurrentRenderer, Talos: version.MustParse("1.12.6"), ControlPlane: true,
		Kubernetes: AllComponents(version.MustParse("1.34.1")), Secrets: secrets, Install: Install{Disk: "/dev/sda", Image: "example.com/installer"},
	}
	render := func(contract int, texts ...[]byte) []byte {
		with := in
		for _, text := range texts {
			patch, err := ParsePatch("patch", text)
			require.NoError(t, err, "%s", text)
			with.Patches = append(with.Patches, patch)
		}
		with.Contract = contract
		rendered, err := Render(with)
		require.NoError(t, err)
		return rendered.Data
	}
	for _, patch := range []string{
		"machine: {nodeLabels: {$patch: delete}}\ncluster: {apiServer: {admissionControl: {$patch: delete}, certSANs: [a.example.com]}}",
		"machine: {network: {hostname: one, interfaces: [{interface: eth0, vip: {ip: 10.0.0.1}, dhcp: true}]}}",
		"machine: {files: [{path: /var/a, op: create, permissions: 0o644, content: '$${secret.not} one'}], features: {kubePrism: {enabled: false}}}",
		"cluster: {network: {cni: {name: none}, podSubnets: [10.1.0.0/16]}, apiServer: {auditPolicy: {rules: [{level: None}]}}, discovery: {registries: {kubernetes: {disabled: false}}}}",
		"cluster: {apiServer: {admissionControl: [{name: PodSecurity, configuration: {exemptions: {namespaces: [storage]}}}]}}",
		"machine: {install: {extraKernelArgs: [quiet]}, systemDiskEncryption: {state: {provider: luks2, keys: [{slot: 0, nodeID: {}}]}}}",
		"apiVersion: v1alpha1\nkind: HostnameConfig\nhostname: one\n---\napiVersion: v1alpha1\nkind: KmsgLogConfig\nname: mine\nurl: tcp://10.0.0.9:514",
	} {
		for _, contract := range []int{11, 12} {
			original := render(contract, []byte(patch))
			existing, err := ReadExisting("config", original)
			require.NoError(t, err)
			found, err := existing.Secrets()
			require.NoError(t, err)
			require.Equal(t, secrets, found)
			in.Contract = contract
			edits, err := existing.Edits(in)
			require.NoError(t, err)
			removals, additions := PatchesOf(edits)
			require.Equal(t, string(original), string(render(contract, removals, additions)), patch)
			require.NoError(t, existing.Reproduces(original))
			require.ErrorContains(t, existing.Reproduces(render(contract)), "cannot reproduce")
		}
	}

	existing, err := ReadExisting("config", render(12))
	require.NoError(t, err)
	in.Secrets, err = NewSecrets(time.Now())
	require.NoError(t, err)
	_, err = existing.Edits(in)
	require.ErrorContains(t, err, "another cluster")
}
