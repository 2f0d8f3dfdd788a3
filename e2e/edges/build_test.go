package edges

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
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/testkit/testtool"
	"github.com/roostmetal/roost/proto/roost"
)

// Every door declares the cluster "prod", with one control plane and one worker that has one patch.
// An import can only name its machines and the operator can only take them from classes, so the
// cluster comes in two forms. No machine matches the classes, whose names are the operator's.
const (
	planeID, workerID = "11111111-1111-4111-8111-111111111111", "22222222-2222-4222-8222-222222222222"
	patch             = "machine:\n    env:\n        SITE: lyon\n"

	clusterDocument = "{kind: Cluster, name: prod, talos: {version: v1.12.6}, kubernetes: {version: v1.34.1}}\n---\n"
	patchEntry      = "patches: [{name: site, inline: {machine: {env: {SITE: lyon}}}}]"
	namedTemplate   = clusterDocument + "{kind: ControlPlane, machines: [" + planeID + "]}\n---\n{kind: Workers, machines: [" + workerID + "], " + patchEntry + "}"
	classTemplate   = clusterDocument + "{kind: ControlPlane, machineClass: {name: operator-prod-control-planes, size: 1}}\n---\n" +
		"{kind: Workers, machineClass: {name: operator-prod-workers, size: 1}, " + patchEntry + "}"
)

type door struct {
	name    string
	declare func(*site)
	// ownPatches is set for a door whose patches cannot be the template's.
	ownPatches bool
}

func TestEveryDoorMakesTheSameCluster(t *testing.T) {
	t.Parallel()
	for form, tt := range map[string]struct {
		template string
		doors    []door
	}{
		"named machines": {namedTemplate, []door{
			{name: "terraform", declare: namedByTerraform}, {name: "web", declare: namedByWeb}, {name: "apply", declare: namedByApply},
			{name: "import", declare: byImport, ownPatches: true},
		}},
		"classes": {classTemplate, []door{
			{name: "terraform", declare: classesByTerraform}, {name: "web", declare: classesByWeb}, {name: "operator", declare: byOperator},
		}},
	} {
		t.Run(form, func(t *testing.T) {
			t.Parallel()
			reference := newSite(t)
			reference.createClasses()
			reference.cli(0, "cluster", "template", "sync", "-f", reference.file(tt.template))
			reference.requireExportPlansNoChange()
			for _, door := range tt.doors {
				t.Run(door.name, func(t *testing.T) {
					s := newSite(t)
					door.declare(s)
					s.requireExportPlansNoChange()
					kinds := []string{resource.Clusters.Type, resource.MachineSets.Type, resource.MachineSetNodes.Type}
					if !door.ownPatches {
						kinds = append(kinds, resource.ConfigPatches.Type)
					}
					assert.Equal(t, reference.stored(kinds), s.stored(kinds))
				})
			}
		})
	}
}

// requireExportPlansNoChange judges what a sync would write. The steps that machines have yet to
// take are in a plan too, and are no change to what is declared.
func (s *site) requireExportPlansNoChange() {
	s.t.Helper()
	exported := s.cli(0, "cluster", "template", "export", "-c", "prod")
	assert.NotContains(s.t, exported, "cannot hold")
	assert.Contains(s.t, s.cli(0, "cluster", "template", "plan", "-o", "json", "-f", s.file(exported)), `"changes": []`, exported)
}

// stored describes the resources of some types, without who manages them and an import's lock.
func (s *site) stored(kinds []string) (lines []string) {
	for _, kind := range kinds {
		list, err := s.roost.Admin.Resources().List(s.t.Context(), client.Query{Type: kind})
		require.NoError(s.t, err)
		for _, r := range list {
			maps.DeleteFunc(r.Annotations, func(key, _ string) bool {
				return slices.Contains(resource.ManagerAnnotations, key) || key == resource.AnnotationClusterLocked
			})
			// A patch from the web weighs more than any template's, so that it applies last and no sync prunes it.
			id := strings.Replace(r.ID, "500-", "400-", 1)
			lines = append(lines, fmt.Sprint(r.Type, " ", id, " ", r.Labels, r.Annotations, protojson.Format(r.Spec)))
		}
	}
	return lines
}

func (s *site) createClasses() {
	const class = "{metadata: {type: MachineClasses.omni.sidero.dev, id: operator-prod-%s}, spec: {matchlabels: [rack=none]}}\n"
	s.cli(0, "apply", "-f", s.file(fmt.Sprintf(class+"---\n"+class, "control-planes", "workers")))
}

// namedByApply sends bare resources, which leave out all that they can.
func namedByApply(s *site) {
	s.cli(0, "apply", "-f", s.file(strings.ReplaceAll(fmt.Sprintf(`
{metadata: {type: Clusters.DOMAIN, id: prod}, spec: {talosversion: 1.12.6, kubernetesversion: 1.34.1}}
---
{metadata: {type: MachineSets.DOMAIN, id: prod-control-planes, labels: {DOMAIN/cluster: prod, DOMAIN/role-controlplane: ""}}, spec: {}}
---
{metadata: {type: MachineSets.DOMAIN, id: prod-workers, labels: {DOMAIN/cluster: prod, DOMAIN/role-worker: ""}}, spec: {updatestrategy: 1}}
---
{metadata: {type: MachineSetNodes.DOMAIN, id: %s, labels: {DOMAIN/cluster: prod, DOMAIN/machine-set: prod-control-planes}}, spec: {}}
---
{metadata: {type: MachineSetNodes.DOMAIN, id: %s, labels: {DOMAIN/cluster: prod, DOMAIN/machine-set: prod-workers}}, spec: {}}
---
metadata: {type: ConfigPatches.DOMAIN, id: 400-prod-workers-site, labels: {DOMAIN/cluster: prod, DOMAIN/machine-set: prod-workers}, annotations: {name: site}}
spec: {data: %q}
`, planeID, workerID, patch), "DOMAIN", "omni.sidero.dev")))
}

// byTerraform adds one attribute to each set, and more resources.
func (s *site) byTerraform(planes, workers, more string) {
	w := s.terraform()
	w.write("main.tf", fmt.Sprintf(`
resource "roost_cluster" "prod" {
  name               = "prod"
  talos_version      = "v1.12.6"
  kubernetes_version = "1.34.1"
}
resource "roost_machine_set" "planes" {
  cluster = roost_cluster.prod.name
  role    = "controlplane"
  %s
}
resource "roost_machine_set" "workers" {
  cluster = roost_cluster.prod.name
  role    = "workers"
  %s
}
resource "roost_config_patch" "site" {
  cluster  = roost_cluster.prod.name
  selector = { machine_set = roost_machine_set.workers.name }
  name     = "site"
  data     = %q
}
%s`, planes, workers, patch, more))
	w.apply()
}

func namedByTerraform(s *site) {
	s.byTerraform("", "", fmt.Sprintf(`
resource "roost_machine_set_node" "all" {
  for_each    = { %q = roost_machine_set.planes.name, %q = roost_machine_set.workers.name }
  cluster     = "prod"
  machine_set = each.value
  machine_id  = each.key
}`, planeID, workerID))
}

func classesByTerraform(s *site) {
	s.createClasses()
	s.byTerraform(`machine_class = { name = "operator-prod-control-planes", size = 1 }`, `machine_class = { name = "operator-prod-workers", size = 1 }`, "")
}

func (s *site) byWeb(layout ...string) {
	b := s.browser()
	form := append([]string{"name", "prod", "talos", "1.12.6", "kubernetes", "1.34.1"}, layout...)
	b.Open("/new/cluster").Submit("Show the plan", form...).Submit("Create the cluster")
	testtool.Await(s.t, "the form to offer the workers", func() bool {
		return strings.Contains(b.Open("/clusters/prod/patch").Text, "Workers")
	})
	// A plan is shown again if the machines have moved on since it was made.
	testtool.AwaitNoError(s.t, "the patch to be applied", func() error {
		page := b.Open("/clusters/prod/patch").Submit("Show the plan", "name", "site", "target", "prod-workers", "data", patch).Submit("Apply the patch")
		if _, err := s.roost.Admin.Resources().Get(s.t.Context(), resource.ConfigPatches.Ref("500-prod-workers-site")); err != nil {
			return fmt.Errorf("%w; the page says: %s", err, page.Text)
		}
		return nil
	})
}

func namedByWeb(s *site) {
	for _, id := range []string{planeID, workerID} {
		s.roost.Boot(sim.Options{UUID: id, Network: s.network})
	}
	s.roost.AwaitMachines(resource.LabelReadyToUse, 2)
	s.byWeb("machine."+planeID, "control-planes", "machine."+workerID, "workers")
}

func classesByWeb(s *site) {
	s.createClasses()
	s.byWeb("class.control-planes", "operator-prod-control-planes", "size.control-planes", "1", "class.workers", "operator-prod-workers", "size.workers", "1")
}

func byOperator(s *site) {
	s.operator().apply("prod", fmt.Sprintf(`{talosVersion: v1.12.6, kubernetesVersion: 1.34.1,
  controlPlane: {replicas: 1, machineSelector: {matchLabels: {rack: none}}},
  workers: [{name: workers, replicas: 1, machineSelector: {matchLabels: {rack: none}}, configPatches: [{name: site, inline: %q}]}]}`, patch))
	testtool.AwaitNoError(s.t, "the operator to make the cluster", func() error {
		_, err := s.roost.Admin.Resources().Get(s.t.Context(), resource.Clusters.Ref("prod"))
		return err
	})
}

// byImport hands over configs from talosctl, as `roost cluster import` does once it has read them
// from the machines. Its patches keep all that those configs say beyond Roost's own.
func byImport(s *site) {
	out, err := s.command(s.t.Context(), testtool.Program(s.t, "talosctl"), "gen", "config", "prod", "https://192.0.2.1:6443", "--output", s.home,
		"--talos-version", "v1.12", "--kubernetes-version", "1.34.1", "--config-patch-worker", patch).CombinedOutput()
	require.NoError(s.t, err, string(out))
	node := func(id, file string, etcdID uint64) *roost.ImportClusterRequest_Node {
		config, err := os.ReadFile(filepath.Join(s.home, file))
		require.NoError(s.t, err)
		return &roost.ImportClusterRequest_Node{Address: file, Uuid: id, TalosVersion: "1.12.6", SystemDisk: "/dev/sda", Config: config, EtcdId: etcdID}
	}
	_, err = s.roost.Admin.Handovers().Import(s.t.Context(), &roost.ImportClusterRequest{
		EtcdMembers: []uint64{1}, Nodes: []*roost.ImportClusterRequest_Node{node(planeID, "controlplane.yaml", 1), node(workerID, "worker.yaml", 0)},
	})
	require.NoError(s.t, err)
}
