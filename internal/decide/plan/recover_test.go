package plan_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
)

// recovering returns a cluster whose c0 is rebuilt, and whose c1 runs the old etcd, healthy as can be.
func recovering(t *testing.T, mark fleet.OldEtcd) *cluster {
	c := running(t, 2, 1)
	c.Cluster.Bootstrapped, c.Cluster.Recovery = false, &fleet.SnapshotRef{Name: "snapshot"}
	c.Machine("c0").Member.EtcdID, c.Machine("c0").Seen.Etcd = 0, nil
	other, err := config.NewSecrets(c.Now)
	require.NoError(t, err)
	old := c.Machine("c1")
	old.Seen.Config, _ = other.Certs.Etcd.Certificate.MarshalText()
	old.Member.OldEtcd, old.Member.EtcdID = mark, 0
	return c
}

func TestNoEtcdStartsBesideTheOldOne(t *testing.T) {
	type calls = map[string]fleet.Call
	opened := func(c *cluster) {
		c.Machine("c1").Member.Operation = &fleet.Operation{Action: fleet.ActionRecover, Last: fleet.Attempt{Boot: "boot"}, Started: c.Now.Add(-time.Second)}
	}
	offline := func(c *cluster) { c.offline("c1") }
	leaderless := func(c *cluster) {
		opened(c)
		c.Machine("c1").Seen.Etcd = nil
	}
	for name, tt := range map[string]struct {
		mark    fleet.OldEtcd
		arrange func(*cluster)
		want    calls
	}{
		"a survivor is reset first":                 {fleet.OldEtcdSaved, opened, calls{"c1": fleet.CallReset}},
		"a survivor that went silent is waited for": {fleet.OldEtcdSaved, offline, calls{}},
		"a lost machine is not":                     {fleet.OldEtcdLost, offline, calls{"c0": fleet.CallBootstrap}},
		"unless it has just returned":               {fleet.OldEtcdLost, func(*cluster) {}, calls{}},
		"and then its data is saved first":          {fleet.OldEtcdLost, leaderless, calls{"c1": fleet.CallSaveEtcd}},
		"but not while others may follow it": {fleet.OldEtcdLost, func(c *cluster) {
			leaderless(c)
			c.Machine("c1").Seen.Since = c.Now.Add(-time.Minute)
		}, calls{}},
		"nor once the old etcd has its quorum": {fleet.OldEtcdLost, opened, calls{}},
		"unless someone gives that up": {fleet.OldEtcdLost, func(c *cluster) {
			opened(c)
			c.Machine("c1").Member.Reinstall = true
		}, calls{"c1": fleet.CallSaveEtcd}},
		"a machine of the new etcd is never wiped, whatever a backup says": {fleet.OldEtcdSaved, func(c *cluster) {
			opened(c)
			c.Machine("c1").Seen.Config = c.Machine("c0").Seen.Config
		}, calls{}},
		"a worker's change waits": {fleet.OldEtcdSaved, func(c *cluster) { offline(c); c.Machine("w0000").Seen.ConfigHash = "other" }, calls{}},
	} {
		c := recovering(t, tt.mark)
		tt.arrange(c)
		got, _ := c.next()
		require.Equal(t, tt.want, got, name)
		if next := plan.Make(c.Input).Cluster; next != nil {
			require.False(t, next.Bootstrapped, name)
		}
	}
}

func TestSilenceIsNotTakenForLossAtOnce(t *testing.T) {
	c := running(t, 1, 0)
	c.offline("c0")
	survey, err := plan.SurveyEtcd(c.Input)
	require.NoError(t, err)
	require.Equal(t, plan.Survey{Lost: []string{"c0"}}, survey)

	c.Started = c.Now.Add(-time.Minute)
	_, err = plan.SurveyEtcd(c.Input)
	require.ErrorContains(t, err, "not been silent for long enough")
}

func TestALostQuorumNamesTheWayOut(t *testing.T) {
	c := running(t, 3, 0)
	c.patch(rebootPatch)
	c.offline("c1")
	c.offline("c2")
	c.Machine("c0").Seen.Etcd = &fleet.Etcd{MemberID: 1}
	waits := plan.Make(c.Input).Waits
	require.Len(t, waits, 3)
	require.Equal(t, fleet.WaitQuorum, waits[0].Code)
	for _, wait := range waits {
		require.Contains(t, wait.Remedy, "roost cluster recover test")
	}
}
