package template

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/internal/testkit/testtool"
)

func TestRealTemplates(t *testing.T) {
	paths, err := filepath.Glob(filepath.Join(testtool.Shared(t, "samples", "templates"), "*", "template.yaml"))
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		name := filepath.Base(filepath.Dir(path))
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			loaded, err := Load(path, Options{})
			switch name {
			case "operator-crds":
				require.ErrorContains(t, err, "is a Kubernetes resource, not a cluster template")
				return
			case "aws-label-classes":
				require.ErrorContains(t, err, "unsupported Talos version 1.7.4")
				require.Len(t, err, 1)
				data, readErr := os.ReadFile(path)
				require.NoError(t, readErr)
				loaded, err = parse(path, filepath.Dir(path), []byte(strings.Replace(string(data), "v1.7.4", "v1.9.6", 1)), Options{})
			}
			require.NoError(t, err)
			assert.Empty(t, loaded.Warnings)
			requireExportChangesNothing(t, loaded.Resources)
			requireTalosctlAccepts(t, loaded)
		})
	}
}

func TestTemplateOfAnArticle(t *testing.T) {
	paths, err := filepath.Glob(filepath.Join(testtool.Shared(t, "seeds"), "003*.txt"))
	require.NoError(t, err)
	require.Len(t, paths, 1)
	article, err := os.ReadFile(paths[0])
	require.NoError(t, err)
	loaded, err := Parse("article", regexp.MustCompile(`(?ms)^kind: Cluster$.*?\n\n`).Find(article), Options{})
	require.NoError(t, err)
	assert.Len(t, loaded.Resources, 3)
	requireTalosctlAccepts(t, loaded)
}

// requireTalosctlAccepts renders the config of every set and listed machine from the resources
// alone, as the server does.
func requireTalosctlAccepts(t *testing.T, loaded *Template) {
	talosctl, dir := testtool.Program(t, "talosctl"), t.TempDir()
	secrets, err := config.NewSecrets(time.Now())
	require.NoError(t, err)
	spec := resource.Clusters.Spec(loaded.Resources[0])
	talos := version.MustParse(spec.GetTalosVersion())
	byID := slices.SortedFunc(slices.Values(loaded.Resources), func(a, b *resource.Resource) int { return cmp.Compare(a.ID, b.ID) })

	for _, target := range loaded.Resources {
		if target.Type != resource.MachineSets.Type && target.Type != resource.MachineSetNodes.Type {
			continue
		}
		in := config.Input{
			Cluster: loaded.Cluster, Endpoint: "https://[fdae::1]:10000", Contract: version.ContractFor(talos), Renderer: config.CurrentRenderer,
			Talos: talos, Kubernetes: config.AllComponents(version.MustParse(spec.GetKubernetesVersion())),
			ControlPlane: target.Labels.Has(resource.LabelControlPlane), Secrets: secrets,
			Install: config.Install{Disk: "/dev/sda", Image: "factory.test/installer:v1"},
			Link:    config.Link{APIURL: "https://roost.test?jointoken=a", EventSink: "[fdae::1]:8090", KernelLog: "tcp://[fdae::1]:8092"},
		}
		for _, level := range [][2]string{{"", ""}, {cmp.Or(target.Labels[resource.LabelMachineSet], target.ID), ""}, {"", target.ID}} {
			for _, r := range byID {
				if r.Type == resource.ConfigPatches.Type && level == [2]string{r.Labels[resource.LabelMachineSet], r.Labels[resource.LabelClusterMachine]} {
					patch, err := config.ParsePatch(r.ID, []byte(resource.ConfigPatches.Spec(r).GetData()))
					require.NoError(t, err)
					in.Patches = append(in.Patches, patch)
				}
			}
		}
		rendered, err := config.Render(in)
		require.NoError(t, err)
		file := filepath.Join(dir, "config.yaml")
		require.NoError(t, os.WriteFile(file, rendered.Data, 0o600))
		cmd := exec.CommandContext(t.Context(), talosctl, "validate", "--mode", "metal", "--config", file)
		cmd.Env = []string{"HOME=" + dir}
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s: %s", target.Ref(), out)
	}
}
