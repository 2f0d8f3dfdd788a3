package e2e

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/server"
	"github.com/roostmetal/roost/internal/sim"
)

func filePatch(path string) string {
	return patch("file", "machine: {files: [{op: create, path: "+path+", permissions: 0o644, content: hello}]}")
}

// requireStopsAtCanary syncs a template, and returns the one machine that its patch reaches and breaks.
func (l *lab) requireStopsAtCanary(c cluster, among machines, marker string, code fleet.WaitCode) *sim.Machine {
	l.t.Helper()
	l.sync(c)
	l.until("the canary is seen to be broken", func() bool {
		require.LessOrEqual(l.t, len(among.where(holding(marker))), 1, "machines that have the patch")
		reached := among.where(holding(marker)).ids()
		for _, wait := range l.report(name).GetWaits() {
			if len(reached) == 1 && wait.Machine == reached[0] && wait.Code == string(code) {
				return true
			}
		}
		return false
	})
	canary := among.where(holding(marker))[0]
	for _, m := range among.without(canary) {
		l.awaitWait(name, fleet.WaitCanary, m)
	}
	return canary
}

func TestFilesAreWrittenByARollingRebootOnTalos114(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	ms := l.bootWith(sim.Options{Count: 3, TalosVersion: "v1.14.0"})
	c := cluster{talos: "v1.14.0", controlPlanes: ms[:1:1], workers: ms[1:], onWorkers: budget("update", 2)}
	l.converge(c)

	c.onCluster = filePatch("/var/etc/greeting")
	steps := l.plan(c).Steps
	require.Len(t, steps, 3)
	require.True(t, steps[0].Reboot && steps[0].Canary && steps[1].Reboot && steps[2].Reboot, "%+v", steps)
	l.converge(c)
	require.Len(t, l.all.where(func(s sim.State) bool { return s.Files["/var/etc/greeting"] == "hello" }), 3)

	c.onCluster = patch("file", "machine: {files: [{op: overwrite, path: /var/etc/absent, permissions: 0o644, content: hello}]}")
	l.requireStopsAtCanary(c, l.all, "/var/etc/absent", fleet.WaitNotReady)
	c.onCluster = ""
	l.converge(c)
}

func TestABadEtcdFlagStopsAtTheFirstControlPlane(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	c := l.create(3, 0)
	c.onControlPlane = patch("etcd", "cluster: {etcd: {extraArgs: {no-such-flag: 'true'}}}")
	require.True(t, l.plan(c).Steps[0].Reboot)
	l.requireStopsAtCanary(c, c.controlPlanes, "no-such-flag", fleet.WaitEtcd)

	c.onControlPlane = ""
	l.converge(c)
	l.requireAllComeHome(c)
}

func TestAKubeletThatDiesStopsAtTheCanary(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	c := l.create(1, 3)
	c.onCluster, c.onWorkers = patch("kubelet", "machine: {kubelet: {extraArgs: {no-such-flag: 'true'}}}"), budget("update", 3)
	canary := l.requireStopsAtCanary(c, l.all, "no-such-flag", fleet.WaitNotReady)
	require.Contains(t, l.awaitWait(name, fleet.WaitNotReady, canary).Message, "kubelet")

	c.onCluster = ""
	l.converge(c)
}

func TestOnlyAChangeThatOthersWaitForIsSoaked(t *testing.T) {
	t.Parallel()
	l := newLab(t, func(c *server.Config) { c.Timing.Soak = time.Hour })
	ms := l.boot(5)
	c := cluster{controlPlanes: ms[:3:3], workers: ms[3:], onCluster: patch("dns", liveResolver)}
	l.converge(c)

	c.documents = []string{machineDocument(c.workers[0].UUID(), livePatch("own"))}
	l.converge(c)

	c.onWorkers = livePatch("shared")
	c.documents = nil
	l.sync(c)
	require.Contains(t, l.awaitWait(name, fleet.WaitSoak).Message, "stay healthy")
	require.Len(t, l.all.where(holding("colour: shared")), 1)
}
