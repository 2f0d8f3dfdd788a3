package e2e

import (
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/driver/talos"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/sim/factory"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/talos/machine"
)

// behindRoostsBack returns a member's API, as someone with the cluster's own talosconfig has it.
func (l *lab) behindRoostsBack(m *sim.Machine) machine.MachineServiceClient {
	l.t.Helper()
	node, err := talos.Over(l.server.Hub.Dial)(l.t.Context(), m.State().LinkAddress, store.SecretsOf(l.server.Store().Snapshot(), m.UUID()))
	require.NoError(l.t, err)
	l.t.Cleanup(node.Close)
	return machine.NewMachineServiceClient(node.Conn())
}

func (l *lab) wipeByHand(m *sim.Machine, partitions ...string) {
	l.t.Helper()
	_, err := l.behindRoostsBack(m).Reset(l.t.Context(), &machine.ResetRequest{
		Reboot: true,
		SystemPartitionsToWipe: each(partitions, func(label string) *machine.ResetPartitionSpec {
			return &machine.ResetPartitionSpec{Label: label, Wipe: true}
		}),
	})
	require.NoError(l.t, err)
}

func TestADeadMachineIsExplainedForcedOutAndQuarantined(t *testing.T) {
	t.Parallel()
	l := newLab(t, noticeDeaths)
	c := l.create(1, 2)
	dead := c.workers[0]
	dead.PowerOff()
	l.awaitWait(name, fleet.WaitOffline, dead)
	smaller := c
	smaller.workers = c.workers.without(dead)
	steps := l.plan(smaller).Steps
	require.Len(t, steps, 1)
	require.Contains(t, steps[0].Wipes, "EPHEMERAL", "it would be reset when it is back")

	printed, deleted := l.follow("cluster", "delete", name)
	l.awaitPool(l.all.without(dead)...)
	remedy := "roost cluster machine delete " + dead.UUID() + " --force"
	require.Contains(t, l.awaitWait(name, fleet.WaitOffline, dead).Remedy, remedy)
	require.Contains(t, l.roost("explain", "cluster", name), remedy)
	l.until("the deletion says what holds it up", func() bool { return strings.Contains(printed(), remedy) })
	l.roost(append(strings.Fields(remedy)[1:], "-y")...)
	l.succeeded(deleted())

	dead.PowerOn()
	l.until("it is back", func() bool { return configured(dead.State()) && l.labels(dead).Has(resource.LabelConnected) })
	before := dead.State().Counts
	require.True(t, l.labels(dead).Has(resource.LabelQuarantined))
	require.Contains(t, l.roost("explain", "machine", dead.UUID()), "roost machine reinstall "+dead.UUID())

	l.class("any", "omni.sidero.dev/arch")
	l.sync(cluster{name: "next", onControlPlane: fromClass("any", 1), onWorkers: fromClass("any", 2)})
	l.awaitWait("next", fleet.WaitNoMachines)
	l.until("the others are in use", func() bool { return len(l.all.without(dead).where(func(s sim.State) bool { return s.Ready })) == 2 })
	require.Equal(t, before, dead.State().Counts)

	l.roost("machine", "reinstall", dead.UUID())
	l.settle("next")
	require.Equal(t, 1, dead.State().Resets)
	l.requireCluster("next", l.all.where(isControlPlane), l.all.where(isWorker))
	require.Len(t, l.all.where(holding("clusterName: next")), 3)
}

func TestDeletionCanGiveUpOnDisconnectedMachines(t *testing.T) {
	t.Parallel()
	l := newLab(t, noticeDeaths)
	c := l.create(1, 1)
	cutOff := c.workers[0]
	cutOff.Partition(true)
	l.awaitWait(name, fleet.WaitOffline, cutOff)
	l.roost("cluster", "delete", name, "--destroy-disconnected-machines")
	l.requireReleased(c.controlPlanes...)
	require.Zero(t, cutOff.State().Resets)

	cutOff.Partition(false)
	l.sync(cluster{controlPlanes: machines{cutOff}})
	l.awaitWait(name, fleet.WaitQuarantined, cutOff)
	l.until("it answers again", func() bool { return l.start("machine", "reinstall", cutOff.UUID())().status == 0 })
	l.verify(cluster{controlPlanes: machines{cutOff}})
}

func TestAMemberThatComesBackBlankIsHeld(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	c := l.create(3, 1)
	blank := machines{c.controlPlanes[0], c.workers[0]}
	for _, m := range blank {
		l.wipeByHand(m, "STATE", "EPHEMERAL")
	}
	for _, m := range blank {
		require.Contains(t, l.awaitWait(name, fleet.WaitBlank, m).Remedy, "roost machine reinstall "+m.UUID())
	}
	// A rollout that passes them by shows that they are held, and not just yet to be looked at.
	before := blank.counts()
	c.onCluster = livePatch("blue")
	l.sync(c)
	l.until("the others have a new patch", func() bool { return len(l.all.where(holding("colour: blue"))) == 2 })
	require.Equal(t, before, blank.counts())

	for _, m := range blank {
		l.roost("machine", "reinstall", m.UUID())
	}
	l.verify(c)
	require.Equal(t, 1, bootstraps(l.all))
}

func TestAMemberWithANewDiskNeedsConsentTwice(t *testing.T) {
	t.Parallel()
	l := newLab(t, noticeDeaths)
	c := l.create(1, 1)
	m := c.workers[0]
	// With the whole disk goes the token that proves who it is.
	l.wipeByHand(m)
	l.until("its disk is empty and it is off", func() bool { s := m.State(); return s.InstalledDisk == nil && s.Stage == sim.StageOff })
	m.Reboot()
	remedy := "roost configure machine " + m.UUID() + " --reset-node-unique-token"
	require.Contains(t, l.awaitWait(name, fleet.WaitIdentity, m).Remedy, remedy)
	l.roost(strings.Fields(remedy)[1:]...)
	l.awaitWait(name, fleet.WaitBlank, m)
	require.Nil(t, m.State().InstalledDisk)
	l.roost("machine", "reinstall", m.UUID())
	l.verify(c)
}

func TestAResetWithNoWayHomeIsRefused(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	c := l.create(1, 1)
	m := c.workers[0]

	// Someone installs a stock image, which has no join arguments, and Roost fails to undo that.
	stock, _, err := factory.Schematic{}.Canonical()
	require.NoError(t, err)
	images, err := url.Parse(l.server.Config.ImageFactory)
	require.NoError(t, err)
	l.roost("cluster", "machine", "lock", m.UUID())
	_, err = l.behindRoostsBack(m).Upgrade(t.Context(), &machine.UpgradeRequest{Image: images.Host + "/metal-installer/" + stock + ":" + talos112})
	require.NoError(t, err)
	l.until("it runs the stock image", func() bool { s := m.State(); return s.Schematic == stock && s.Ready })
	m.RevertNextUpgrade()
	l.roost("cluster", "machine", "unlock", m.UUID())
	l.awaitWait(name, fleet.WaitUpgradeFailed, m)

	l.start(l.templateCommand("sync", cluster{controlPlanes: c.controlPlanes})...)
	require.Contains(t, l.awaitWait(name, fleet.WaitNoWayHome, m).Message, "siderolink.api")
	require.Zero(t, m.State().Resets)

	// The remedy is to take it back, so that Roost can install its own image again.
	l.sync(c)
	l.until("Roost's image is back", func() bool {
		l.roost("cluster", "retry", name)
		return m.State().Schematic != stock && m.State().Ready
	})
	l.verify(c)
	l.dissolve(name, l.all)
}

func TestLostRepliesRepeatNothing(t *testing.T) {
	t.Parallel()
	for from, to := range map[string]string{talos112: "v1.12.7", "v1.13.8": "v1.13.9"} {
		t.Run("on "+from, func(t *testing.T) {
			t.Parallel()
			l := newLab(t, fullTry)
			ms := l.bootWith(sim.Options{Count: 5, TalosVersion: from})
			// Every call that changes a machine loses its reply, the first time that it is made.
			var lost sync.Map
			l.server.Store().Subscribe(func(commit store.Commit) {
				for change := range store.Members.Changes(commit) {
					op := operationOf(change.After)
					if op.Last.Outcome == fleet.OutcomeUnknown && op.Last.Error != "" {
						lost.Store(op.Last.Call, true)
					}
					if op.Last.Count == 1 && op.Last.Call != operationOf(change.Before).Last.Call {
						ms[slices.Index(ms.ids(), change.ID)].LoseNextReply(sim.AnyChange)
					}
				}
			})
			c := cluster{talos: from, controlPlanes: ms[:3], workers: ms[3:4]}
			l.converge(c)
			require.Equal(t, 1, bootstraps(ms))
			boots := c.members().boots()

			c.onCluster = gatewayPatch("route", "172.24.0.1")
			l.converge(c)
			c.onWorkers, c.onControlPlane = rebootPatch("blue"), rebootPatch("blue")
			l.converge(c)
			require.Equal(t, plus(1, boots), c.members().boots())
			c.talos = to
			l.converge(c)
			require.Equal(t, plus(2, boots), c.members().boots())

			old := l.leader(c.controlPlanes)
			c.controlPlanes = append(c.controlPlanes.without(old), ms[4])
			l.converge(c)
			l.dissolve(name, ms)
			for _, m := range ms {
				require.Equal(t, 1, m.State().Resets)
			}
			for _, call := range []fleet.Call{
				fleet.CallInstall, fleet.CallBootstrap, fleet.CallTry, fleet.CallConfirm, fleet.CallApply, fleet.CallApplyReboot,
				fleet.CallForfeit, fleet.CallLeaveEtcd, fleet.CallReset,
			} {
				_, happened := lost.Load(call)
				require.True(t, happened, "a reply to %s was lost", call)
			}
		})
	}
}

func TestLostEventsDelayNothingForGood(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	ms := l.boot(2)
	for _, m := range ms {
		m.LoseEvents(true)
	}
	c := cluster{controlPlanes: ms[:1], workers: ms[1:]}
	l.converge(c)
	c.talos = "v1.12.7"
	l.converge(c)
	l.dissolve(name, ms)
}
