package plan_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/version"
)

var (
	newerTalos = version.MustParse("1.12.7")
	talosTask  = plan.Task{Kind: plan.TaskSnapshot, ID: "Talos", Revision: newerTalos.String()}
)

// upgrading returns a cluster whose next step is its first control plane's upgrade to a version.
func upgrading(t *testing.T, controlPlanes int, to version.Version) *cluster {
	c := running(t, controlPlanes, 1)
	c.Intent.SnapshotUpgrades, c.Intent.Talos, c.Tasks = true, to, map[plan.Task]plan.TaskRun{}
	c.takeConfigs()
	return c
}

// begins stores what a plan decides for the cluster, and reports whether the next one makes a call.
func (c *cluster) begins() bool {
	if next := plan.Make(c.Input).Cluster; next != nil {
		c.Cluster = next
	}
	calls, _ := c.next()
	return len(calls) > 0
}

func (c *cluster) snapshotEnded(ago time.Duration, failure string) {
	ended := c.Now.Add(-ago)
	c.Tasks[talosTask] = plan.TaskRun{Started: ended, Ended: ended, Failing: ended, Error: failure}
}

func TestAnUpgradeWaitsForOneFreshSnapshot(t *testing.T) {
	c := upgrading(t, 3, newerTalos)
	require.False(t, c.begins())
	require.Contains(t, plan.Make(c.Input).Tasks, talosTask)

	c.snapshotEnded(time.Minute, "the bucket is down")
	require.False(t, c.begins())
	held := plan.Make(c.Input)
	require.Contains(t, held.Tasks, talosTask)
	require.Equal(t, fleet.WaitSnapshot, held.Waits[0].Code)
	require.Contains(t, held.Waits[0].Remedy, "roost cluster snapshot skip test")

	c.snapshotEnded(0, "")
	require.True(t, c.begins())
	clear(c.Tasks)
	require.True(t, c.begins(), "a restart of Roost takes no second one")

	c.Cluster.Cleared.Talos.At = c.Now.Add(-24 * time.Hour)
	c.snapshotEnded(24*time.Hour, "")
	require.False(t, c.begins(), "yesterday's is too old for an upgrade that has not begun")
	c.Machine("c1").Seen.Hardware.Talos = newerTalos
	require.True(t, c.begins(), "but serves one that has")
}

func TestASnapshotHoldsUpNoCure(t *testing.T) {
	require.True(t, upgrading(t, 3, version.MustParse("1.12.5")).begins(), "going back")

	for name, arrange := range map[string]func(*cluster){
		"an upgrade that began without one": func(c *cluster) { c.Machine("c1").Seen.Hardware.Talos = newerTalos },
		"a broken cluster":                  func(c *cluster) { c.Machine("w0000").Seen.Status = fleet.Status{Stage: fleet.StageBooting} },
	} {
		c := upgrading(t, 3, newerTalos)
		arrange(c)
		require.False(t, c.begins(), "%s has one try", name)
		c.snapshotEnded(0, "the bucket is down")
		require.Contains(t, plan.Make(c.Input).Note, "goes on without a snapshot of etcd: the bucket is down", name)
		require.True(t, c.begins(), name)
	}
}
