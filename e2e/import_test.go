package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/sim"
)

// standalone starts installed machines that know nothing of Roost.
func (l *lab) standalone(count int) machines {
	hardware := onHostNetwork
	hardware.Installed = true
	ms := l.powerOn(sim.Options{Count: count, Standalone: true, KernelArgs: "console=ttyS0", Hardware: hardware})
	l.until("they wait for a config", func() bool {
		return len(ms.where(func(s sim.State) bool { return s.Stage == sim.StageMaintenance })) == count
	})
	return ms
}

func TestAClusterFromTalosctlImportsWithoutAReboot(t *testing.T) {
	t.Parallel()
	l := onsiteLab(t)
	ms := l.standalone(3)
	c := cluster{controlPlanes: ms[:1], workers: ms[1:]}
	endpoint, talosconfig := "https://"+address(ms[0])+":6443", filepath.Join(l.dir, "talosconfig")
	l.talosctl("gen config --kubernetes-version 1.34.1 -o", l.dir, name, endpoint,
		"--config-patch", "machine: {env: {SITE: lyon}, sysctls: {vm.swappiness: 10}}\ncluster: {network: {podSubnets: [10.50.0.0/16]}}")
	for i, file := range []string{"controlplane.yaml", "worker.yaml", "worker.yaml"} {
		l.talosctl("apply-config --insecure -n", address(ms[i]), "-f", filepath.Join(l.dir, file),
			"--config-patch", "apiVersion: v1alpha1\nkind: HostnameConfig\nauto: \"off\"\nhostname: node-"+string(rune('a'+i)))
	}
	l.talosctl("config endpoint", address(ms[0]), "--talosconfig", talosconfig)
	l.until("etcd is started", func() bool {
		_, err := l.run(nil, "talosctl", "bootstrap", "--talosconfig", talosconfig, "-n", address(ms[0]))
		return err == nil
	})
	l.until("the cluster is ready", func() bool {
		return len(ms.where(func(s sim.State) bool { return s.Stage == sim.StageRunning && s.Ready })) == 3
	})
	before, boots := ms.counts(), ms.boots()
	adopt := func(nodes machines, flags ...string) []string {
		return append([]string{"cluster", "import", "--talosconfig", talosconfig, "-n", strings.Join(each(nodes, address), ",")}, flags...)
	}

	var preview result
	l.until("every API answers", func() bool {
		preview = l.start(adopt(ms, "--dry-run")...)()
		return !strings.Contains(preview.stderr, "cannot read node")
	})
	require.Regexp(t, `(?s)patch 200-cluster-prod-imported\n.*10.50.0.0/16.*cm-.*hostname: node-a`, l.succeeded(preview).stdout)
	require.Contains(t, l.refused(adopt(c.workers)...), "name every control plane")
	require.Contains(t, l.refused(adopt(ms, "--talos-version", "1.11.0")...), "run Talos 1.12.6")
	require.Equal(t, before, ms.counts())

	l.roost(adopt(ms, "-O", filepath.Join(l.dir, "first.zip"))...)
	require.Len(t, ms.where(holding("SideroLinkConfig")), 3)
	l.roost("cluster", "import", "abort", name)
	require.Empty(t, ms.where(holding("SideroLinkConfig")))
	require.NotContains(t, l.roost("get", "machines"), ms[0].UUID())

	again := adopt(ms, "-O", filepath.Join(l.dir, "second.zip"))
	require.Contains(t, l.refused(append(again, "--wait-timeout", "1ns")...), "to go on")
	l.roost(again...)
	imported := ms.counts()
	l.roost("cluster", "unlock", name)
	l.verify(c)
	require.Equal(t, imported, ms.counts(), "unlocking changes nothing")
	require.Equal(t, boots, ms.boots())
	require.Len(t, ms.where(holding(endpoint)), 3)
	require.Len(t, ms.where(holding("ghcr.io/siderolabs/installer")), 3)
	require.Contains(t, l.refused("cluster", "import", "abort", name), "roost cluster eject")
	template := l.roost("cluster", "template", "export", "-c", name)
	require.NotContains(t, template, "cannot hold")

	// Its workers get their certificates from its own trustd.
	l.roost("cluster", "secret", "rotate", "talos-ca", "-n", name)
	l.verify(c)

	// A reset would strand a machine until Roost has installed its way home.
	shrunk := strings.Replace(template, "  - "+ms[2].UUID()+"\n", "", 1)
	at := strings.Index(shrunk, "---\nkind: Machine\nname: "+ms[2].UUID())
	_, rest, more := strings.Cut(shrunk[at+4:], "---\n")
	if shrunk = shrunk[:at]; more {
		shrunk += "---\n" + rest
	}
	l.start("cluster", "template", "sync", "-f", l.file(shrunk))
	require.Contains(t, l.awaitWait(name, fleet.WaitNoWayHome, ms[2]).Message, "imported with")
	l.roost("cluster", "template", "sync", "-f", l.file(strings.Replace(template, "kind: Workers\n", "kind: Workers\nsystemExtensions: []\n", 1)))
	l.verify(c)
	require.Contains(t, strings.Join(ms[2].State().KernelArgs, " "), "siderolink.api")
	require.Equal(t, boots[0], ms[0].State().Boots)
}
