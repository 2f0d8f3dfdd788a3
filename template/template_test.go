package template

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/util/yamlfile"
)

const (
	machineA = "aaaaaaaa-0000-4000-8000-000000000001"
	machineB = "bbbbbbbb-0000-4000-8000-000000000002"

	// cluster is five lines long, and controlPlane three.
	cluster      = "kind: Cluster\nname: c\nkubernetes:\n  version: v1.34.1\ntalos: {version: v1.12.6}\n"
	controlPlane = "---\nkind: ControlPlane\nmachineClass: {name: small, size: 3}\n"
)

const everything = `kind: Cluster
name: prod
labels: {site: "1"}
kubernetes:
  version: v1.34.1
  manifests:
    - name: namespaces
      mode: one-time
      inline:
        - {apiVersion: v1, kind: Namespace, metadata: {name: a, labels: {enabled: "yes"}}}
        - {apiVersion: v1, kind: Namespace, metadata: {name: b}}
  healthchecks:
    - {name: ping, interval: 30s, job: {apiVersion: batch/v1, kind: Job}}
talos:
  version: v1.12.6
features:
  enableWorkloadProxy: true
  backupConfiguration: {interval: 2h}
systemExtensions: [siderolabs/iscsi-tools]
patches:
  - file: patches/cni.yaml
  - name: env
    inline:
      machine:
        time:
          disabled: true
        env:
          GREETING: "${HOME} {{ .x }}"
---
kind: ControlPlane
machines: [` + machineA + `]
kernelArgs: [quiet]
bootstrapSpec: {clusterUUID: u, snapshot: s}
upgradeStrategy: {type: Rolling}
---
kind: Workers
machines: [` + machineB + `]
kernelArgs: [quiet]
systemExtensions: []
updateStrategy: {rolling: {maxParallelism: 2}}
---
kind: Workers
name: pool
machineClass: {name: large, size: unlimited}
patches:
  - idOverride: 900-mine
    labels: {omni.sidero.dev/disabled: ""}
    inline: |
      # verbatim
      debug: false
---
kind: Machine
name: ` + machineB + `
annotations: {rack: r1}
locked: true
install: {disk: /dev/vdb}
kernelArgs: []
patches:
  - name: host
    inline:
      - {apiVersion: v1alpha1, kind: HostnameConfig, hostname: b}
      - debug: true
`

const cniPatch = "# no CNI\ncluster:\n  network:\n    cni: {name: none}\n"

// writeTree makes files in a new directory, and returns it.
func writeTree(tb testing.TB, files map[string]string) string {
	tb.Helper()
	dir := tb.TempDir()
	for name, text := range files {
		require.NoError(tb, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		require.NoError(tb, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	return dir
}

func load(tb testing.TB, template, patch string) *Template {
	tb.Helper()
	loaded, err := Load(filepath.Join(writeTree(tb, map[string]string{"t.yaml": template, "patches/cni.yaml": patch}), "t.yaml"), Options{})
	require.NoError(tb, err)
	return loaded
}

func printed(tb testing.TB, resources []*resource.Resource) string {
	tb.Helper()
	text, err := resource.Print(resources...)
	require.NoError(tb, err)
	return string(text)
}

func find(tb testing.TB, t *Template, ref resource.Ref) *resource.Resource {
	tb.Helper()
	i := slices.IndexFunc(t.Resources, func(r *resource.Resource) bool { return r.Ref() == ref })
	require.GreaterOrEqual(tb, i, 0, ref)
	return t.Resources[i]
}

func TestResourcesHaveOmnisIDsLabelsAndOrder(t *testing.T) {
	loaded := load(t, everything, cniPatch)
	assert.Equal(t, "prod", loaded.Cluster)
	assert.Empty(t, loaded.Warnings)
	var got strings.Builder
	for _, r := range loaded.Resources {
		fmt.Fprintf(&got, "%s %q", strings.TrimSuffix(r.Type, ".omni.sidero.dev"), r.ID)
		for mark, keys := range []resource.Labels{r.Labels, r.Annotations} {
			for _, key := range slices.Sorted(maps.Keys(keys)) {
				fmt.Fprintf(&got, " %s%s=%s", strings.Repeat("@", mark), key, keys[key])
			}
		}
		got.WriteByte('\n')
	}
	assert.Equal(t, `Clusters "prod" site=1 @~/managed-by-cluster-templates=
ExtensionsConfigurations "schematic-prod" ~/cluster=prod
ExtensionsConfigurations "schematic-prod-workers" ~/cluster=prod ~/machine-set=prod-workers
ConfigPatches "200-cluster-prod-patches/cni.yaml" ~/cluster=prod @name=patches/cni.yaml
ConfigPatches "201-cluster-prod-env" ~/cluster=prod @name=env
ConfigPatches "000-cm-B-install-disk" ~/cluster=prod ~/cluster-machine=B ~/system-patch= @name=install-disk
ConfigPatches "400-cm-B-host" ~/cluster=prod ~/cluster-machine=B @name=host
ConfigPatches "900-mine" ~/cluster=prod ~/disabled= ~/machine-set=prod-pool
KubernetesManifestGroups "200-cluster-prod-namespaces" ~/cluster=prod @name=namespaces
KubernetesHealthChecks "cluster-prod-ping" ~/cluster=prod
MachineSets "prod-control-planes" ~/cluster=prod ~/role-controlplane=
MachineSets "prod-workers" ~/cluster=prod ~/role-worker=
MachineSets "prod-pool" ~/cluster=prod ~/role-worker=
MachineSetNodes "A" ~/cluster=prod ~/machine-set=prod-control-planes ~/role-controlplane=
MachineSetNodes "B" ~/cluster=prod ~/machine-set=prod-workers ~/role-worker= @~/locked= @rack=r1
KernelArgs "A" @~/managed-by-cluster-templates=
KernelArgs "B" @~/managed-by-cluster-templates=
`, strings.NewReplacer(resource.SystemPrefix, "~/", machineA, "A", machineB, "B").Replace(got.String()))
}

func TestSpecs(t *testing.T) {
	loaded := load(t, everything, cniPatch)
	for ref, want := range map[resource.Ref]string{
		resource.Clusters.Ref("prod"):                            `kubernetes_version:"1.34.1" talos_version:"1.12.6" features:{enable_workload_proxy:true} backup_configuration:{interval:{seconds:7200} enabled:true}`,
		resource.MachineSets.Ref("prod-control-planes"):          `update_strategy:Rolling bootstrap_spec:{cluster_uuid:"u" snapshot:"s"} upgrade_strategy:Rolling`,
		resource.MachineSets.Ref("prod-workers"):                 `update_strategy:Rolling update_strategy_config:{rolling:{max_parallelism:2}}`,
		resource.MachineSets.Ref("prod-pool"):                    `update_strategy:Rolling machine_allocation:{name:"large" allocation_type:Unlimited}`,
		resource.KernelArgs.Ref(machineA):                        `args:"quiet"`,
		resource.KernelArgs.Ref(machineB):                        ``,
		resource.KubernetesHealthChecks.Ref("cluster-prod-ping"): `job:"apiVersion: batch/v1\nkind: Job\n" interval:{seconds:30}`,
	} {
		assert.Equal(t, want, strings.Join(strings.Fields(fmt.Sprint(find(t, loaded, ref).Spec)), " "))
	}
	for id, want := range map[string]string{
		"200-cluster-prod-patches/cni.yaml":    cniPatch,
		"201-cluster-prod-env":                 "machine:\n    env:\n        GREETING: ${HOME} {{ .x }}\n    time:\n        disabled: true\n",
		"900-mine":                             "# verbatim\ndebug: false\n",
		"400-cm-" + machineB + "-host":         "apiVersion: v1alpha1\nhostname: b\nkind: HostnameConfig\n---\ndebug: true\n",
		"000-cm-" + machineB + "-install-disk": "machine:\n    install:\n        disk: /dev/vdb\n",
	} {
		assert.Equal(t, want, resource.ConfigPatches.Spec(find(t, loaded, resource.ConfigPatches.Ref(id))).GetData())
	}
	manifests := resource.KubernetesManifestGroups.Spec(find(t, loaded, resource.KubernetesManifestGroups.Ref("200-cluster-prod-namespaces")))
	assert.Contains(t, manifests.GetData(), `enabled: "yes"`, "Kubernetes would read a bare yes as a boolean")
}

func TestEverySavedFormGivesTheSameResources(t *testing.T) {
	want := printed(t, load(t, everything, cniPatch).Resources)
	crlf := strings.NewReplacer("\n", "\r\n").Replace
	for name, save := range map[string]func(string) string{
		"BOM":  func(s string) string { return "\ufeff" + s },
		"CRLF": crlf,
		"UTF-16": func(s string) string {
			encoded, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf(s))
			require.NoError(t, err)
			return encoded
		},
		"empty documents":     strings.NewReplacer("\n---\n", "\n---\n---\n# none\n---\n").Replace,
		"versions without v":  strings.NewReplacer("version: v", "version: ").Replace,
		"quoted scalars":      strings.NewReplacer("maxParallelism: 2", `maxParallelism: "2"`, "locked: true", `locked: "true"`).Replace,
		"upper case UUID":     strings.NewReplacer("name: "+machineB, "name: "+strings.ToUpper(machineB)).Replace,
		"upper case booleans": strings.NewReplacer(": true", ": True").Replace,
		"anchors": strings.NewReplacer(
			"[quiet]\nbootstrap", "&args [quiet]\nbootstrap", "[quiet]\nsystem", "*args\nsystem",
			"- {apiVersion: v1, kind: Namespace, metadata: {name: a", "- &first {apiVersion: v1, kind: Namespace, metadata: {name: a",
			"{apiVersion: v1, kind: Namespace, metadata: {name: b", "{<<: *first, metadata: {name: b").Replace,
	} {
		require.NotEqual(t, everything, save(everything), name)
		assert.Equal(t, want, printed(t, load(t, save(everything), save(cniPatch)).Resources), name)
	}
}

func TestLargePatch(t *testing.T) {
	patch := "cluster:\n  inlineManifests:\n    - name: large\n      contents: |\n" + strings.Repeat("        # "+strings.Repeat("x", 90)+"\n", 25_000)
	loaded := load(t, everything, patch)
	spec := resource.ConfigPatches.Spec(find(t, loaded, resource.ConfigPatches.Ref("200-cluster-prod-patches/cni.yaml")))
	assert.True(t, spec.GetData() == patch && spec.GetCompressedData() == nil)
}

var mistakes = map[string]string{
	"":           "t: the template is empty",
	cluster:      "t: there is no ControlPlane",
	controlPlane: "t: there is no Cluster",
	cluster + controlPlane + "---\n" + cluster:                  "t:10: there is already a Cluster document, on line 1",
	cluster + controlPlane + controlPlane:                       "t:10: there is already a ControlPlane",
	cluster + "version: 1\n" + controlPlane:                     `t:6: unknown key "version"; it belongs under kubernetes or talos`,
	cluster + "labels: {omni.sidero.dev/a: b}\n" + controlPlane: `t:6: "omni.sidero.dev/a" is reserved`,
	cluster + "kernelArgs: [a]\n" + controlPlane:                "t:6: kernelArgs needs listed machines",
	cluster + "systemExtensions: [a, a]\n" + controlPlane:       "listed twice",

	strings.Replace(cluster, "name: c", "name: ${NAME}", 1) + controlPlane: "t:2: \"${NAME}\" is not a valid name; fill in the placeholder",
	strings.Replace(cluster, "name: c", "name: köln", 1) + controlPlane:    "t:2: \"köln\" is not a valid name for a cluster",
	strings.Replace(cluster, "v1.12.6", "1.10", 1) + controlPlane:          `t:5: version "1.10" has no patch number`,
	strings.Replace(cluster, "v1.12.6", "v1.7.4", 1) + controlPlane:        "t:5: unsupported Talos version 1.7.4: it is too old",
	strings.Replace(cluster, "v1.12.6", "v1.9.0", 1) + controlPlane:        "t:4: unsupported Kubernetes version 1.34.1: Talos 1.9 runs",
	strings.Replace(everything, "mode: one-time", "mode: once", 1):         "t:8: the manifest needs a mode",
	strings.Replace(everything, "interval: 30s", "interval: 1s", 1):        "t:13: the health check's interval is too short",
	strings.Replace(everything, "/dev/vdb", "vdb", 1):                      "install.disk is not a device path",
	strings.Replace(everything, "["+machineA, "["+machineB, 1):             "a control plane cannot be locked",
	strings.Replace(everything, "["+machineB, "["+machineA, 1):             "is already listed on line 31",

	cluster + strings.Replace(controlPlane, "3", "many", 1):                                           "t:8: machineClass.size: not a number of machines",
	cluster + controlPlane + "name: a":                                                                "t:9: a ControlPlane has no name",
	cluster + controlPlane + "machines: [node1]":                                                      `t:9: "node1" is not a machine's UUID`,
	cluster + controlPlane + "machines: [" + machineA + "]":                                           "machines or a machineClass, not both",
	cluster + controlPlane + "updateStrategy: {type: Rolling}":                                        "t:9: a ControlPlane has no updateStrategy",
	cluster + controlPlane + "bootstrapSpec: {snapshot: a}":                                           "needs both",
	cluster + controlPlane + "---\nkind: Worker":                                                      `t:10: unknown kind "Worker"; did you mean "Workers"?`,
	cluster + controlPlane + "---\nkind: Workers\n---\nkind: Workers":                                 `t:12: there is already a set named "workers"`,
	cluster + controlPlane + "---\nkind: Workers\nname: control-planes":                               "t:11: the name control-planes",
	cluster + controlPlane + "---\nkind: Machine\nname: " + machineA:                                  "t:11: machine " + machineA + " is in no set",
	cluster + controlPlane + "patches: [{inline: {debug: true}}]":                                     "t:9: the patch has no name",
	cluster + controlPlane + "patches: [{name: a}]":                                                   "t:9: the patch has no content",
	cluster + controlPlane + "patches: [{file: a, inline: {}}]":                                       "file or inline, not both",
	cluster + controlPlane + "patches: [{file: absent.yaml}]":                                         `t:9: the file "absent.yaml" does not exist`,
	cluster + controlPlane + "patches:\n- {idOverride: a, inline: {}}\n- {idOverride: a, inline: {}}": `t:11: ConfigPatch "a" is already defined on line 10`,

	cluster + controlPlane + "patches:\n- name: a\n  inline:\n    machine:\n      tyme: {}":   `t:13: unknown key "tyme"`,
	cluster + controlPlane + "patches:\n- name: a\n  inline: |\n    machine:\n      tyme: {}": `t:13: unknown key "tyme"`,
	cluster + controlPlane + "patches:\n- name: a\n  inline: |\n    debug: true\n    a: b: c": "t:13: invalid YAML",

	cluster + "patches: [{name: a, inline: {cluster: {etcd: {}}}}]\n" + controlPlane + "---\nkind: Workers\nmachines: [" + machineA + "]": "t:6: cluster.etcd is not allowed on a worker",

	"metadata: {type: MachineClasses.omni.sidero.dev, id: a}\nspec: {}": "roost apply -f",
	"apiVersion: cluster.x-k8s.io/v1beta1\nkind: Cluster\nspec: {}":     "is a Kubernetes resource, not a cluster template",
	"metadata: {name: a}\nspec: {}":                                     "once metadata has a type and an id",
	"machine: {}":                                                       "this is Talos configuration",
	"- kind: a":                                                         "must be a mapping",
}

func TestMistakesNameLineAndFix(t *testing.T) {
	for text, want := range mistakes {
		_, err := Parse("t", []byte(text), Options{})
		if assert.ErrorContains(t, err, want, text) {
			for _, problem := range yamlfile.AsProblems("", err) {
				assert.NotEmpty(t, problem.Fix, problem)
			}
		}
	}
}

func TestManifestFiles(t *testing.T) {
	loadWith := func(mode, manifest string) error {
		entry := "  manifests: [{file: m.yaml, mode: " + mode + "}]\ntalos:"
		t.Chdir(writeTree(t, map[string]string{"t.yaml": strings.Replace(cluster, "talos:", entry, 1) + controlPlane, "m.yaml": manifest}))
		_, err := Load("t.yaml", Options{})
		return err
	}
	assert.ErrorContains(t, loadWith("full", ""), `t.yaml:5: the file "m.yaml" is empty`)
	assert.ErrorContains(t, loadWith("full", "\r\n"), "is empty")
	assert.NoError(t, loadWith("full", "# None, on purpose.\n"))
	assert.NoError(t, loadWith("one-time", ""))

	const configMap = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}"
	assert.ErrorContains(t, loadWith("full", configMap+"\n---\n{apiVersion: v1, kind: Namespace}"), "m.yaml:3: the object has no name")
	assert.NoError(t, loadWith("full", "{apiVersion: v1, kind: List, items: ["+configMap+"]}"))
}

func TestEverythingWrongIsReportedAtOnce(t *testing.T) {
	t.Chdir(writeTree(t, map[string]string{
		"t.yaml": strings.NewReplacer("enableWorkloadProxy", "enableWorkloadProxi", "disabled: true", "disabled: 3", "size: unlimited", "size: -1",
			"hostname: b", "auto: off").Replace(everything),
		"patches/cni.yaml": "cluster:\n  cni: {}\n  id: a\n",
	}))
	_, err := Load("t.yaml", Options{})
	var places []string
	for _, problem := range yamlfile.AsProblems("", err) {
		places = append(places, fmt.Sprint(problem.File, ":", problem.Line))
	}
	assert.Equal(t, []string{"t.yaml:17", "t.yaml:26", "t.yaml:44", "t.yaml:61", "patches/cni.yaml:2", "patches/cni.yaml:3"}, places, err)
}

func TestWarnings(t *testing.T) {
	for text, want := range map[string]string{
		cluster + strings.Replace(controlPlane, "3", `"2"`, 1):                                       "t:8: with two control planes",
		cluster + "---\nkind: ControlPlane":                                                          "the ControlPlane has no machines",
		cluster + controlPlane + "---\nkind: Workers\nmachineClass: {name: a}":                       "t:11: the machineClass has no size",
		cluster + controlPlane + "patches: [{name: a, inline: {apiVersion: v1alpha1, kind: Later}}]": `t:9: unknown document kind "Later"`,

		cluster + "patches: [{name: a, inline: {cluster: {etcd: {}}}}]\n" + controlPlane + "---\nkind: Workers": "t:6: once the empty Workers set has machines",
	} {
		loaded, err := Parse("t", []byte(text), Options{})
		require.NoError(t, err)
		assert.ErrorContains(t, loaded.Warnings, want)
	}
}

func TestLocate(t *testing.T) {
	loaded := load(t, everything, cniPatch)
	patches := resource.ConfigPatches.Type
	for _, tt := range []struct {
		resourceType, id string
		line             int
		want             string
	}{
		{resource.MachineSets.Type, "prod-pool", 0, "t.yaml:42"},
		{resource.MachineSetNodes.Type, machineB, 0, "t.yaml:37"},
		{patches, "200-cluster-prod-patches/cni.yaml", 0, "t.yaml:21"},
		{patches, "200-cluster-prod-patches/cni.yaml", 4, "cni.yaml:4"},
		{patches, "201-cluster-prod-env", 3, "t.yaml:28"}, // the keys are sorted in the data
		{patches, "201-cluster-prod-env", 4, "t.yaml:25"},
		{patches, "400-cm-" + machineB + "-host", 5, "t.yaml:62"},
		{patches, "900-mine", 2, "t.yaml:50"},
		{patches, "000-cm-" + machineB + "-install-disk", 3, "t.yaml:56"},
		{patches, "made-by-hand", 3, "t.yaml:0"},
	} {
		file, line := loaded.Locate(tt.resourceType, tt.id, tt.line)
		assert.Equal(t, tt.want, fmt.Sprint(filepath.Base(file), ":", line), tt.id)
	}
}

func FuzzParse(f *testing.F) {
	for text := range mistakes {
		f.Add(text)
	}
	f.Add(strings.Replace(everything, "  - file: patches/cni.yaml\n", "", 1))
	nowhere := Options{AllowedDir: f.TempDir()}
	f.Fuzz(func(t *testing.T, text string) {
		loaded, err := Parse("t", []byte(text), nowhere)
		if err != nil {
			require.IsType(t, Problems{}, err)
			return
		}
		requireExportChangesNothing(t, loaded.Resources)
	})
}
