package e2e

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/sim"
)

// livePatch takes effect at once, and rebootPatch only after a reboot.
func livePatch(value string) string {
	return patch("label", fmt.Sprintf("machine: {nodeLabels: {example.com/colour: %s}}", value))
}

func rebootPatch(value string) string {
	return patch("env", fmt.Sprintf("machine: {env: {COLOUR: %s}}", value))
}

func gatewayPatch(name, gateway string) string {
	return patch(name, fmt.Sprintf("machine: {network: {interfaces: [{interface: eth0, dhcp: true, routes: [{network: 0.0.0.0/0, gateway: %s}]}]}}", gateway))
}

func (ms machines) boots() []int { return each(ms.counts(), func(c sim.Counts) int { return c.Boots }) }

func plus(n int, numbers []int) []int { return each(numbers, func(was int) int { return was + n }) }

func TestPatchesRollWithinTheBudget(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	c := l.create(3, 5)
	original := each(l.all, func(m *sim.Machine) string { return string(m.State().ActiveConfig) })
	boots := l.all.boots()

	j := l.record()
	c.onCluster, c.onWorkers = livePatch("blue"), budget("update", 3)
	l.converge(c)
	require.Equal(t, boots, l.all.boots())
	require.Equal(t, 1, j.mostAtOnce(c.controlPlanes))
	require.Equal(t, 3, j.mostAtOnce(c.workers))
	for _, node := range l.nodes(name) {
		require.Equal(t, "blue", node.Labels["example.com/colour"])
	}

	j = l.record()
	c.onCluster, c.onWorkers = rebootPatch("blue"), budget("update", 2)
	l.converge(c)
	require.Equal(t, plus(1, boots), l.all.boots())
	require.Equal(t, 1, j.mostAtOnce(c.controlPlanes))
	require.Equal(t, 2, j.mostAtOnce(c.workers))
	// A reboot cannot be tried, so one machine shows that it is survivable.
	second := j.calls(fleet.CallApplyReboot)[1]
	require.Equal(t, 1, second.count(l.all, func(s sim.State) bool { return s.Ready && holding("COLOUR")(s) }))

	c.onCluster = ""
	l.converge(c)
	require.True(t, slices.Equal(original, each(l.all, func(m *sim.Machine) string { return string(m.State().ActiveConfig) })), "the revert restored every config")
}

func TestEditsRevertsAndRebootsEndInTheDeclaredConfig(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	c := l.create(3, 2)
	// Each edit comes while the one before is half rolled out.
	for i, edit := range [][2]string{
		{rebootPatch("red"), "COLOUR: red"},
		{livePatch("green"), "colour: green"},
		{gatewayPatch("route", "172.24.0.1"), "172.24.0.1"},
		{rebootPatch("blue"), "COLOUR: blue"},
	} {
		c.onCluster = edit[0]
		l.sync(c)
		l.until("a machine has "+edit[1], func() bool { return len(l.all.where(holding(edit[1]))) > 0 })
		c.workers[i%2].Reboot()
	}
	c.onCluster = livePatch("white")
	l.converge(c)
	require.Len(t, l.all.where(holding("colour: white")), 5)
	require.Empty(t, l.all.where(holding("COLOUR")))
}

func TestLocksHoldChanges(t *testing.T) {
	t.Parallel()
	l := newLab(t, noticeDeaths)
	c := l.create(1, 2)
	locked := c.workers[0]

	c.onCluster, c.documents = livePatch("blue"), []string{machineDocument(locked.UUID(), "locked: true")}
	l.sync(c)
	l.settle(name)
	require.Equal(t, l.all.without(locked), l.all.where(holding("colour: blue")))
	require.Equal(t, "roost cluster machine unlock "+locked.UUID(), l.awaitWait(name, fleet.WaitLocked, locked).Remedy)
	require.Contains(t, l.refused("cluster", "machine", "delete", locked.UUID()), "is locked")

	l.roost("cluster", "machine", "unlock", locked.UUID())
	c.documents = nil
	l.verify(c)
	require.Len(t, l.all.where(holding("colour: blue")), 3)

	// A machine that is cut off keeps its change pending until the cluster has been locked.
	away := c.workers[1]
	away.PowerOff()
	l.awaitWait(name, fleet.WaitOffline, away)
	c.onCluster = livePatch("red")
	l.sync(c)
	l.until("the others have the change", func() bool { return len(l.all.where(holding("colour: red"))) == 2 })
	l.roost("cluster", "lock", name)
	require.Contains(t, l.refused(l.templateCommand("sync", cluster{controlPlanes: c.controlPlanes})...), "roost cluster unlock "+name)
	require.Contains(t, l.refused("cluster", "delete", name), "roost cluster unlock "+name)
	away.PowerOn()
	l.awaitWait(name, fleet.WaitLocked, away)
	require.True(t, holding("colour: blue")(away.State()))

	l.roost("cluster", "unlock", name)
	l.verify(c)
}

func TestALockHoldsAChangeThatNeverArrived(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	c := l.create(1, 1)
	away, j := c.workers[0], l.record()
	away.PowerOff()
	c.onWorkers = livePatch("red")
	l.sync(c)
	l.until("Roost has sent the config into the void", func() bool { return len(j.calls(fleet.CallApply)) > 0 })
	l.roost("cluster", "lock", name)

	away.PowerOn()
	l.awaitWait(name, fleet.WaitLocked, away)
	require.False(t, holding("colour: red")(away.State()))
	l.roost("cluster", "unlock", name)
	l.verify(c)
}

func TestAWrongGatewayTouchesOneMachineWhichReturns(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	c := l.create(3, 7)
	before := l.all.counts()

	// With no budget to hold it back, only the trial protects the other machines.
	c.onCluster, c.onWorkers = gatewayPatch("new-uplink", "192.0.2.1"), budget("update", 7)
	steps := l.plan(c).Steps
	require.True(t, steps[0].TryMode && steps[0].Canary, "the plan marks the trial: %+v", steps[0])
	l.sync(c)
	wait := l.awaitWait(name, fleet.WaitReverted)
	require.Contains(t, wait.Message, "new-uplink")
	require.Contains(t, l.roost("explain", "cluster", name), "new-uplink")
	require.Contains(t, l.refused("cluster", "status", name, "--wait", "0"), "new-uplink")
	for i, m := range l.all {
		want := before[i]
		if m.UUID() == wait.Machine {
			want.Applies++
		} else {
			l.awaitWait(name, fleet.WaitRolloutStops, m)
		}
		s := m.State()
		require.Equal(t, want, s.Counts)
		require.NotContains(t, string(s.ActiveConfig)+string(s.PersistedConfig), "192.0.2.1")
	}

	// On a busy host, seven tries at once can outlast the short time that the first part needed.
	fullTry(&l.server.Config)
	l.server.Restart()
	l.awaitServer()
	c.onCluster = gatewayPatch("new-uplink", "172.24.0.1")
	l.converge(c)
	require.Len(t, l.all.where(holding("gateway: 172.24.0.1")), 10)
	require.Equal(t, each(before, func(c sim.Counts) int { return c.Boots }), l.all.boots())
}

func TestAWrongGatewayIsTriedBeforeTheRebootThatComesWithIt(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	c := l.create(1, 2)
	const text = "machine: {env: {COLOUR: blue}, network: {interfaces: [{interface: eth0, dhcp: true, routes: [{network: 0.0.0.0/0, gateway: %s}]}]}}"
	c.onWorkers = budget("update", 2) + patch("new-uplink", fmt.Sprintf(text, "192.0.2.1"))
	l.requireUndone(c, "new-uplink", "192.0.2.1")

	boots := c.workers.boots()
	c.onWorkers = budget("update", 2) + patch("new-uplink", fmt.Sprintf(text, "172.24.0.1"))
	steps := l.plan(c).Steps
	require.Len(t, steps, 2)
	require.True(t, steps[0].TryMode && steps[0].Reboot && steps[0].Canary, "%+v", steps[0])
	require.Contains(t, steps[0].Diff, "COLOUR")
	l.converge(c)
	require.Equal(t, plus(1, boots), c.workers.boots())
}
