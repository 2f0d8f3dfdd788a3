package e2e

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/sim"
)

const (
	talos113 = "v1.13.9"
	talos114 = "v1.14.0"

	// networkArgs are of the kinds that an installer does not carry over by itself.
	networkArgs = "bond=bond0:eth1,eth2 talos.environment=SITE_PASSWORD=hunter2"
)

func extraKernelArgs(args string) string {
	return patch("args", "machine: {install: {extraKernelArgs: ["+args+"]}}")
}

// bootGRUB starts BIOS machines that need networkArgs and Roost's trust root to come home.
func (l *lab) bootGRUB(count int, talos string, installed bool) machines {
	return l.bootWith(sim.Options{
		Count: count, TalosVersion: talos, KernelArgs: l.roost("jointoken", "kernel-args") + " " + networkArgs,
		Hardware: sim.Hardware{BIOS: true, Installed: installed},
	})
}

func requireWayHome(t *testing.T, m *sim.Machine) {
	t.Helper()
	args := m.State().KernelArgs
	require.Subset(t, args, strings.Fields(networkArgs))
	require.Contains(t, strings.Join(args, " "), "talos.config.inline=")
}

func TestUpgradesKeepAGRUBMachinesKernelArguments(t *testing.T) {
	t.Parallel()
	// A cluster keeps the config contract of the Talos that it was created on.
	for created, talos := range talosReleases[:len(talosReleases)-1] {
		for _, own := range []string{"", "hugepages=64"} {
			if own != "" && created < 2 {
				continue // contract 1.11 stands for the older ones, whose configs list the arguments anyway
			}
			t.Run("created on "+talos+" "+own, func(t *testing.T) {
				t.Parallel()
				l := newLab(t)
				c := cluster{kubernetes: kubernetes132, controlPlanes: l.bootGRUB(1, talos, false)}
				if own != "" {
					c.onCluster = extraKernelArgs(own)
				}
				for _, c.talos = range talosReleases[created:] {
					l.converge(c)
					requireWayHome(t, l.all[0])
					require.Subset(t, l.all[0].State().KernelArgs, strings.Fields(own))
				}
				l.dissolve(name, l.all)
			})
		}
	}
}

func TestAnUpgradeInMaintenanceKeepsThemToo(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.converge(cluster{talos: talos114, controlPlanes: l.bootGRUB(1, talos113, true), onCluster: extraKernelArgs("hugepages=64")})
	requireWayHome(t, l.all[0])
	l.dissolve(name, l.all)
}

func TestAnImportedGRUBMachineGainsItsWayHomeAndKeepsItsOwnArguments(t *testing.T) {
	t.Parallel()
	l := onsiteLab(t)
	hardware := onHostNetwork
	hardware.Installed, hardware.BIOS = true, true
	ms := l.powerOn(sim.Options{TalosVersion: talos113, Standalone: true, KernelArgs: networkArgs, Hardware: hardware})
	m, talosconfig := ms[0], filepath.Join(l.dir, "talosconfig")
	l.until("it waits for a config", func() bool { return m.State().Stage == sim.StageMaintenance })
	l.talosctl("gen config --talos-version v1.11 --kubernetes-version 1.34.1 -o", l.dir, name, "https://"+address(m)+":6443",
		"--config-patch", "machine: {install: {extraKernelArgs: [hugepages=64]}}")
	l.talosctl("apply-config --insecure -n", address(m), "-f", filepath.Join(l.dir, "controlplane.yaml"))
	l.talosctl("config endpoint", address(m), "--talosconfig", talosconfig)
	l.until("etcd is started", func() bool {
		_, err := l.run(nil, "talosctl", "bootstrap", "--talosconfig", talosconfig, "-n", address(m))
		return err == nil
	})
	l.until("it is ready", func() bool { return m.State().Ready })
	l.roost("cluster", "import", "--talosconfig", talosconfig, "-n", address(m), "-O", filepath.Join(l.dir, "backup.zip"))
	l.roost("cluster", "unlock", name)

	template := l.roost("cluster", "template", "export", "-c", name)
	l.roost("cluster", "template", "sync", "-f", l.file(strings.Replace(template, "version: "+talos113, "version: "+talos114, 1)))
	l.verify(cluster{talos: talos114, controlPlanes: ms})
	requireWayHome(t, m)
	require.Contains(t, m.State().KernelArgs, "hugepages=64")
	l.dissolve(name, ms)
}

func TestAnUpgradeThatLosesTheWayHomeStopsTheRollout(t *testing.T) {
	t.Parallel()
	// Before 1.11 the command line is not a resource.
	for from, to := range map[string]string{"v1.10.8": "v1.10.9", talos113: talos114} {
		t.Run("from "+from, func(t *testing.T) {
			t.Parallel()
			l := newLab(t)
			ms := l.bootGRUB(3, from, false)
			c := cluster{talos: from, kubernetes: kubernetes132, controlPlanes: ms[:1], workers: ms[1:]}
			l.converge(c)

			c.talos, c.onWorkers = to, extraKernelArgs("-talos.environment")
			l.sync(c)
			wait := l.awaitWait(name, fleet.WaitNoWayHome)
			require.Contains(t, wait.Message, "talos.environment=SITE_PASSWORD")
			require.NotContains(t, l.roost("explain", "machine", wait.Machine), "hunter2")
			spared := c.workers[1-slices.Index(c.workers.ids(), wait.Machine)]
			l.awaitWait(name, fleet.WaitRolloutStops, spared)
			require.Zero(t, spared.State().Upgrades)

			c.onWorkers = ""
			l.converge(c)
			l.dissolve(name, ms)
		})
	}
}

func TestAnInstallThatLosesTheWayHomeIsWrittenAgainOnceCorrected(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	c := cluster{controlPlanes: l.boot(1), onCluster: "kernelArgs: [-talos.config.inline]"}
	l.sync(c)
	require.Contains(t, l.awaitWait(name, fleet.WaitNoWayHome).Message, "talos.config.inline")

	l.roost("cluster", "retry", name)
	l.until("the same image is tried again", func() bool { return l.all[0].State().Upgrades == 1 })
	l.awaitWait(name, fleet.WaitNoWayHome)

	c.onCluster = "kernelArgs: []"
	l.converge(c)
	l.dissolve(name, l.all)
}
