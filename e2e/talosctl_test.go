package e2e

import (
	"context"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/testkit/testtool"
)

// run runs an outside program with no environment but a home, and the variables given.
func (l *lab) run(env []string, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(l.t.Context(), *limit)
	defer cancel()
	cmd := exec.CommandContext(ctx, testtool.Program(l.t, program), args...)
	cmd.Env = append([]string{"HOME=" + l.dir}, env...)
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func TestStockTalosctlWorksThroughRoost(t *testing.T) {
	t.Parallel()
	testtool.Program(t, "talosctl")
	l := newLab(t)
	c := l.create(3, 1)
	controlPlane, worker, spare := c.controlPlanes[0], c.workers[0], l.boot(1)[0]
	inCluster, anywhere := filepath.Join(l.dir, "cluster"), filepath.Join(l.dir, "anywhere")
	l.roost("talosconfig", "-c", name, inCluster)
	l.roost("talosconfig", anywhere)
	reader, operator := l.server.Key("Reader"), l.server.Key("Operator")
	talosctl := func(key, config, nodes, command string) (string, error) {
		return l.run([]string{"OMNI_SERVICE_ACCOUNT_KEY=" + key}, "talosctl", append(strings.Fields(command), "--talosconfig", config, "-n", nodes)...)
	}

	for _, tt := range []struct{ config, nodes, command, want string }{
		{inCluster, worker.UUID(), "version", `(?s)Server:.*Tag: +v1.12.6`},
		{inCluster, worker.State().Hostname, "get disks", worker.State().InstalledDisk.Serial},
		{inCluster, worker.State().Address.String(), "get hostname", worker.State().Hostname},
		{inCluster, controlPlane.UUID(), "logs etcd", "It is healthy"},
		{inCluster, worker.UUID(), "dmesg", "Kernel command line"},
		{inCluster, controlPlane.UUID() + "," + worker.UUID(), "service", `(?s)(kubelet +Running.*){2}`},
		{inCluster, controlPlane.UUID(), "etcd members", `(?s)((` + strings.Join(c.controlPlanes.hostnames(), "|") + `) +https.*){3}`},
	} {
		output, err := talosctl(reader, tt.config, tt.nodes, tt.command)
		require.NoError(t, err, "%s: %s", tt.command, output)
		require.Regexp(t, tt.want, output, tt.command)
		require.NotContains(t, output, joinToken(t, worker.State()), tt.command)
	}

	// A machine in maintenance checks no role itself, so Roost asks for more.
	output, err := talosctl(operator, anywhere, spare.UUID(), "get machinestatus")
	require.NoError(t, err, output)
	require.Contains(t, output, "maintenance")
	output, err = talosctl(reader, anywhere, spare.UUID(), "get machinestatus")
	require.Error(t, err)
	require.Contains(t, output, "Operator")

	boots := worker.State().Boots
	output, err = talosctl(reader, inCluster, worker.UUID(), "reboot --wait=false")
	require.Error(t, err)
	require.Contains(t, output, "PermissionDenied")
	output, err = talosctl(operator, inCluster, worker.UUID(), "reset --wait=false")
	require.Error(t, err)
	require.Contains(t, output, "roost cluster template sync")
	require.True(t, worker.State().Ready)

	output, err = talosctl(operator, inCluster, worker.UUID(), "reboot --wait=false")
	require.NoError(t, err, output)
	l.until("the worker is back", func() bool { s := worker.State(); return s.Boots > boots && s.Ready })
	l.verify(c)
	require.Equal(t, boots+1, worker.State().Boots)
	require.Zero(t, worker.State().Resets)

	for _, m := range (machines{controlPlane, worker}) {
		config := l.file(l.roost("machine", "config", m.UUID(), "--show-secrets"))
		output, err := l.run(nil, "talosctl", "validate", "--mode", "metal", "--config", config)
		require.NoError(t, err, output)
		require.NotContains(t, l.roost("machine", "config", m.UUID()), joinToken(t, m.State()))
	}
	require.Contains(t, l.roost("machine-logs", worker.UUID()), "Kernel command line")
}

func joinToken(t *testing.T, s sim.State) string {
	match := regexp.MustCompile(`jointoken=([^&\s]+)`).FindStringSubmatch(strings.Join(s.KernelArgs, " "))
	require.NotNil(t, match)
	return match[1]
}
