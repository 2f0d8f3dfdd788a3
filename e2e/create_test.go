package e2e

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/testkit/testtool"
)

func isControlPlane(s sim.State) bool { return holding("type: controlplane")(s) }
func isWorker(s sim.State) bool       { return holding("type: worker")(s) }

func bootstraps(ms machines) (total int) {
	for _, counts := range ms.counts() {
		total += counts.Bootstraps
	}
	return total
}

func TestNamedMachinesBecomeAClusterAndReturnToThePool(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	direct := l.boot(4)
	tunnelled := l.bootWith(sim.Options{Count: 2, KernelArgs: l.roost("jointoken", "kernel-args", "--use-grpc-tunnel")})
	c := cluster{controlPlanes: machines{direct[0], direct[1], tunnelled[0]}, workers: machines{direct[2], tunnelled[1]}}
	bystander := direct[3]

	l.converge(c)
	require.Equal(t, 1, bootstraps(l.all))
	require.Equal(t, tunnelled, l.all.where(func(s sim.State) bool { return s.Tunnel }))
	require.Equal(t, sim.Counts{Boots: 1}, bystander.State().Counts)
	require.Empty(t, l.roost(l.templateCommand("diff", c)...))

	// Neither a second sync nor a restart of Roost gives a machine anything to do.
	before := l.all.counts()
	l.converge(c)
	l.server.Restart()
	l.awaitServer()
	l.verify(c)
	require.Equal(t, before, l.all.counts())

	l.roost(l.templateCommand("delete", c)...)
	l.requireReleased(c.members()...)
	require.Empty(t, l.network.EtcdClusters())

	// Talos does not install over itself, so the same machines now need an upgrade, and swap roles.
	next := cluster{name: "next", talos: "v1.13.9", controlPlanes: machines{direct[2]}, workers: machines{direct[0], tunnelled[0], bystander}}
	l.converge(next)
	l.dissolve(next.name, next.members())
}

func TestClassesFillControlPlanesFirstAndTakeLateJoiners(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.class("amd", "omni.sidero.dev/arch = amd64")
	early := l.boot(2)
	other := l.bootWith(sim.Options{Hardware: sim.Hardware{Arch: "arm64"}})[0]

	l.sync(cluster{onControlPlane: fromClass("amd", 3), onWorkers: fromClass("amd", "unlimited")})
	require.Contains(t, l.awaitWait(name, fleet.WaitNoMachines).Message, `class "amd"`)
	l.until("both early machines are control planes", func() bool { return len(early.where(isControlPlane)) == 2 })

	late := l.powerOn(sim.Options{Count: 3})
	l.until("the late machines are ready", func() bool { return len(late.where(func(s sim.State) bool { return s.Ready })) == 3 })
	l.settle(name)
	require.Len(t, late.where(isWorker), 2)
	l.requireCluster(name, slices.Concat(early, late.where(isControlPlane)), late.where(isWorker))
	require.Equal(t, sim.Counts{Boots: 1}, other.State().Counts)

	l.dissolve(name, slices.Concat(early, late))
}

func TestAMachineIsInOneClusterOnly(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	c := l.create(1, 0)
	taken := c.controlPlanes[0]
	before := taken.State().Counts

	refusal := l.refused(l.templateCommand("sync", cluster{name: "rival", controlPlanes: machines{taken}})...)
	require.Contains(t, refusal, taken.UUID())
	require.Contains(t, refusal, name)

	l.class("any", "omni.sidero.dev/arch")
	l.sync(cluster{name: "patient", onControlPlane: fromClass("any", 1)})
	l.awaitWait("patient", fleet.WaitNoMachines)
	require.Equal(t, before, taken.State().Counts)

	l.roost("cluster", "delete", name)
	l.settle("patient")
	l.requireCluster("patient", machines{taken}, nil)
	require.Equal(t, 1, taken.State().Resets)
}

func TestMachinesThatShareAUUIDAreToldApart(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	ms := l.powerOn(sim.Options{Count: 3, UUID: "03000200-0400-0500-0006-000700080009"})
	l.until("each has an ID of its own", func() bool { return len(slices.Compact(slices.Sorted(slices.Values(ms.ids())))) == 3 })
	l.awaitPool(ms...)
	ids := ms.ids()
	l.converge(cluster{controlPlanes: ms})
	l.dissolve(name, ms)
	require.Equal(t, ids, ms.ids())
}

func TestAnOfflineMachineKeepsItsHardware(t *testing.T) {
	t.Parallel()
	l := newLab(t, noticeDeaths)
	m := l.bootWith(sim.Options{Memory: 64 << 30, Hardware: sim.Hardware{Cores: 24, Disks: []sim.Disk{{Serial: "S4EWNX0R"}}}})[0]
	m.PowerOff()
	l.until("it is seen to be offline", func() bool { return l.labels(m).Has(resource.LabelDisconnected) })
	l.server.Restart()
	l.awaitServer()
	require.Subset(t, l.labels(m), resource.Labels{resource.LabelCores: "24", resource.LabelMemory: "64GiB", resource.LabelDisconnected: ""})
	require.Contains(t, l.roost("get", "machinestatus", m.UUID(), "-o", "yaml"), "S4EWNX0R")

	m.PowerOn()
	l.awaitPool(m)
}

// articleTemplate returns an Omni template for Talos 1.10.3, as it was published.
func articleTemplate(t *testing.T) string {
	t.Helper()
	article, err := os.ReadFile(testtool.Shared(t, "seeds", "003_0b92ec8df0d203f5.txt"))
	require.NoError(t, err)
	text := regexp.MustCompile(`(?ms)^kind: Cluster\r?$.*?size: unlimited\r?\n`).Find(article)
	require.NotEmpty(t, text)
	return string(text)
}

func TestOmniTemplateFromAnArticleWorksUnchanged(t *testing.T) {
	t.Parallel()
	text := articleTemplate(t)
	l := newLab(t)
	// The media are two releases ahead of the template's Talos.
	controlPlanes, workers := l.boot(3), l.bootWith(sim.Options{Count: 2, Memory: 64 << 30})
	template := l.file(text)
	require.Contains(t, l.refused("cluster", "template", "sync", "-f", template), "bare-metal-cp")

	l.class("bare-metal-cp", "omni.sidero.dev/mem < 32GiB")
	l.class("bare-metal-workers", "omni.sidero.dev/mem >= 32GiB")
	l.roost("cluster", "template", "sync", "-f", template)
	l.roost("cluster", "template", "status", "-f", template, "--wait", limit.String())
	l.requireCluster("prod-bm", controlPlanes, workers)
	for _, node := range l.nodes("prod-bm") {
		require.Equal(t, "Talos (v1.10.3)", node.Status.NodeInfo.OSImage)
		require.Equal(t, "v1.33.1", node.Status.NodeInfo.KubeletVersion)
	}
}

func TestClusterWithoutCNIBootstrapsAndSaysWhatItLacks(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	ms := l.boot(4)
	c := cluster{controlPlanes: ms[:3], workers: ms[3:], onCluster: patch("no-cni", "cluster: {network: {cni: {name: none}}}")}
	l.sync(c)
	for _, m := range ms {
		l.awaitWait(name, fleet.WaitCNI, m)
		require.False(t, m.State().Ready)
	}
	require.Len(t, voters(l.network.EtcdClusters()[0]), 3)
	wait := l.awaitWait(name, fleet.WaitCNI)
	require.Contains(t, l.refused("cluster", "status", name, "--wait", "2s"), wait.Message)

	c.onKubernetes = `manifests:
  - name: cni
    mode: full
    inline:
      - apiVersion: apps/v1
        kind: DaemonSet
        metadata: {name: cilium, namespace: kube-system}
        spec:
          selector: {matchLabels: {app: cilium}}
          template:
            metadata: {labels: {app: cilium}}
            spec: {containers: [{name: agent, image: example.com/cilium:1}]}`
	l.converge(c)
}

func TestLargePatchReachesTheMachineWhole(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	ms := l.boot(2)
	// Random lines, so that no compression on the way makes it small.
	var lines []string
	for size := 0; size < 2_500_000; size += 105 {
		lines = append(lines, rand.Text()+rand.Text()+rand.Text()+rand.Text())
	}
	content := "machine:\n  files:\n    - path: /var/big\n      op: create\n      permissions: 0o644\n      content: |\n" +
		indent("${HOME} {{ .Values }}\n"+strings.Join(lines, "\n"), 8) + "\n"
	require.NoError(t, os.WriteFile(filepath.Join(l.dir, "big.yaml"), []byte(content), 0o600))

	l.converge(cluster{controlPlanes: ms[:1], workers: ms[1:], onCluster: "patches: [{file: big.yaml}]"})
	for _, m := range ms {
		var got struct {
			Machine struct{ Files []struct{ Content string } }
		}
		require.NoError(t, yaml.Unmarshal(m.State().PersistedConfig, &got))
		require.Len(t, got.Machine.Files, 1)
		require.True(t, got.Machine.Files[0].Content == "${HOME} {{ .Values }}\n"+strings.Join(lines, "\n")+"\n", "the file is as in the patch")
	}
}
