package config

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/internal/util/yamlfile"
)

var writeGolden = flag.Bool("write-golden", false, "write the golden file of a new renderer version")

const goldenPatch = `
machine:
  nodeLabels: {zone: "1", bare: }
  network: {hostname: one, interfaces: [{interface: eth0, dhcp: yes, mtu: "9000"}]}
  install: {extraKernelArgs: [quiet]}
  files: [{op: create, path: /var/a, permissions: 0644, content: "one\n\n  two\n"}, {op: create, path: /var/b, content: " x\ty\né"}]
  kubelet: {extraConfig: {maxPods: 250, ratio: 1.50, word: "off", nothing: null, nested: [[1], {}]}}
cluster:
  network: {podSubnets: [10.1.0.0/16]}
---
{apiVersion: v1alpha1, kind: NetworkRuleConfig, name: api, portSelector: {ports: ["50000", 1-9], protocol: tcp}}
`

// A failure here means that upgrading Roost would change machines. Do not rewrite the golden
// file: keep the old output for the old renderer version, and add a new version.
func TestRendererOutputNeverDrifts(t *testing.T) {
	var got strings.Builder
	for contract := version.Oldest; contract <= version.NewestContract; contract++ {
		for _, role := range []string{"control plane", "patched worker"} {
			in := input(t, contract)
			if role == "patched worker" {
				in = input(t, contract, goldenPatch)
				in.ControlPlane, in.DiscoveryEndpoint, in.Link.TrustedRoots = false, "https://discovery.test/", "-----BEGIN CERTIFICATE-----\nAA==\n"
			}
			in.Install.DiskSerial, in.Install.KernelArgs = "0123", []string{"siderolink.api=https://roost.test"}
			rendered := render(t, in)
			fmt.Fprintf(&got, "# contract 1.%d, %s: %s\n", contract, role, rendered.Hash)
			if contract == contractDocuments { // the others are held by their hashes
				got.Write(rendered.Data)
			}
		}
	}
	golden := fmt.Sprintf("testdata/renderer-%d.golden", CurrentRenderer)
	if *writeGolden {
		require.NoError(t, os.WriteFile(golden, []byte(got.String()), 0o644))
	}
	want, err := os.ReadFile(golden)
	require.NoError(t, err)
	assert.Equal(t, string(want), got.String())
}

func TestRenderLeavesPatchesAsTheyWere(t *testing.T) {
	in := input(t, 12, goldenPatch, goldenPatch)
	first := render(t, in)
	in.Talos = version.MustParse("1.14.0-rc.1")
	assert.Equal(t, first.Hash, render(t, in).Hash)
	assert.Equal(t, in.Patches[0].Digest, in.Patches[0].digest())
}

func TestMerge(t *testing.T) {
	for name, tt := range map[string]struct {
		minor      int
		patches    []string
		path, want string
		warning    string
	}{
		"lists are appended":   {12, []string{"machine: {certSANs: [a]}", "machine: {certSANs: [a]}"}, "machine.certSANs", "- a\n- a", ""},
		"subnets are replaced": {12, []string{"cluster: {network: {podSubnets: []}}"}, "cluster.network.podSubnets", "[]", ""},
		"null changes nothing": {12, []string{"cluster: {network: {dnsDomain: null}}"}, "cluster.network.dnsDomain", "cluster.local", ""},
		"zero is ignored, with a warning": {
			12, []string{"machine: {features: {kubePrism: {port: 0}}}"}, "machine.features.kubePrism.port", "7445", "p1.yaml:1: machine.features.kubePrism.port keeps",
		},
		"numbers in string maps": {12, []string{"machine: {sysctls: {a: 1.10}}"}, "machine.sysctls", `a: "1.10"`, ""},
		"placeholders are text":  {12, []string{"machine: {env: {a: '${B} {{ .c }}'}}"}, "machine.env", `a: "${B} {{ .c }}"`, ""},
		"arguments are replaced from 1.13": {
			13, []string{"cluster: {proxy: {extraArgs: {a: [p], b: q}}}", `cluster: {proxy: {extraArgs: {a: [r], b: ""}}}`}, "cluster.proxy.extraArgs", "a:\n  - r\nb: \"\"", "",
		},
		"a deletion comes before the merge": {
			12, []string{"cluster: {inlineManifests: [{name: a, contents: old}]}", "cluster: {inlineManifests: [{name: a, contents: new}, {$patch: delete, name: a}]}"},
			"cluster.inlineManifests", "- name: a\n  contents: new", "",
		},
		"another API port":      {12, []string{"cluster: {controlPlane: {localAPIServerPort: 443}}"}, "cluster.controlPlane.localAPIServerPort", "443", "port 6443"},
		"rbac may be confirmed": {11, []string{"machine: {features: {rbac: true}}"}, "machine.features.rbac", "true", ""},
		"a pinned image":        {12, []string{"machine: {kubelet: {image: 'mine:v1.33.0'}}"}, "machine.kubelet.image", "mine:v1.33.0", "is pinned"},
	} {
		t.Run(name, func(t *testing.T) {
			rendered := render(t, input(t, tt.minor, tt.patches...))
			assert.Equal(t, tt.want, show(t, rendered.Data, tt.path))
			assert.Contains(t, rendered.Warnings.Error(), tt.warning)
			assert.Equal(t, tt.warning == "", len(rendered.Warnings) == 0, rendered.Warnings)
		})
	}
}

func TestUnknownKindsMergeAndPassThrough(t *testing.T) {
	future := doc("FutureConfig") + "name: a\n"
	rendered := render(t, input(t, 14, future+"size: 010\nitems: [1]", future+"items: ['2']"))
	assert.Contains(t, string(rendered.Data), future+"items:\n  - 1\n  - \"2\"\nsize: 010\n")
	assert.Len(t, rendered.Warnings, 2)
}

func TestInstallDisk(t *testing.T) {
	for name, tt := range map[string]struct {
		patch    string
		disk     string
		selector *DiskSelector
		patched  bool
	}{
		"Roost's choice, by identity": {"{}", "/dev/sda", &DiskSelector{Serial: "0123", WWID: "naa.5"}, false},
		"a patched disk wins":         {"machine: {install: {disk: /dev/vdb}}", "/dev/vdb", nil, true},
		"even if it is the same":      {"machine: {install: {disk: /dev/sda}}", "/dev/sda", nil, true},
		"a patched selector wins": {
			"machine: {install: {diskSelector: {size: '>= 1TB', type: nvme}}}", "", &DiskSelector{Size: &SizeCondition{">=", 1e12}, Type: "nvme"}, true,
		},
	} {
		t.Run(name, func(t *testing.T) {
			in := input(t, 9, tt.patch)
			in.Install.DiskSerial, in.Install.DiskWWID = "0123", "naa.5"
			rendered := render(t, in)
			assert.Equal(t, tt.disk, rendered.InstallDisk)
			assert.Equal(t, tt.selector, rendered.InstallSelector)
			assert.Equal(t, tt.patched, rendered.DiskPatched)
		})
	}
	for operator, want := range map[string][3]bool{"==": {false, true, false}, ">=": {false, true, true}, "<=": {true, true, false}, ">": {false, false, true}, "<": {true, false, false}} {
		c := SizeCondition{operator, 2}
		assert.Equal(t, want, [3]bool{c.Matches(1), c.Matches(2), c.Matches(3)}, operator)
	}
}

func TestJoinArgumentsGoWhereGRUBReadsThem(t *testing.T) {
	for name, tt := range map[string]struct {
		minor       int
		patch, want string
	}{
		"before 1.12":                 {11, "{}", "- join"},
		"not with the image's own":    {12, "{}", ""},
		"when a patch turns that off": {12, "machine: {install: {grubUseUKICmdline: false}}", "- join"},
		"before a patch's arguments":  {12, "machine: {install: {extraKernelArgs: [quiet]}}", "- join\n- quiet"},
		"despite a deletion":          {11, "machine: {install: {extraKernelArgs: {$patch: delete}}}", "- join"},
	} {
		in := input(t, tt.minor, tt.patch)
		in.Install.KernelArgs = []string{"join"}
		assert.Equal(t, tt.want, show(t, render(t, in).Data, "machine.install.extraKernelArgs"), name)
	}
}

func TestHostname(t *testing.T) {
	older, newer := "machine: {network: {hostname: older}}", doc("HostnameConfig")+"hostname: newer"
	for contract := version.Oldest; contract <= version.NewestContract; contract++ {
		for want, cases := range map[string][][]string{
			"older": {{older}, {newer, older}, {older, doc("HostnameConfig") + "auto: stable"}},
			"newer": {{newer}, {older, newer}, {newer + "\nauto: off"}},
		} {
			for _, patches := range cases {
				in := input(t, 13, patches...)
				in.Contract = contract
				rendered := render(t, in)
				assert.Equal(t, want, rendered.Hostname)
				assert.Equal(t, want == "newer", strings.Contains(string(rendered.Data), "HostnameConfig"))
				assert.Equal(t, want == "older", strings.Contains(string(rendered.Data), "older"))
			}
		}
	}
}

func TestRenderedFacts(t *testing.T) {
	plain := render(t, input(t, 13))
	assert.Equal(t, CNIFlannel, plain.CNI)
	assert.False(t, plain.KubeSpan)
	assert.Equal(t, CNINone, render(t, input(t, 13, "cluster: {network: {cni: {name: none}}}")).CNI)
	assert.True(t, render(t, input(t, 13, "machine: {network: {kubespan: {enabled: true}}}")).KubeSpan)
	assert.True(t, render(t, input(t, 13, doc("KubeSpanConfig")+"enabled: true")).KubeSpan)

	in := input(t, 13)
	in.Kubernetes.APIServer = version.MustParse("1.33.0")
	assert.Equal(t, []string{"cluster.apiServer.image"}, Compare(plain.Data, render(t, in).Data, in.Talos).Paths)
}

// invalidConfigs merge, and then fail validation on Talos 1.12.
var invalidConfigs = []struct {
	worker      bool
	patch, want string
}{
	{true, "cluster: {etcd: {advertisedSubnets: [10.0.0.0/8]}}", "cluster.etcd is not allowed on a worker"},
	{true, "machine: {network: {interfaces: [{interface: a, vip: {ip: 10.0.0.1}}]}}", "(vip) is not allowed on a worker"},
	{true, "machine: {features: {kubernetesTalosAPIAccess: {enabled: true}}}", "kubernetesTalosAPIAccess is not allowed"},
	{false, "machine: {features: {kubernetesTalosAPIAccess: {enabled: true, allowedRoles: ['os:raeder']}}}", `did you mean "os:reader"`},
	{false, "machine: {install: {extraKernelArgs: [a], grubUseUKICmdline: true}}", "cannot be used with grubUseUKICmdline"},
	{false, "machine: {install: {diskSelector: {name: sda}}}", "does not select a disk by name"},
	{false, "cluster: {inlineManifests: [{name: a}, {name: a}]}", "already defined at p1.yaml:1"},
	{false, "cluster: {network: {cni: {urls: ['https://a.test/b']}}}", "cni has no name"},
	{false, "cluster: {network: {cni: {name: none, urls: ['https://a.test/b']}}}", "needs name: custom"},
	{false, "cluster: {network: {dnsDomain: a b}}", "not a DNS name"},
	{false, "cluster: {externalCloudProvider: {manifests: ['https://a.test/b']}}", "is not enabled"},
	{false, "machine: {nodeLabels: {a: b c}}", "not valid in Kubernetes"},
	{false, "machine: {nodeTaints: {a: 'b:Never'}}", "no valid effect"},
	{false, "machine: {kubelet: {extraConfig: {port: 1}}}", "extraConfig set port"},
	{false, "machine: {logging: {destinations: [{endpoint: 'tcp://a:1'}]}}", "a log destination needs"},
	{false, "machine: {systemDiskEncryption: {state: {keys: [{nodeID: {}}, {tpm: {}}]}}}", "are in slot 0"},
	{false, "machine: {network: {interfaces: [{dhcp: true}]}}", "exactly one of interface and deviceSelector"},
	{false, "machine: {network: {interfaces: [{interface: a, dhcp: true}, {interface: b, bridge: {interfaces: [a]}}]}}", "cannot have addresses"},
	{false, "{machine: {network: {kubespan: {enabled: true}}}, cluster: {discovery: {enabled: false}}}", "needs cluster discovery"},
	{false, doc("LinkConfig") + "name: a\n---\n" + doc("DummyLinkConfig") + "name: a", "describe the same link"},
	{false, "persist: false", "persist: false"},
	{false, doc("HostnameConfig") + "auto: off", "neither a hostname"},
	{false, doc("ExtensionServiceConfig") + "name: a", "sets nothing"},
	{false, "machine: {time: {servers: [a]}}\n---\n" + doc("TimeSyncConfig") + "ntp: {servers: [b]}", "together with machine.time.servers"},
}

func TestValidation(t *testing.T) {
	for _, tt := range invalidConfigs {
		_, err := trialOfNew(judgeVersion, version.MustParse("1.34.0"), !tt.worker, input(t, 12, tt.patch).Patches)
		require.ErrorContains(t, err, tt.want)
		problem := yamlfile.AsProblems("", err)[0]
		assert.True(t, problem.File == "p1.yaml" && problem.Line > 0 && problem.Fix != "", problem)
	}
}

func TestRenderBlamesThePatch(t *testing.T) {
	for _, tt := range []struct {
		minor       int
		patch, want string
	}{
		{12, "cluster:\n  etcd:\n    $patch: delete", "p2.yaml:2: deleting cluster.etcd also removes cluster.etcd.ca"},
		{12, "machine:\n  install: {$patch: delete}", "p2.yaml:2: deleting machine.install also removes machine.install.image"},
		{11, "machine:\n  features: {$patch: delete}", "p2.yaml:2: deleting machine.features also removes machine.features.rbac"},
		{12, "machine:\n  nodeLabels:\n    absent: {$patch: delete}", "p2.yaml:3: there is no machine.nodeLabels.absent to delete"},
		{11, doc("HostnameConfig") + "$patch: delete", "p2.yaml:1: there is no HostnameConfig document"},
		{11, doc("LinkConfig") + "name: a", "p2.yaml:1: the LinkConfig document needs Talos 1.12.0 or later"},
		{11, "machine:\n  install:\n    grubUseUKICmdline: false", "p2.yaml:3: machine.install.grubUseUKICmdline needs Talos 1.12.0"},
		{12, "cluster:\n  proxy: {extraArgs: {a: [b]}}", "p2.yaml:2: a list as the value of cluster.proxy.extraArgs.a needs Talos 1.13.0"},
		{12, "machine:\n  kubelet: {extraConfig: {maxPods: many}}", "p2.yaml:2: machine.kubelet.extraConfig.maxPods is already set to a value of another type"},
		{14, doc("KubeletConfig") + "clusterDNS: [a]", "p2.yaml:1: Talos does not accept KubeletConfig together with machine.kubelet"},
	} {
		_, err := Render(input(t, tt.minor, "machine: {kubelet: {extraConfig: {maxPods: 1}}}", tt.patch))
		assert.ErrorContains(t, err, tt.want)
	}
}

func TestRenderRefusesBadInput(t *testing.T) {
	for want, spoil := range map[string]func(*Input){
		"pinned to renderer 2":       func(in *Input) { in.Renderer = 2 },
		"contract 1.14 is outside":   func(in *Input) { in.Contract = 14 },
		"upgrade it to Talos 1.12":   func(in *Input) { in.Talos.Minor = 11 },
		"secrets are missing":        func(in *Input) { in.Secrets = nil },
		"endpoint is not a URL":      func(in *Input) { in.Endpoint = "" },
		"component has no version":   func(in *Input) { in.Kubernetes.Proxy = version.Version{} },
		"config names no install di": func(in *Input) { in.Install.Disk = "" },
	} {
		in := input(t, 12)
		spoil(&in)
		_, err := Render(in)
		assert.ErrorContains(t, err, want)
	}
}

func TestSecrets(t *testing.T) {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	secrets, err := NewSecrets(now)
	require.NoError(t, err)
	assert.Regexp(t, `^[a-z0-9]{6}\.[a-z0-9]{16}$`, secrets.MachineToken())
	assert.Equal(t, redacted, fmt.Sprintf("%+v", secrets))
	for organization, authority := range map[string]func() (*Authority, error){"talos": secrets.TalosCA, "kubernetes": secrets.KubernetesCA} {
		ca, err := authority()
		require.NoError(t, err)
		assert.Equal(t, []string{organization}, ca.Certificate.Subject.Organization)
		assert.True(t, ca.Certificate.NotBefore.Before(now))
		assert.NoError(t, ca.Certificate.CheckSignatureFrom(ca.Certificate))
	}

	stored, err := json.Marshal(secrets)
	require.NoError(t, err)
	loaded := new(Secrets)
	require.NoError(t, json.Unmarshal(stored, loaded))
	assert.Equal(t, secrets, loaded)
	loaded, err = ParseSecrets(stored) // which shows that JSON has the keys of talosctl's YAML
	require.NoError(t, err)
	assert.Equal(t, secrets, loaded)

	loaded.Certs.Etcd.Key, loaded.Trustd.Token = loaded.Certs.Kubernetes.Key, ""
	spoilt, err := yaml.Marshal(loaded)
	require.NoError(t, err)
	_, err = ParseSecrets(spoilt)
	assert.ErrorContains(t, err, "secrets.yaml:8: trustdinfo.token is missing")
	assert.ErrorContains(t, err, "certs.etcd.key is not the key of certs.etcd.crt")
}

// largePatch is about 2.5 MB of manifests, with marker in the middle.
func largePatch(marker string) string {
	var b strings.Builder
	b.WriteString("cluster:\n  inlineManifests:\n    - name: large\n      contents: |\n")
	for i := range 20_000 {
		fmt.Fprintf(&b, "        ---\n        kind: ConfigMap\n        metadata:\n          name: map-%d\n        data:\n          setting: some value\n", i)
		if i == 10_000 {
			b.WriteString("          marker: " + marker + "\n")
		}
	}
	return b.String()
}

func BenchmarkLargePatch(b *testing.B) {
	source := []byte(largePatch("a"))
	in := input(b, 12, string(source))
	before, after := render(b, in).Data, render(b, input(b, 12, largePatch("b"))).Data
	for name, work := range map[string]func(){
		"parse":   func() { _, _ = ParsePatch("large", source) },
		"check":   func() { _, _ = trialOfNew(in.Talos, in.Kubernetes.Kubelet, true, in.Patches) },
		"render":  func() { render(b, in) },
		"diff":    func() { Diff(before, after) },
		"compare": func() { Compare(before, after, version.MustParse("1.12.6")) },
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				work()
			}
		})
	}
}
