package e2e

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/sim"
)

func TestScalingUpAndDown(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.class("small", "omni.sidero.dev/mem < 32GiB")
	l.class("large", "omni.sidero.dev/mem >= 32GiB")
	small, large := l.boot(5), l.bootWith(sim.Options{Count: 5, Memory: 64 << 30})
	resize := func(controlPlanes, workers int) {
		t.Helper()
		l.sync(cluster{onControlPlane: fromClass("small", controlPlanes), onWorkers: fromClass("large", workers) + budget("delete", 2)})
		l.settle(name)
		require.Len(t, small.where(configured), controlPlanes)
		require.Len(t, large.where(configured), workers)
		l.requireCluster(name, small.where(configured), large.where(configured))
		l.requireReleased(l.all.without(l.all.where(configured)...)...)
	}

	resize(1, 1)
	first := l.all.where(configured)
	before := first.counts()
	resize(5, 5)
	require.Equal(t, before, first.counts(), "growing leaves the members alone")

	j := l.record()
	resize(1, 0)
	require.Equal(t, 1, j.mostAtOnce(small))
	require.Equal(t, 2, j.mostAtOnce(large))

	resize(3, 2)
	require.Equal(t, 1, bootstraps(l.all))
}

func TestReplacingTheLeaderGrowsFirst(t *testing.T) {
	t.Parallel()
	for title, size := range map[string]int{"of three": 3, "the only one": 1} {
		t.Run(title, func(t *testing.T) {
			t.Parallel()
			l := newLab(t)
			c := l.create(size, 1)
			old, fresh := l.leader(c.controlPlanes), l.boot(1)[0]
			oldName, j := old.State().Hostname, l.record()

			// Until the new machine has a vote, the old one is not touched.
			fresh.Isolate(true)
			c.controlPlanes = append(c.controlPlanes.without(old), fresh)
			synced := l.start(l.templateCommand("sync", c)...)
			l.awaitWait(name, fleet.WaitEtcd, fresh)
			require.Contains(t, l.awaitWait(name, fleet.WaitGrowFirst, old).Message, fresh.UUID())
			require.True(t, old.State().Ready)
			fresh.Isolate(false)

			l.succeeded(synced())
			l.requireReleased(old)
			l.verify(c)
			leaving := j.calls(fleet.CallLeaveEtcd)
			require.NotEmpty(t, leaving)
			etcd := leaving[0].etcd[0]
			require.Len(t, voters(etcd), size+1)
			leader, _ := etcd.Member(etcd.Leader)
			require.NotEqual(t, oldName, leader.Hostname, "it handed over the leadership before it left")
			require.Equal(t, 1, bootstraps(l.all))
		})
	}
}

func TestADeadControlPlaneIsReplacedByForce(t *testing.T) {
	t.Parallel()
	l := newLab(t, noticeDeaths)
	c := l.create(3, 1)
	dead, fresh := l.leader(c.controlPlanes), l.boot(1)[0]
	dead.PowerOff()
	l.until("the others have shown that it is not the uplink", func() bool {
		return strings.Contains(l.awaitWait(name, fleet.WaitOffline, dead).Remedy, "roost cluster machine delete "+dead.UUID()+" --force")
	})

	// The other two are the quorum now, so neither may reboot.
	c.controlPlanes = c.controlPlanes.without(dead)
	before := c.controlPlanes.counts()
	withReboot := c
	withReboot.controlPlanes = append(slices.Clone(c.controlPlanes), dead)
	withReboot.onControlPlane = patch("env", "machine: {env: {COLOUR: blue}}")
	l.sync(withReboot)
	require.Contains(t, l.awaitWait(name, fleet.WaitQuorum).Remedy, dead.UUID())
	require.Equal(t, before, c.controlPlanes.counts())

	l.roost("cluster", "machine", "delete", dead.UUID(), "--force", "-y")
	c.controlPlanes, c.onControlPlane = append(c.controlPlanes, fresh), withReboot.onControlPlane
	l.converge(c)
	require.Len(t, c.controlPlanes.where(holding("COLOUR")), 3)
}

func TestTwoControlPlanesAreWarnedAboutAndNeverRebooted(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	ms := l.boot(3)
	c := cluster{controlPlanes: ms[:2]}
	require.Contains(t, l.sync(c), "two control planes")
	l.verify(c)
	require.Contains(t, l.roost("explain", "cluster", name), "two control planes")

	boots := ms.boots()
	c.talos = "v1.12.7"
	l.sync(c)
	require.Contains(t, l.awaitWait(name, fleet.WaitQuorum).Remedy, "third control plane")
	require.Equal(t, boots, ms.boots())

	c.controlPlanes = ms
	require.NotContains(t, l.sync(c), "two control planes")
	l.verify(c)
}

func TestAMachineChangesItsRole(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	c := l.create(1, 3)
	// A member cannot move between sets in one step, since it must be wiped in between.
	promoted := c.workers[:2]
	c.workers = c.workers[2:]
	l.converge(c)
	l.requireReleased(promoted...)
	c.controlPlanes = append(c.controlPlanes, promoted...)
	l.converge(c)
	require.Len(t, promoted.where(isControlPlane), 2)
}

func TestControlPlanesSpreadOverRacks(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	ms := l.boot(6)
	// The allocator's own order is by ID, and would fill the set from one rack.
	slices.SortFunc(ms, func(a, b *sim.Machine) int { return strings.Compare(a.UUID(), b.UUID()) })
	racks := map[string]machines{"a": ms[:3], "b": ms[3:5], "c": ms[5:]}
	for rack, in := range racks {
		l.label("rack", rack, in...)
	}
	l.class("racked", "rack")
	for _, size := range []int{3, 5, 3} {
		l.sync(cluster{onControlPlane: fromClass("racked", size) + "spreadBy: rack"})
		l.settle(name)
		l.requireCluster(name, ms.where(configured), nil)
		require.Len(t, ms.where(configured), size)
		for rack, in := range racks {
			require.Contains(t, []int{1, size / 2}, len(in.where(configured)), "control planes in rack %s, of %d", rack, size)
		}
	}
	require.Empty(t, l.report(name).Warnings)

	// A claim outlasts a change of labels, which only brings a warning.
	before := ms.counts()
	l.label("rack", "a", ms...)
	l.until("the crowded rack is named", func() bool { return strings.Contains(l.roost("explain", "cluster", name), `rack="a"`) })
	require.Equal(t, before, ms.counts())
}

func TestSplitNetworksAreWarnedAboutUnlessKubeSpanIsOn(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	c := cluster{controlPlanes: l.boot(1), workers: l.bootWith(sim.Options{Hardware: sim.Hardware{Subnet: netip.MustParsePrefix("192.0.2.0/24")}})}
	const warning = "share no network"
	require.Contains(t, l.roost(l.templateCommand("plan", c)...), warning)
	l.converge(c)
	require.Contains(t, l.roost("explain", "cluster", name), warning)

	c.onCluster = patch("kubespan", "machine: {network: {kubespan: {enabled: true}}}")
	require.NotContains(t, l.roost(l.templateCommand("plan", c)...), warning)
	l.converge(c)
	require.Len(t, l.all.where(holding("kubespan")), 2)
	require.Empty(t, l.report(name).Warnings)
}
