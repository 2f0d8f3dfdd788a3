package config

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/roostmetal/roost/internal/util/yamlfile"
)

var refusedPatches = map[string]string{
	"machine:\n  netwerk: {}":                        `p:2: unknown key "netwerk" in machine; did you mean "network"?`,
	"machine:\n  hostname: a":                        `p:2: unknown key "hostname" in machine; it belongs under machine.network`,
	"machine:\n  allowSchedulingOnControlPlanes: on": "it belongs under cluster",
	"machine:\n  cluster: {}":                        "it belongs at the top level",
	"machine.network.hostname: a":                    "nest the keys",
	"machine:\n  env:\n    token:s3cret":             "p:2: machine.env must be a mapping, not text",
	"machine: {token:s3cret}":                        `unknown key "token:..."`,
	doc("OOMConfig") + "machine: {}":                 "p:3: unknown key \"machine\" in OOMConfig; put --- before it",
	"machine:\n  certSANs: s3cret":                   "p:2: machine.certSANs must be a list, not text",
	"debug: s3cret":                                  "p:1: debug must be a boolean",
	doc("VLANConfig") + "name: a\nvlanID: 70000":     "p:4: VLANConfig.vlanID must be a whole number; write digits only, from 0 to 65535",
	"cluster: {network: {cni: {name: cilium}}}":      "must be one of flannel, custom, none",
	"machine: {time: {bootTimeout: 5}}":              "must be a duration",
	"- op: add\n  path: /machine/a":                  "JSON 6902",
	"just words":                                     "must be a mapping",
	"machine:\n  env:\n    $patch: replace":          "p:3: Talos knows $patch: delete and no other",
	"$patch: delete":                                 "the main document cannot be deleted",
	"machine: {pods: [{a: {$patch: delete}}]}":       "cannot reach inside a list item",
	"machine: {files: [{$patch: delete}]}":           "does not say which item",
	"kind: LinkConfig":                               "add apiVersion: v1alpha1",
	"apiVersion: v1alpha1\nmachine: {}":              "no kind",
	doc("LinkConfig"):                                "has no name",
	"apiVersion: apps/v1\nkind: Deployment":          "is a Kubernetes object",

	"machine:\n  token: s3cret":                                                        "p:2: machine.token cannot be patched",
	"cluster:\n  ca:\n    key: {$patch: delete}":                                       "p:3: cluster.ca cannot be patched",
	"machine: {install: {image: a}}":                                                   "machine.install.image cannot be patched",
	"machine: {features: {rbac: false}}":                                               "machine.features.rbac cannot be patched",
	doc("SideroLinkConfig") + "apiUrl: https://a.test":                                 "SideroLinkConfig cannot be patched",
	doc("KmsgLogConfig") + "name: roost-kmsg\n$patch: delete":                          "KmsgLogConfig cannot be patched",
	doc("KubeServiceAccountConfig") + "issuer: {privateKey: s3cret}":                   "issuer.privateKey cannot be patched",
	doc("KubeTalosAPIAccessConfig") + "allowedRoles: ['os:impersonator']":              "the role os:impersonator",
	"machine: {features: {kubernetesTalosAPIAccess: {allowedRoles: [&a 'os:admin']}}}": "the role os:admin",
}

func TestParsePatchRefuses(t *testing.T) {
	for text, want := range refusedPatches {
		_, err := ParsePatch("p", []byte(text))
		if assert.ErrorContains(t, err, want, text) {
			assert.NotContains(t, err.Error(), "s3cret")
			assert.NotEmpty(t, yamlfile.AsProblems("", err)[0].Fix)
		}
	}
}

func TestParsePatchBoundsWhatAMergeSearches(t *testing.T) {
	for _, text := range []string{
		strings.Repeat("---\n"+doc("OOMConfig")+"$patch: delete\n", mostSearched+1),
		"machine:\n network:\n  interfaces:\n" + strings.Repeat("  - interface: a\n", mostSearched+1),
	} {
		_, err := ParsePatch("p", []byte(text))
		assert.ErrorContains(t, err, "the limit of 5000")
	}
}

func TestParsePatchReportsEverythingAtOnce(t *testing.T) {
	_, err := ParsePatch("p", []byte("machine:\n  type: worker\n  tyme: {}\n  sysctls: []\n---\n"+doc("ZswapConfig")+"maxPoolPercent: half"))
	var lines []int
	for _, problem := range yamlfile.AsProblems("", err) {
		lines = append(lines, problem.Line)
	}
	assert.Equal(t, []int{2, 3, 4, 8}, lines)
}

func TestParsePatchWarns(t *testing.T) {
	for text, want := range map[string]string{
		doc("FutureThing"):                       `p:2: unknown document kind "FutureThing" is passed on unchecked`,
		doc("HostnamConfig"):                     `did you mean "HostnameConfig"?`,
		"apiVersion: v1alpha2\nkind: LinkConfig": "did you mean apiVersion v1alpha1?",
		"# nothing":                              "the patch is empty",
		"machine: {env: {$patch: delete, a: b}}": "all of machine.env is removed",
	} {
		patch, err := ParsePatch("p", []byte(text))
		require.NoError(t, err)
		assert.ErrorContains(t, patch.Warnings, want)
	}
}

func TestDigestFollowsContent(t *testing.T) {
	digest := func(text string) string { return input(t, 12, text).Patches[0].Digest }
	want := digest("machine: {env: {a: x, b: x}, features: {kubePrism: {port: 1}}}")
	assert.Equal(t, want, digest("\ufeff# note\r\nmachine:\r\n  features: {kubePrism: {port: '1'}}\r\n  env: {b: &v x, a: *v}\r\n---\r\n"))
	assert.NotEqual(t, want, digest("machine: {env: {a: x, b: y}, features: {kubePrism: {port: 1}}}"))
	assert.NotEqual(t, digest("machine: {env: {$patch: delete}}"), digest("machine: {time: {$patch: delete}}"))
}

// Whatever patch is accepted gives a config that reads back the same, with its protected fields.
func FuzzPatch(f *testing.F) {
	for text := range refusedPatches {
		f.Add(text)
	}
	for _, tt := range invalidConfigs {
		f.Add(tt.patch)
	}
	f.Add(goldenPatch)
	f.Add(doc("Future") + "a: [!!int '1', !!binary /w==, 2001-01-01, {$patch: delete, b: c}]")
	f.Fuzz(func(t *testing.T, text string) {
		in := input(t, 14)
		rendered, err := parseAndRender(in, text)
		Redact([]byte(text))
		if err != nil {
			require.IsType(t, yamlfile.Problems{}, err)
			return
		}
		ds := parsed(t, rendered.Data)
		require.Equal(t, string(rendered.Data), string(ds.encode()))
		path, lost := lostProtection(generate(in)[0], ds[0])
		require.False(t, lost, path)
		require.Equal(t, in.Link.APIURL, ds.get("SideroLinkConfig", "").at("apiUrl").str())
		require.NotContains(t, strings.ReplaceAll(string(Redact(rendered.Data)), text, ""), "s3cret-join")
	})
}

func FuzzTextReadsBack(f *testing.F) {
	for _, seed := range []string{
		"", "a", "no", "1.5", "1.2.3", "0x1f", "1e3", "12:30", "2001-01-01", "a: b", "a:", "- a", "#", "~", "<<", "=", "é\u2028", "\xff",
		"a\n", "a\n\n", "a\nb", "\na", "\n", " a\nb", "a\n \n", "a\n  ", "a\n\tb", "a\r\nb", "a\n---\n...\n", strings.Repeat("k", 2000),
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, s string) {
		data := documents{mapping(fields{"top": text(s), "list": list(list(text(s))), "keys": mapping(fields{s: text(s)})})}.encode()
		var got struct {
			Top  any
			List [][]any
			Keys map[string]any
		}
		require.NoError(t, yaml.Unmarshal(data, &got), string(data))
		require.Equal(t, []any{s, s, s}, []any{got.Top, got.List[0][0], got.Keys[s]}, string(data))
	})
}
