package resource_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"
	"pgregory.net/rapid"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/testkit/testtool"
	"github.com/roostmetal/roost/proto/omni"
)

func init() { testtool.SeedRapid() }

func file(plural, spec string) string {
	return "metadata:\n  type: " + plural + ".omni.sidero.dev\n  id: a\nspec:\n" + spec
}

func TestParseReadsWhatPeopleWrite(t *testing.T) {
	oneTime := &omni.KubernetesManifestGroupSpec{Mode: omni.KubernetesManifestGroupSpec_ONE_TIME}
	hourly := &omni.KubernetesHealthCheckSpec{Interval: durationpb.New(time.Hour)}
	for name, tt := range map[string]struct {
		text string
		want proto.Message
	}{
		"enum by number":         {file("KubernetesManifestGroups", "  mode: 2"), oneTime},
		"enum by name":           {file("KubernetesManifestGroups", "  mode: one-time"), oneTime},
		"duration as printed":    {file("KubernetesHealthChecks", "  interval: {seconds: 3600, nanos: 0}"), hourly},
		"duration as text":       {file("KubernetesHealthChecks", "  interval: 1h"), hourly},
		"time as date prints it": {file("JoinTokens", "  expirationtime: 1970-01-01 01:01:00 +0100"), &omni.JoinTokenSpec{ExpirationTime: timestamppb.New(time.Unix(60, 0))}},
		"version stays text":     {file("Clusters", "  talosversion: 1.10"), &omni.ClusterSpec{TalosVersion: "1.10"}},
		"nothing to specify":     {file("MachineLabels", ""), &omni.MachineLabelsSpec{}},
		"a dump from Omni":       {file("ConfigPatches", "  data: x\n  compresseddata: []"), &omni.ConfigPatchSpec{Data: "x"}},
		"quoted number": {
			file("MachineSets", `  machineallocation: {machinecount: "3"}`),
			&omni.MachineSetSpec{MachineAllocation: &omni.MachineSetSpec_MachineAllocation{MachineCount: 3}},
		},
		"saved on Windows": {"\ufeff" + strings.ReplaceAll(file("KernelArgs", "  args: [a]\n---\n# end\n"), "\n", "\r\n"), &omni.KernelArgsSpec{Args: []string{"a"}}},
	} {
		documents, err := resource.Parse("f.yaml", []byte(tt.text))
		require.NoError(t, err, name)
		require.Len(t, documents, 1, name)
		require.Equal(t, resource.DefaultNamespace, documents[0].Namespace, name)
		require.True(t, proto.Equal(tt.want, documents[0].Spec), "%s: got %v", name, documents[0].Spec)
	}
}

func TestParseNamesLineAndFix(t *testing.T) {
	for text, want := range map[string]string{
		file("MachineClasses", "  matchLabels: [a]"):              `f.yaml:5: unknown key "matchLabels" in spec; did you mean "matchlabels"?`,
		file("MachineClasses", "  matchlabels: a"):                "f.yaml:5: spec.matchlabels must be a list",
		file("MachineClasses", "  matchlabels:\n  - a: b"):        "f.yaml:6: spec.matchlabels[0] must be text",
		file("MachineClasses", "  matchlabels:\n  - !a/b"):        "f.yaml:6:",
		file("MachineClass", "  {}"):                              `f.yaml:2: unknown resource type "MachineClass.omni.sidero.dev"; did you mean "MachineClasses.omni.sidero.dev"?`,
		file("ConfigPatches", ""):                                 "f.yaml:4: spec is missing or empty",
		file("ConfigPatches", "  data:\n    machine: {}"):         `put "|" after the colon`,
		file("ConfigPatches", "  compresseddata: AAAA"):           "put the plain text in spec.data",
		file("MachineSets", "  updatestrategy: 7"):                "use one of Unset (0), Rolling (1)",
		file("MachineSets", "  machineclass: {machinecount: -1}"): "spec.machineclass.machinecount must be a whole number",
		"metadata: {type: KernelArgs.omni.sidero.dev}\nspec: {}":  "metadata.id is missing",
		"kind: Cluster\nname: a":                                  "run `roost cluster template sync -f f.yaml`",
		"apiVersion: v1\nkind: Secret\nmetadata: {name: a}":       `Kubernetes object of kind "Secret"`,
		"metadata: {name: a}\nspec: {matchLabels: {}}":            "shaped like a Kubernetes object",
		"machine: {}": "Talos config or patch",
		"- a":         "must be a mapping",
		strings.Replace(file("MachineLabels", ""), "id:", "namespace: x\n  id:", 1): `lives in namespace "default"`,
	} {
		documents, err := resource.Parse("f.yaml", []byte(text))
		require.ErrorContains(t, err, want, text)
		require.Empty(t, documents, text)
	}

	_, err := resource.Parse("f.yaml", []byte(file("Clusters", "  a: 1\n  b: 2\n---\n")+file("Nothing", "")))
	require.Len(t, strings.Split(err.Error(), "\n"), 3, "every problem is reported at once")
}

func TestLineOfPatchData(t *testing.T) {
	documents, err := resource.Parse("f.yaml", []byte(file("ConfigPatches", "  data: |\n    machine:\n      oops: 1\n")))
	require.NoError(t, err)
	require.Equal(t, 3, documents[0].Line(0))
	require.Equal(t, 7, documents[0].Line(2))
}

func TestPrintedResourcesParseBack(t *testing.T) {
	for _, def := range resource.Definitions() {
		empty := &resource.Resource{Metadata: resource.Metadata{Type: def.Type, ID: "a"}, Spec: def.NewSpec()}
		requireRoundTrip(t, empty)
	}
	requireRoundTrip(t, resource.ConfigPatches.New("a", &omni.ConfigPatchSpec{Data: "\u00a0"}))
	awkward := rapid.OneOf(rapid.String(), rapid.StringMatching(`[ \t\n\ra:#|-]{0,8}`),
		rapid.SampledFrom([]string{"null", "~", "1.10", "true", "<<", "2024-01-01", "---"}))
	rapid.Check(t, func(t *rapid.T) {
		patch := resource.ConfigPatches.New("007", &omni.ConfigPatchSpec{Data: awkward.Draw(t, "data")})
		patch.Annotations["name"] = awkward.Draw(t, "annotation")
		patch.Version, patch.Created, patch.Finalizers = 3, time.Unix(1e9, 0), []string{"held"}
		requireRoundTrip(t, patch)
	})
}

func requireRoundTrip(t require.TestingT, want *resource.Resource) {
	text, err := resource.Print(want)
	require.NoError(t, err)
	documents, err := resource.Parse("f.yaml", text)
	require.NoError(t, err, "%s", text)
	got := documents[0]
	require.Equal(t, want.Ref(), got.Ref())
	require.True(t, resource.SameContent(want, got.Resource), "%s", text)
	require.Zero(t, got.Version, "the version in a file is ignored")
}

func TestSampleMachineClasses(t *testing.T) {
	paths, err := filepath.Glob(filepath.Join(testtool.Shared(t, "samples", "templates"), "*", "machine-classes", "*.yaml"))
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		if documents, err := resource.Parse(path, data); strings.Contains(path, "bad-class") {
			require.ErrorContains(t, err, "shaped like a Kubernetes object")
		} else {
			require.NoError(t, err)
			require.NotEmpty(t, documents)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(file("MachineClasses", "  autoprovision: {grpctunnel: enabled, metavalues: [{key: 1, value: a}]}"))
	f.Add(file("MachineStatuses", "  imagelabels: {a: b}\n  hardware: {blockdevices: [{size: 1}]}"))
	f.Add(file("JoinTokens", "  expirationtime: 2030-01-01T00:00:00Z"))
	f.Fuzz(func(t *testing.T, text string) {
		documents, _ := resource.Parse("f.yaml", []byte(text))
		for _, document := range documents {
			requireRoundTrip(t, document.Resource)
		}
	})
}
