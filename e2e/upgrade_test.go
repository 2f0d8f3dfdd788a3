package e2e

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/sim"
)

func on(version string) func(sim.State) bool {
	return func(s sim.State) bool { return s.Version == version }
}

func TestTalosUpgradesRollControlPlanesFirst(t *testing.T) {
	t.Parallel()
	// From 1.13 the upgrade goes by LifecycleService, and Roost does the reboot.
	for from, to := range map[string]string{talos112: "v1.13.9", "v1.13.9": "v1.14.0"} {
		t.Run("from "+from, func(t *testing.T) {
			t.Parallel()
			l := newLab(t)
			ms := l.bootWith(sim.Options{Count: 6, TalosVersion: from})
			c := cluster{talos: from, controlPlanes: ms[:3], workers: ms[3:], onWorkers: budget("upgrade", 2)}
			l.converge(c)
			boots, j := ms.boots(), l.record()

			c.talos = to
			l.converge(c)
			require.Equal(t, plus(1, boots), ms.boots())
			require.Equal(t, 1, j.mostAtOnce(c.controlPlanes))
			require.Equal(t, 2, j.mostAtOnce(c.workers))
			for _, m := range j.all() {
				require.True(t, m.count(c.controlPlanes, on(to)) == 3 || m.count(c.workers, on(to)) == 0, "a worker went before a control plane")
			}
			require.Len(t, j.calls(fleet.CallDrain), 6)
			l.dissolve(name, ms)
		})
	}
}

func TestAClusterClimbsFromTheOldestTalosToTheNewest(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	c := cluster{talos: talosReleases[0], kubernetes: kubernetes132}
	c.controlPlanes = l.bootWith(sim.Options{TalosVersion: c.talos})
	c.workers = l.bootWith(sim.Options{TalosVersion: c.talos, Hardware: sim.Hardware{BIOS: true}})
	l.converge(c)

	before, leap := l.all.counts(), c
	leap.talos = talos112
	require.Regexp(t, `1\.10.*1\.11.*1\.12`, l.refused(l.templateCommand("sync", leap)...))
	require.Empty(t, l.roost(l.templateCommand("diff", c)...))
	require.Equal(t, before, l.all.counts())

	for _, c.talos = range talosReleases[1:] {
		l.converge(c)
	}
	leap = c
	leap.kubernetes = "v1.35.2"
	require.Regexp(t, `1\.33.*1\.34.*1\.35`, l.refused(l.templateCommand("sync", leap)...))
	l.dissolve(name, l.all)
}

// schematic asks the image factory what the image that a machine runs was built from.
func (l *lab) schematic(m *sim.Machine) string {
	l.t.Helper()
	reply, err := http.Get(l.server.Config.ImageFactory + "/schematics/" + m.State().Schematic)
	require.NoError(l.t, err)
	defer reply.Body.Close()
	require.Equal(l.t, http.StatusOK, reply.StatusCode)
	text, err := io.ReadAll(reply.Body)
	require.NoError(l.t, err)
	return string(text)
}

func TestExtensionsAndKernelArguments(t *testing.T) {
	t.Parallel()
	for title, options := range map[string]sim.Options{
		"UEFI":             {TalosVersion: talos112},
		"GRUB before 1.12": {TalosVersion: "v1.11.6", Hardware: sim.Hardware{BIOS: true}},
	} {
		t.Run(title, func(t *testing.T) {
			t.Parallel()
			l := newLab(t)
			options.Count = 2
			ms := l.bootWith(options)
			controlPlane, worker := ms[0], ms[1]
			c := cluster{talos: options.TalosVersion, controlPlanes: ms[:1], workers: ms[1:], onCluster: "systemExtensions: [siderolabs/iscsi-tools]"}
			l.converge(c)
			require.Contains(t, l.schematic(worker), "iscsi-tools")
			untouched := controlPlane.State().Counts

			c.onWorkers = "systemExtensions: [siderolabs/zfs]\nkernelArgs: [hugepages=64]"
			l.converge(c)
			require.Contains(t, l.schematic(worker), "zfs")
			require.NotContains(t, l.schematic(worker), "iscsi-tools")
			require.Contains(t, worker.State().KernelArgs, "hugepages=64")

			c.onWorkers = "systemExtensions: [siderolabs/zfs]\nkernelArgs: []"
			l.converge(c)
			require.NotContains(t, worker.State().KernelArgs, "hugepages=64")
			require.Equal(t, untouched, controlPlane.State().Counts)

			// A misspelt extension is named, either at once or as the reason to wait.
			before, misspelt := worker.State().Counts, c
			misspelt.onWorkers = "systemExtensions: [siderolabs/zsf]"
			if synced := l.start(l.templateCommand("sync", misspelt)...)(); synced.status != 0 {
				require.Contains(t, synced.stderr, "zsf")
			} else {
				l.until("the extension is named", func() bool { return strings.Contains(l.awaitWait(name, fleet.WaitFactory).Message, "zsf") })
			}
			l.converge(c)
			require.Equal(t, before, worker.State().Counts)
			l.dissolve(name, ms)
		})
	}
}

func TestAMachineBackOnTheOldVersionStopsTheRollout(t *testing.T) {
	t.Parallel()
	for from, to := range map[string]string{talos112: "v1.12.7", "v1.13.8": "v1.13.9"} {
		t.Run("from "+from, func(t *testing.T) {
			t.Parallel()
			l := newLab(t)
			ms := l.bootWith(sim.Options{Count: 4, TalosVersion: from})
			c := cluster{talos: from, controlPlanes: ms[:3], workers: ms[3:]}
			l.converge(c)

			c.talos = to
			upgrades := slices.DeleteFunc(l.plan(c).Steps, func(step forecastStep) bool { return step.Action != "upgrade" })
			first := ms[slices.Index(ms.ids(), upgrades[0].Machine)]
			first.RevertNextUpgrade()
			l.sync(c)
			wait := l.awaitWait(name, fleet.WaitUpgradeFailed, first)
			require.Contains(t, wait.Message, "came back on Talos "+strings.TrimPrefix(from, "v"))
			require.Contains(t, wait.Remedy, "roost cluster retry "+name)
			for _, m := range ms.without(first) {
				l.awaitWait(name, fleet.WaitRolloutStops, m)
				require.Zero(t, m.State().Upgrades)
			}
			require.Equal(t, 1, first.State().Upgrades)
			require.Len(t, ms.where(on(from)), 4)

			l.roost("cluster", "retry", name)
			l.verify(c)
			require.Regexp(t, `(?s)stopped: it came back.*try again.*upgraded`, l.roost("explain", "machine", first.UUID()))
		})
	}
}

func TestKubernetesUpgradeGoesComponentByComponent(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	c := l.create(3, 2)
	boots, j := l.all.boots(), l.record()
	c.kubernetes = "v1.35.2"
	l.roost("cluster", "kubernetes", "upgrade-pre-checks", name, "--to", c.kubernetes)
	l.converge(c)
	require.Equal(t, boots, l.all.boots())
	require.Equal(t, 1, j.mostAtOnce(c.controlPlanes))

	order := []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy", "kubelet"}
	for _, m := range j.all() {
		for i, later := range order[1:] {
			if m.count(l.all, holding(later+":"+c.kubernetes)) > 0 {
				require.Equal(t, 3, m.count(c.controlPlanes, holding(order[i]+":"+c.kubernetes)), "%s came before all of %s", later, order[i])
			}
		}
	}

	api := l.kube(name)
	for _, node := range l.nodes(name) {
		require.Equal(t, c.kubernetes, node.Status.NodeInfo.KubeletVersion)
	}
	pods, err := api.CoreV1().Pods("kube-system").List(t.Context(), metav1.ListOptions{LabelSelector: "tier=control-plane"})
	require.NoError(t, err)
	require.Len(t, pods.Items, 9)
	for _, pod := range pods.Items {
		require.Contains(t, pod.Spec.Containers[0].Image, c.kubernetes)
	}
	// Talos never updates this by itself.
	proxy, err := api.AppsV1().DaemonSets("kube-system").Get(t.Context(), "kube-proxy", metav1.GetOptions{})
	require.NoError(t, err)
	require.Contains(t, proxy.Spec.Template.Spec.Containers[0].Image, c.kubernetes)
}

func TestTalosAndKubernetesUpgradeInOneEdit(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	ms := l.bootWith(sim.Options{Count: 2, TalosVersion: "v1.11.6"})
	c := cluster{talos: "v1.11.6", controlPlanes: ms[:1], workers: ms[1:]}
	l.converge(c)
	// Talos 1.11 refuses both this Kubernetes and this document.
	c.talos, c.kubernetes = talos112, "v1.35.2"
	c.onWorkers = patch("name", "apiVersion: v1alpha1\nkind: ResolverConfig\nnameservers: [{address: 192.0.2.53}]")
	l.converge(c)
	require.Equal(t, c.workers, ms.where(holding("ResolverConfig")))
	for _, node := range l.nodes(name) {
		require.Equal(t, c.kubernetes, node.Status.NodeInfo.KubeletVersion)
	}
}
