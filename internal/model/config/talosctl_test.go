package config

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
	"pgregory.net/rapid"

	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/internal/testkit/testtool"
)

// judgeVersion is the release of talosctl that the tests are written for.
var judgeVersion = version.MustParse("1.12.6")

func realSecrets(tb testing.TB) *Secrets {
	tb.Helper()
	secrets, err := NewSecrets(time.Now())
	require.NoError(tb, err)
	return secrets
}

func TestGenerationEqualsTalosctl(t *testing.T) {
	secrets := realSecrets(t)
	bundle, err := yaml.Marshal(secrets)
	require.NoError(t, err)
	for contract := version.Oldest; contract <= judgeVersion.Minor; contract++ {
		for _, role := range []string{"controlplane", "worker"} {
			t.Run(fmt.Sprintf("1.%d %s", contract, role), func(t *testing.T) {
				t.Parallel()
				j, in := newJudge(t), input(t, contract)
				in.Secrets, in.ControlPlane, in.Link = secrets, role == "controlplane", Link{}
				want, err := j.run("gen", "config", in.Cluster, in.Endpoint, "--with-secrets", j.file("secrets.yaml", bundle),
					"--talos-version", fmt.Sprint("v1.", contract), "--kubernetes-version", in.Kubernetes.Kubelet.String(),
					"--install-image", in.Install.Image, "--with-docs=false", "--with-examples=false", "--output-types", role, "--output", "-")
				require.NoError(t, err)
				requireSame(t, want, render(t, in).Data)
			})
		}
	}
}

func TestSecretsOfTalosctlSurviveARoundTrip(t *testing.T) {
	t.Parallel()
	j := newJudge(t)
	// Up to 1.6 the service account key is P-256, which saves the seconds that RSA takes.
	_, err := j.run("gen", "secrets", "--talos-version", "v1.6", "--output-file", "secrets.yaml")
	require.NoError(t, err)
	want, err := os.ReadFile(filepath.Join(j.dir, "secrets.yaml"))
	require.NoError(t, err)
	secrets, err := ParseSecrets(want)
	require.NoError(t, err)
	got, err := yaml.Marshal(secrets)
	require.NoError(t, err)
	assert.Equal(t, string(want), string(got))
}

func TestTalosctlValidatesRenders(t *testing.T) {
	secrets := realSecrets(t)
	for name, tt := range map[string]struct {
		contract int
		worker   bool
		patches  []string
	}{
		"1.9 control plane":         {contract: 9},
		"1.11 worker":               {contract: 11, worker: true},
		"1.13 control plane":        {contract: 13},
		"older host name":           {contract: 12, patches: []string{"machine: {network: {hostname: a}}"}},
		"host name document":        {contract: 12, worker: true, patches: []string{doc("HostnameConfig") + "hostname: a"}},
		"host name document, 1.11":  {contract: 11, patches: []string{doc("HostnameConfig") + "hostname: a"}},
		"older stable host name":    {contract: 12, patches: []string{"machine: {features: {stableHostname: true}}"}},
		"kernel arguments":          {contract: 12, patches: []string{"machine: {install: {extraKernelArgs: [quiet]}}"}},
		"disk selector":             {contract: 12, patches: []string{`machine: {install: {diskSelector: {size: ">= 1TB"}}}`}},
		"KubeSpan and quoted ports": {contract: 12, patches: []string{`machine: {network: {kubespan: {enabled: "true"}}, features: {kubePrism: {port: "7446"}}}`}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			in := input(t, max(tt.contract, 12), tt.patches...)
			in.Contract, in.ControlPlane, in.Secrets = tt.contract, !tt.worker, secrets
			in.Install.DiskSerial, in.Install.KernelArgs = "S4EV 01", []string{"siderolink.api=" + in.Link.APIURL}
			in.Link.TrustedRoots, in.DiscoveryEndpoint = string(secrets.Certs.Kubernetes.Certificate), "http://[fdae::1]:8093/"
			assert.NoError(t, newJudge(t).validate(render(t, in).Data))
		})
	}
}

func knownToJudge(s *shape) bool { return s.since.Compare(judgeVersion) <= 0 }

func TestTalosctlKnowsEveryKeyOfTheSchema(t *testing.T) {
	t.Parallel()
	var everyKey func(s *shape) *value
	everyKey = func(s *shape) *value {
		switch s.class {
		case classList:
			return list(everyKey(s.element))
		case classMap:
			return mapping(fields{"a": everyKey(s.element)})
		case classStruct:
			f := fields{}
			for key, child := range s.fields {
				f[key] = when(knownToJudge(child), everyKey(child))
			}
			return mapping(f)
		}
		return &value{form: formNull, text: "null"}
	}
	ds := documents{everyKey(talosSchema().main)}
	for kind, s := range talosSchema().kinds {
		if knownToJudge(s) {
			name := when(s.fields["name"] != nil, text(kind))
			ds = append(ds, everyKey(s).with(text(apiVersion), "apiVersion").with(text(kind), "kind").with(name, "name"))
		}
	}
	require.Greater(t, len(ds), 30)
	j := newJudge(t)
	_, err := j.patch(ds.encode(), "machine: {}")
	require.NoError(t, err)

	ds[0] = ds[0].with(everyKey(anything), "machine", "network", "misspelt")
	_, err = j.patch(ds.encode(), "machine: {}")
	require.ErrorContains(t, err, "misspelt", "the judge must notice a wrong key whose value is null")
}

// samples gives each scalar type a few values, its zero among them, so that patches collide.
var samples = map[string][]string{
	"text": {"a", "b", `""`, "1.10", `"x: y\n z\n"`}, "arg": {"a", "b", `""`, "7"}, "bool": {"true", "false"},
	"int": {"0", "1", "2"}, "u8": {"0", "1", "2"}, "u16": {"0", "1", "2"}, "u32": {"0", "1", "0x10"}, "mode": {"0o644", "0600"},
	"duration": {"0s", "1m", "90s"}, "ports": {"80", "1-9"}, "ip": {"192.0.2.1", "fd00::1"}, "prefix": {"10.0.0.0/8", "fd00::/64"},
	"address": {"192.0.2.1", "192.0.2.1/24"}, "subnet": {"10.0.0.0/8", `"!10.0.0.1"`}, "endpoint": {"192.0.2.1:1", `"[fd00::1]:2"`},
	"url": {"tcp://a:1", "udp://b:2"}, "base64": {"YQ==", "Yg=="}, "bytes": {"1GB", "1024"},
}

// wordSamples gives values, by key, to some of the words, each of which has its own grammar.
var wordSamples = map[string][]string{
	"table":        {"main", "100"},
	"hardwareAddr": {"02:00:00:00:00:01", "02:00:00:00:00:02"}, "lacpRate": {"slow", "fast"}, "volumeType": {"partition", "disk"},
}

// patchMaker writes random patches from the schema, in flow style.
type patchMaker struct{ t *rapid.T }

func (m patchMaker) chance(percent int) bool {
	// A permutation is uniform, which rapid's numbers are not.
	return rapid.Permutation([]int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9}).Draw(m.t, "chance")[0]*10 < percent
}

func pick[T any](m patchMaker, choices []T) T { return rapid.Permutation(choices).Draw(m.t, "pick")[0] }

// patchable leaves out what Roost refuses on purpose, and what the judge does not know.
func patchable(s *shape, path []string) bool {
	return knownToJudge(s) && !slices.Equal(path, rbacPath) &&
		!slices.ContainsFunc(protectedFields, func(f protectedField) bool { return slices.Equal(f.path, path) })
}

func (m patchMaker) value(s *shape, path []string) string {
	var parts []string
	switch s.class {
	case classScalar:
		for name, scalar := range scalarTypes {
			if scalar == s.scalar && samples[name] != nil {
				return pick(m, samples[name])
			}
		}
		if s.scalar.words != nil {
			return pick(m, s.scalar.words)
		}
		if words := wordSamples[path[len(path)-1]]; words != nil {
			return pick(m, words)
		}
		return "null"
	case classFree:
		return pick(m, []string{
			"{}", "{count: 1, on: true, name: a}", `{count: 0, on: false, name: ""}`, "{items: [a, {b: 1}], inner: {ratio: 1.5}}",
			"{items: [a], inner: {ratio: 0.0, other: 'yes'}}", "{exemptions: {namespaces: [kube-system]}}",
		})
	case classList:
		for range pick(m, []int{0, 1, 2, 2}) {
			parts = append(parts, m.value(s.element, path))
		}
		return "[" + strings.Join(parts, ", ") + "]"
	case classMap:
		for _, key := range []string{"a", "b.c"} {
			if value := m.value(s.element, path); m.chance(70) {
				parts = append(parts, key+": "+value)
			}
		}
		return "{" + strings.Join(parts, ", ") + "}"
	}
	for _, key := range s.keys() {
		child, below := s.fields[key], append(slices.Clip(path), key)
		switch {
		case !patchable(child, below), len(path) == 1 && talosSchema().kinds[path[0]] != nil && slices.Contains(leadingKeys, key):
		case key == "vlanId":
			parts = append(parts, key+": "+pick(m, []string{"1", "2"}))
		case key == "mountPath", key == "name" && child.scalar == textType:
			parts = append(parts, key+": "+pick(m, []string{"a", "PodSecurity"}))
		case key == "deviceSelector":
			parts = append(parts, key+": "+pick(m, []string{"null", "{driver: a}", "{driver: a, physical: true}"}))
		case len(below) > 1 && m.chance(30):
		case len(below) > 1 && m.chance(10):
			parts = append(parts, key+": null")
		default:
			parts = append(parts, key+": "+m.value(child, below))
		}
	}
	return "{" + strings.Join(parts, ", ") + "}"
}

func (m patchMaker) patch() string {
	patch := "---\n" + m.value(talosSchema().main, nil) + "\n"
	for _, kind := range slices.Sorted(maps.Keys(talosSchema().kinds)) {
		s, header := talosSchema().kinds[kind], "apiVersion: v1alpha1, kind: "+kind
		if _, protected := protectedDocuments[documentID{apiVersion, kind, ""}]; protected || !knownToJudge(s) || m.chance(30) {
			continue
		}
		if s.fields["name"] != nil {
			header += ", name: " + kind + pick(m, []string{"1", "1", "2"})
		}
		patch += fmt.Sprintf("---\n{%s, %s\n", header, m.value(s, []string{kind})[1:])
	}
	return patch
}

// deletion removes a random key or item of the main document, which may or may not be there.
func (m patchMaker) deletion() string {
	s, path := talosSchema().main, []string(nil)
	for s.class == classStruct && len(s.fields) > 0 && (len(path) < 2 || m.chance(80)) {
		key := pick(m, s.keys())
		if len(path) == 0 {
			key = pick(m, []string{"machine", "cluster"})
		}
		if below := append(slices.Clip(path), key); patchable(s.fields[key], below) {
			s, path = s.fields[key], below
		} else if len(path) > 1 {
			break
		}
	}
	patch := "{$patch: delete}"
	switch {
	case s.class == classMap:
		patch = "{a: " + patch + "}"
	case s.class == classList && s.element.fields["name"] != nil:
		patch = "[{name: a, $patch: delete}]"
	}
	for _, key := range slices.Backward(path) {
		patch = "{" + key + ": " + patch + "}"
	}
	return "---\n" + patch
}

// mergeOnly applies patches and does no more, as `talosctl machineconfig patch` does.
func mergeOnly(in Input) ([]byte, error) {
	d := &draft{in: in, documents: generate(in)}
	for _, patch := range in.Patches {
		d.apply(patch)
	}
	return d.documents.encode(), d.problems.Err()
}

func TestMergesEqualTalosctl(t *testing.T) {
	const merges, deletions = 24, 40
	for seed := range merges + deletions {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			patches := rapid.Custom(func(t *rapid.T) []string {
				m := patchMaker{t}
				if seed < merges {
					return []string{m.patch(), m.patch(), m.patch()}
				}
				return []string{m.patch(), m.deletion()}
			}).Example(seed)
			j, in := newJudge(t), input(t, 12, patches...)
			in.Contract, in.ControlPlane = 11+seed%2, seed%3 > 0

			got, err := mergeOnly(in)
			if err != nil && strings.Contains(err.Error(), "cannot be patched") {
				require.Contains(t, err.Error(), "also removes")
				return
			}
			want, judgeErr := j.patch(generate(in).encode(), patches...)
			if seed >= merges && judgeErr != nil {
				require.ErrorContains(t, judgeErr, "lookup failed")
				require.ErrorContains(t, err, "to delete", patches[1])
				return
			}
			require.NoError(t, judgeErr)
			require.NoError(t, err)
			requireSame(t, want, j.normal(got))
		})
	}
}

// outcome is what becomes of some patches: refused at merge or at validation, or a valid config.
type outcome string

const (
	refuses outcome = "refuses"
	accepts outcome = "accepts"
)

// deliberateDifferences is every way in which Roost is known to treat a patch otherwise than
// `talosctl machineconfig patch` followed by `talosctl validate`. docs/patches.md has the same rows.
var deliberateDifferences = []struct {
	name            string
	patches         []string
	talosctl, roost outcome
	// explains tells the mutants of the differential test on which the verdicts differ for this reason.
	explains func(mutant) bool
}{
	{"Quoted number or boolean", []string{`machine: {features: {kubePrism: {port: "7446"}}}`}, refuses, accepts, isLooselyWritten},
	{"`null` in a list or among registries", []string{"machine: {disks: [null]}"}, refuses, accepts, hasNull},
	{"A mapping or list in place of one value", []string{doc("OOMConfig") + "triggerExpression: {}"}, accepts, refuses, isCollectionForScalar},
	{"A choice in capitals", []string{doc("NetworkDefaultActionConfig") + "ingress: BLOCK"}, accepts, refuses, isChoiceInCapitals},
	{"Unknown document kind", []string{doc("FutureConfig") + "a: b"}, refuses, accepts, nil},
	{"`machine.network.hostname` from contract 1.12", []string{"machine: {network: {hostname: a}}"}, refuses, accepts, wroteAt("machine.network.hostname")},
	{"`HostnameConfig` with only `hostname`", []string{doc("HostnameConfig") + "hostname: a"}, refuses, accepts, isOfKind("HostnameConfig")},
	{"`stableHostname` from contract 1.12", []string{"machine: {features: {stableHostname: true}}"}, refuses, accepts, wroteAt("machine.features.stableHostname")},
	{"`install.extraKernelArgs` from contract 1.12", []string{"machine: {install: {extraKernelArgs: [quiet]}}"}, refuses, accepts, wroteAt("machine.install.extraKernelArgs")},
	{"`install.diskSelector`", []string{"machine: {install: {diskSelector: {model: a}}}"}, accepts, accepts, nil},
	{"Deleting `install.disk`", []string{"machine: {install: {disk: {$patch: delete}}}"}, refuses, accepts, nil},
	{"Empty `install.diskSelector`", []string{"machine: {install: {diskSelector: {}}}"}, accepts, refuses, selectsAnyDisk},
	{"`diskSelector.size` over another", []string{"machine: {install: {diskSelector: {size: 1GB}}}", "machine: {install: {diskSelector: {size: 2GB}}}"}, refuses, accepts, nil},
	{"A second patch of a document that leaves out `minSize` or an expression", []string{
		doc("VolumeConfig") + "name: EPHEMERAL\nprovisioning: {minSize: 50GB}", doc("VolumeConfig") + "name: EPHEMERAL\nprovisioning: {grow: false}",
	}, accepts, accepts, nil},
	{"A URL over a URL", []string{doc("KmsgLogConfig") + "name: a\nurl: tcp://a:1?x=y", doc("KmsgLogConfig") + "name: a\nurl: tcp://b:2"}, accepts, accepts, nil},
	{"`null` over a free-form value", []string{"machine: {kubelet: {extraConfig: {a: 1}}}", "machine: {kubelet: {extraConfig: {a: null}}}"}, refuses, accepts, nil},
	{"Deleting an item of a free-form list", []string{"cluster: {apiServer: {auditPolicy: {rules: [{level: Metadata, $patch: delete}]}}}"}, refuses, accepts, nil},
	{"`PCIDriverRebindConfig` with no name", []string{doc("PCIDriverRebindConfig") + "targetDriver: a"}, accepts, refuses, rebindsNoDevice},
	{"`machine.network.hostname` that is too long", []string{
		doc("HostnameConfig") + "$patch: delete", "machine: {network: {hostname: " + strings.Repeat("a", 64) + "}}",
	}, accepts, refuses, nil},
	{"Protected field", []string{"cluster: {clusterName: other}"}, accepts, refuses, isProtected},
	{"Malformed subnet, URL or file operation", []string{"cluster: {network: {podSubnets: [10.0.0.0]}}"}, accepts, refuses, isMalformed},
	{"Kubernetes image outside the range of the Talos version", []string{"machine: {kubelet: {image: 'kubelet:v1.20.0'}}"}, accepts, refuses, nil},
}

func TestDeliberateDifferences(t *testing.T) {
	manual, err := os.ReadFile(filepath.Join(testtool.Root(), "docs", "patches.md"))
	require.NoError(t, err)
	secrets := realSecrets(t)
	for _, tt := range deliberateDifferences {
		t.Run(tt.name, func(t *testing.T) {
			t.Parallel()
			assert.Contains(t, string(manual), "| "+tt.name+" |")
			j, in := newJudge(t), input(t, 12)
			in.Secrets = secrets

			theirs, err := j.patch(render(t, in).Data, tt.patches...)
			if err == nil {
				err = j.validate(theirs)
			}
			require.Equal(t, tt.talosctl == accepts, err == nil, "talosctl: %v", err)

			ours, err := parseAndRender(in, tt.patches...)
			require.Equal(t, tt.roost == accepts, err == nil, "Roost: %v", err)
			if tt.talosctl == accepts && tt.roost == accepts {
				assert.NotEqual(t, string(theirs), string(j.normal(ours.Data)))
			}
		})
	}
}

func parseAndRender(in Input, patches ...string) (*Rendered, error) {
	for i, text := range patches {
		patch, err := ParsePatch(fmt.Sprintf("p%d.yaml", i+1), []byte(text))
		if err != nil {
			return nil, err
		}
		in.Patches = append(in.Patches, patch)
	}
	return Render(in)
}

// What Roost refuses after the merge, Talos would refuse too.
func TestTalosctlRefusesWhatValidationRefuses(t *testing.T) {
	secrets := realSecrets(t)
	for _, tt := range invalidConfigs {
		t.Run(tt.want, func(t *testing.T) {
			t.Parallel()
			in := input(t, 12, tt.patch)
			in.Secrets, in.ControlPlane = secrets, !tt.worker
			merged, err := mergeOnly(in)
			require.NoError(t, err)
			assert.Error(t, newJudge(t).validate(merged))
		})
	}
}
