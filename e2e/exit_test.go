package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/testkit/testtool"
)

// onsiteLab is for tests in which talosctl reaches the machines without Roost.
func onsiteLab(t *testing.T) *lab {
	testtool.Program(t, "talosctl")
	if !onHostNetwork.Subnet.Addr().IsLoopback() {
		t.Skip("needs all of 127.0.0.0/8 on loopback")
	}
	return newLab(t, noticeDeaths)
}

// talosctl runs a command that must succeed.
func (l *lab) talosctl(command string, more ...string) string {
	l.t.Helper()
	output, err := l.run(nil, "talosctl", append(strings.Fields(command), more...)...)
	require.NoError(l.t, err, "%s: %s", command, output)
	return output
}

func address(m *sim.Machine) string { return m.State().Address.String() }

func readFile(t *testing.T, path ...string) string {
	data, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return string(data)
}

func TestTalosctlManagesAnEjectedCluster(t *testing.T) {
	t.Parallel()
	l := onsiteLab(t)
	ms := l.bootWith(sim.Options{Count: 2, Hardware: onHostNetwork})
	c := cluster{controlPlanes: ms[:1], workers: ms[1:], onCluster: "features: {useEmbeddedDiscoveryService: true}"}
	l.converge(c)
	boots, worker, endpoint := ms.boots(), ms[1], "https://"+address(ms[0])+":6443"

	exported := filepath.Join(l.dir, "exported")
	l.roost("cluster", "export", name, "--output", exported)
	require.Equal(t, string(worker.State().ActiveConfig), readFile(t, exported, "machines", worker.UUID()+".yaml"))
	require.Contains(t, l.refused("cluster", "export", name, "--output", exported), "--force")
	require.Contains(t, l.roost("audit-log"), "exported with its secrets")
	_, err := l.server.Client(l.server.Key("Operator")).Handovers().Export(t.Context(), name)
	require.ErrorContains(t, err, "Admin")

	dir := filepath.Join(l.dir, "ejected")
	eject := func(flags ...string) []string {
		return append([]string{"cluster", "eject", name, "--output", dir}, flags...)
	}
	require.Contains(t, l.refused(eject()...), "give --endpoint")
	require.Contains(t, l.refused(eject("--endpoint", "10.0.0.1")...), "must be a URL")
	require.Contains(t, l.refused(eject("--endpoint", "https://"+address(worker)+":6443")...), "does not lead to this cluster")
	require.Regexp(t, `(?s)Token issuer: changes.*Discovery: moves.*Disk keys: none.*not confirmed`, l.refused(eject("--endpoint", endpoint)...))
	require.Empty(t, ms.where(holding(endpoint)))

	// The move can be called off, and goes on through a restart of Roost.
	brief := eject("--endpoint", endpoint, "--keep-issuer", "-y", "--wait-timeout", "1ns")
	require.Contains(t, l.refused(brief...), "to go on")
	l.until("the machines have moved", func() bool { return len(ms.where(holding(endpoint))) == 2 })
	require.Contains(t, l.refused("cluster", "delete", name), "is leaving Roost")
	l.until("a release with other secrets is refused", func() bool {
		err := l.admin.Handovers().Release(t.Context(), name, []byte("other"), false)
		require.Error(t, err)
		return strings.Contains(err.Error(), "saved secrets are not")
	})
	l.roost("cluster", "eject", name, "--abort")
	l.verify(c)
	require.Empty(t, ms.where(holding(endpoint)))
	l.refused(brief...)
	l.awaitWait(name, fleet.WaitEject)
	l.server.Restart()
	l.until("the server answers", func() bool { return l.report(name) != nil })
	l.roost(eject()...)

	require.Equal(t, boots, ms.boots())
	require.Len(t, ms.where(holding("service-account-issuer")), 1)
	require.Empty(t, ms.where(holding("SideroLinkConfig")))
	require.Empty(t, ms.where(holding(":8093")))
	for _, m := range ms {
		require.Equal(t, readFile(t, dir, "machines", m.UUID()+".yaml"), string(m.State().PersistedConfig))
	}
	rows := l.server.Store().Snapshot()
	require.Empty(t, store.Clusters.All(rows))
	require.Empty(t, store.Machines.All(rows))

	l.server.Stop()
	on := func(m *sim.Machine) []string {
		return []string{"--talosconfig", filepath.Join(dir, "talosconfig"), "-n", address(m)}
	}
	require.Contains(t, l.talosctl("etcd members", on(ms[0])...), ms[0].State().Hostname)
	l.talosctl(`patch machineconfig --mode no-reboot --patch {"machine":{"nodeLabels":{"owner":"me"}}}`, on(worker)...)
	l.talosctl("reboot --wait=false", on(worker)...)
	l.until("the worker is back", func() bool {
		_, err := l.run(nil, "talosctl", append([]string{"version"}, on(worker)...)...)
		return err == nil && worker.State().Boots > boots[1] && worker.State().Ready
	})
	nodes, err := l.run(nil, "kubectl", "get", "nodes", "-l", "owner=me", "--kubeconfig", filepath.Join(dir, "kubeconfig"))
	require.NoError(t, err, nodes)
	require.Contains(t, nodes, worker.State().Hostname)

	// A config made from the secrets alone lets a new machine join.
	newcomer := l.standalone(1)[0]
	l.talosctl("gen config --kubernetes-version 1.34.1 --output-types worker --with-secrets", filepath.Join(dir, "secrets.yaml"), "-o", filepath.Join(l.dir, "worker.yaml"), name, endpoint)
	l.talosctl("apply-config --insecure -n", address(newcomer), "-f", filepath.Join(l.dir, "worker.yaml"))
	l.until("the newcomer is ready", func() bool { return configured(newcomer.State()) && newcomer.State().Ready })

	// Even once its owner has reset it, a machine that still calls Roost gets no link.
	l.server.Restart()
	l.talosctl("reset --graceful=false --reboot --wait=false --system-labels-to-wipe STATE,EPHEMERAL", on(worker)...)
	l.until("the worker is refused", func() bool {
		return worker.State().Stage == sim.StageMaintenance && strings.Contains(l.start("get", "joinfailures", "-o", "yaml")().stdout, "ejected")
	})
	require.Empty(t, store.Machines.All(l.server.Store().Snapshot()))
	l.roost("machine", "readmit", worker.UUID())
	l.awaitPool(worker)
}

func TestAnEncryptedClusterLeavesOnlyWithKeysOfItsOwn(t *testing.T) {
	t.Parallel()
	l := onsiteLab(t)
	hardware := withTPM
	hardware.Subnet = onHostNetwork.Subnet
	c := cluster{controlPlanes: l.bootWithTPM(sim.Options{Hardware: hardware}), onCluster: encrypted}
	l.converge(c)
	m := c.controlPlanes[0]
	eject := []string{"cluster", "eject", name, "--endpoint", "https://" + address(m) + ":6443", "--output", filepath.Join(l.dir, "ejected"), "-y"}
	require.Contains(t, l.refused(eject...), "EPHEMERAL could not be opened again: its only key is from Roost")
	exported := l.succeeded(l.start("cluster", "export", name, "--output", filepath.Join(l.dir, "exported"))())
	require.Contains(t, exported.stderr, "do not open the disks of 1 machines")

	c.onControlPlane = patch("own-key", "machine: {systemDiskEncryption: {ephemeral: {keys: [{slot: 1, nodeID: {}}]}}}")
	l.converge(c)
	require.Contains(t, l.roost(eject...), "Disk keys: Roost's stops working")
	l.server.Stop()
	m.PowerOff()
	m.PowerOn()
	l.until("it boots without Roost", func() bool { return m.State().Stage == sim.StageRunning && m.State().Ready })

	// It can come back, as Talos says that the other key is enrolled.
	l.server.Restart()
	l.awaitServer()
	l.roost("cluster", "import", "--talosconfig", filepath.Join(l.dir, "ejected", "talosconfig"), "-n", address(m), "--dry-run")
}
