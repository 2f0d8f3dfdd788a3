package plan_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
)

// plannedRecovery returns a cluster that is to go on with the data of c0, as c1 and c2 are lost.
func plannedRecovery(t *testing.T) *cluster {
	c := running(t, 3, 0)
	c.silentFor(10*time.Minute, "c1", "c2")
	c.Machine("c0").Seen.Etcd = nil
	survey, err := plan.SurveyEtcd(c.Input)
	require.NoError(t, err)
	wipes, err := plan.ChooseWipes(c.Input, survey, "c0")
	require.NoError(t, err)
	fresh, err := config.NewSecrets(c.Now)
	require.NoError(t, err)
	c.Cluster.PlannedRecovery = &fleet.PlannedRecovery{ControlPlanes: wipes, EtcdCA: fresh.Certs.Etcd}
	return c
}

// store keeps what the next plan decides.
func (c *cluster) store() {
	p := plan.Make(c.Input)
	if p.Cluster != nil {
		c.Cluster = p.Cluster
	}
	for _, step := range p.Steps {
		*c.Machine(step.Machine).Member = *step.Member
	}
}

func TestAPlannedRecoveryBeginsOnlyAsItWasShown(t *testing.T) {
	const begins, holds, stops = "begins", "holds", "stops"
	comeBack := func(c *cluster, etcd *fleet.Etcd) {
		seen := c.Machine("c1").Seen
		seen.Connected, seen.Reachable, seen.Etcd = true, true, etcd
	}
	for name, tt := range map[string]struct {
		arrange func(*cluster)
		want    string
	}{
		"nothing has changed":       {func(*cluster) {}, begins},
		"there is time to abort":    {func(c *cluster) { c.Cluster.PlannedRecovery.NotBefore = c.Now.Add(time.Second) }, holds},
		"a lost machine is back":    {func(c *cluster) { comeBack(c, nil) }, holds},
		"and has the quorum":        {func(c *cluster) { comeBack(c, &fleet.Etcd{MemberID: 2, Healthy: true}) }, stops},
		"a lost machine is booting": {func(c *cluster) { c.Machine("c1").Seen.Connected, c.Machine("c1").Seen.Since = true, c.Now }, holds},
		"the survivor is silent":    {func(c *cluster) { c.silentFor(10*time.Minute, "c0") }, holds},
		"its reading is old":        {func(c *cluster) { c.Machine("c0").Seen.At = c.Now.Add(-time.Minute) }, holds},
		"the cluster is locked":     {func(c *cluster) { c.Intent.Locked = true }, holds},
		"Roost was restored":        {func(c *cluster) { c.Cluster.Restored = true }, stops},
	} {
		t.Run(name, func(t *testing.T) {
			c := plannedRecovery(t)
			tt.arrange(c)
			calls, _ := c.next()
			require.Empty(t, calls)
			secrets := c.Cluster.Secrets
			c.store()
			require.Equal(t, tt.want == holds, c.Cluster.PlannedRecovery != nil)
			require.Equal(t, tt.want == begins, c.Cluster.Recovery != nil)
			require.Equal(t, tt.want == begins, c.Cluster.Secrets != secrets)
			require.Equal(t, tt.want == begins, c.Machine("c2").Member.OldEtcd != "")
		})
	}
}

func TestASurvivorDropsTheOtherMembersOnlyOnce(t *testing.T) {
	c := plannedRecovery(t)
	c.store()
	step := plan.Make(c.Input).Steps[0]
	require.Equal(t, fleet.CallApplyReboot, step.Call)
	require.Contains(t, string(step.Config), "force-new-cluster")
	require.Equal(t, []fleet.Rebuilt{{Machine: "c0"}}, plan.HarderWipes(c.Input))

	// A backup of Roost from this moment meets a machine whose recovery is long over.
	survivor := c.Machine("c0")
	survivor.Member.Reseed = ""
	final, err := plan.Config(c.Input, "c0")
	require.NoError(t, err)
	survivor.Member.Reseed, survivor.Seen.Config, survivor.Seen.ConfigHash = fleet.ReseedWithFlag, final.Data, final.Hash
	calls, _ := c.next()
	require.Empty(t, calls)
}

// The lost control planes may be back at their site, and still be cut off from Roost.
func TestASurvivorIsNotTakenOutOfAWorkingEtcd(t *testing.T) {
	for name, triedBefore := range map[string]bool{"at first": false, "after a call that failed": true} {
		t.Run(name, func(t *testing.T) {
			c := plannedRecovery(t)
			c.store()
			survivor := c.Machine("c0")
			if triedBefore {
				c.store()
				survivor.Member.Operation.Last.Outcome = fleet.OutcomeFailed
				c.Now = c.Now.Add(time.Minute)
				survivor.Seen.At = c.Now
			}
			survivor.Seen.Etcd = &fleet.Etcd{MemberID: 1, Healthy: true, Members: []fleet.EtcdMember{{ID: 1}, {ID: 2}, {ID: 3}}}
			calls, _ := c.next()
			require.Empty(t, calls)

			c.store()
			survivor.Seen.Etcd = nil
			require.Equal(t, fleet.CallApplyReboot, plan.Make(c.Input).Steps[0].Call)
		})
	}
}

func TestASurvivorThatIsToLeaveStartsEtcdFirst(t *testing.T) {
	c := plannedRecovery(t)
	c.store()
	c.Intent.Nodes["c0"].Deleting = true
	step := plan.Make(c.Input).Steps[0]
	require.Equal(t, fleet.ActionConfigure, step.Member.Operation.Action)
	require.Contains(t, string(step.Config), "force-new-cluster")
}

func TestAnExportedConfigNeverStartsANewEtcd(t *testing.T) {
	c := plannedRecovery(t)
	c.store()
	require.Contains(t, string(plan.Make(c.Input).Steps[0].Config), "force-new-cluster")
	exported, err := plan.Config(c.Input, "c0")
	require.NoError(t, err)
	require.NotContains(t, string(exported.Data), "force-new-cluster")
}

func TestARecoverySaysWhatItWipes(t *testing.T) {
	c := running(t, 3, 0)
	c.Machine("c2").Seen.Config = []byte("{apiVersion: v1alpha1, kind: VolumeConfig, name: EPHEMERAL, encryption: {keys: [{nodeID: {}, lockToState: true}]}}")
	survey, err := plan.SurveyEtcd(c.Input)
	require.NoError(t, err)
	wipes, err := plan.ChooseWipes(c.Input, survey, "")
	require.NoError(t, err)
	said := strings.Join(plan.Consequences(c.Input, wipes, "", fleet.Snapshot{Taken: c.Now.Add(-119 * time.Minute)}), "\n")
	require.Contains(t, said, "in the 119 minutes since then is lost")
	require.Regexp(t, "c0: .* EPHEMERAL, with its local volumes, is kept", said)
	require.Regexp(t, "c2: .* STATE and EPHEMERAL are wiped.* locked to STATE", said)
}
