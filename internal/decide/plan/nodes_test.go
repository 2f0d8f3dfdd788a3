package plan_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/model/fleet"
)

// settle plans until nothing new is asked for, storing each plan. Every call fails or succeeds as
// told, and has no other effect. It returns the calls.
func (c *cluster) settle(fails func(fleet.Call) bool) (calls []fleet.Call) {
	for range 8 {
		p := plan.Make(c.Input)
		if p.Cluster != nil {
			c.Cluster = p.Cluster
		}
		for _, step := range p.Steps {
			at := slices.IndexFunc(c.Machines, func(m plan.Machine) bool { return m.ID == step.Machine })
			if step.Member == nil {
				delete(c.Intent.Nodes, step.Machine)
				c.Machines = slices.Delete(c.Machines, at, at+1)
				continue
			}
			if c.Machines[at].Member = step.Member; step.Call != "" {
				calls, step.Member.Operation.Last.Outcome = append(calls, step.Call), fleet.OutcomeAccepted
				if fails(step.Call) {
					step.Member.Operation.Last.Error = "connection refused"
					step.Member.Operation.Last.Outcome = fleet.OutcomeUnknown
				}
			}
		}
		c.Now = c.Now.Add(time.Minute)
		for _, m := range c.Machines {
			m.Seen.At = c.Now
		}
	}
	return calls
}

func (c *cluster) deletedNodes() (names []string) {
	for _, task := range plan.Make(c.Input).Tasks {
		if task.Kind == plan.TaskDeleteNode {
			names = append(names, task.ID)
			c.Tasks = map[plan.Task]plan.TaskRun{task: {Started: c.Now, Ended: c.Now}}
		}
	}
	c.Now = c.Now.Add(time.Minute)
	return names
}

func never(fleet.Call) bool { return false }

func TestAnOwedUncordonHoldsUpNoCureOfTheAPI(t *testing.T) {
	apiDown := func(call fleet.Call) bool { return call == fleet.CallUncordon }
	cordoned := func(action fleet.Action) *cluster {
		c := running(t, 1, 0)
		m := c.Machine("c0").Member
		m.Cordoned, m.Operation = true, &fleet.Operation{Action: action, Last: fleet.Attempt{Boot: "boot"}, Note: "changing"}
		return c
	}

	c := cordoned(fleet.ActionInstall)
	c.Cluster.Bootstrapped, c.Cluster.Recovery, c.Machine("c0").Seen.Etcd = false, &fleet.SnapshotRef{}, nil
	require.Contains(t, c.settle(apiDown), fleet.CallBootstrap, "a recovery")
	c.Machine("c0").Seen.Etcd = &fleet.Etcd{MemberID: 1, Healthy: true}
	require.Contains(t, c.settle(never), fleet.CallUncordon)
	require.False(t, c.Machine("c0").Member.Cordoned)

	c = cordoned(fleet.ActionConfigure)
	c.Intent.Deleting = true
	require.Contains(t, c.settle(apiDown), fleet.CallReset, "a deletion")

	c = cordoned(fleet.ActionConfigure)
	c.Kubernetes.Ready = false
	c.patch("machine: {nodeLabels: {a: b}}")
	require.Contains(t, c.settle(apiDown), fleet.CallApply, "a change")

	c = cordoned(fleet.ActionConfigure)
	c.Kubernetes.Ready = false
	c.settle(apiDown)
	c.Kubernetes.Ready = true
	require.Equal(t, []fleet.Call{fleet.CallUncordon}, c.settle(never), "it is made good")
}

func TestConsentToReinstallLapsesWhenTheConfigIsBack(t *testing.T) {
	c := running(t, 1, 1)
	c.Machine("w0000").Member.Reinstall = true
	c.settle(never)
	c.Machine("w0000").Seen.Status.Stage = fleet.StageMaintenance
	require.Empty(t, c.settle(never))
}

func TestANodeIsDeletedEachTimeItsNameIsGivenUp(t *testing.T) {
	c := running(t, 1, 0)
	m := c.Machine("c0").Member
	for range 2 {
		m.FormerNodes, m.Changed = []string{"old"}, c.Now
		require.Equal(t, []string{"old"}, c.deletedNodes())
		require.Empty(t, plan.Make(c.Input).Steps[0].Member.FormerNodes)
	}
}

func TestTheNodeOfAMachineThatWasForcedOutStaysDeleted(t *testing.T) {
	forcedOut := func() *cluster {
		c := running(t, 1, 2)
		*c.Intent.Nodes["w0000"] = fleet.NodeIntent{Deleting: true, Force: true}
		c.offline("w0000")
		c.Quarantined = map[string]bool{"w0000": true}
		require.Equal(t, []fleet.Call{fleet.CallDeleteNode}, c.settle(never))
		require.Empty(t, c.deletedNodes())
		c.Kubernetes.Nodes = map[string]fleet.Node{"w0000": {}}
		return c
	}

	c := forcedOut()
	require.Empty(t, plan.Foresee(c.Input).Steps)
	for range 2 {
		c.Kubernetes.At = c.Now
		require.Equal(t, []string{"w0000"}, c.deletedNodes(), "it has registered again")
		require.Empty(t, c.deletedNodes(), "that is not news")
	}
	c.Quarantined, c.Kubernetes.Nodes = nil, nil
	require.Equal(t, []string{"w0000"}, c.deletedNodes(), "it may have registered just before its reset")
	require.Empty(t, plan.Make(c.Input).Cluster.OrphanedNodes)

	for name, arrange := range map[string]func(*cluster){
		"a member has the name":    func(c *cluster) { c.Machine("w0001").Seen.NodeName = "w0000" },
		"a member may be given it": func(c *cluster) { c.Machine("w0001").Member.NodeName = ""; c.offline("w0001") },
		"Roost was restored":       func(c *cluster) { c.Cluster.Restored = true; c.settle(never) },
	} {
		c := forcedOut()
		arrange(c)
		require.NotContains(t, c.deletedNodes(), "w0000", name)
	}
}
