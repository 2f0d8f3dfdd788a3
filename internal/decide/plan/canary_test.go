package plan_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/model/fleet"
)

// passSecond stores a plan, lets its plain applies take effect, and reads every machine a second later.
func (c *cluster) passSecond() {
	for _, step := range plan.Make(c.Input).Steps {
		m := c.Machine(step.Machine)
		*m.Member = *step.Member
		if step.Call == fleet.CallApply {
			m.Member.Operation.Last.Outcome = fleet.OutcomeAccepted
			m.Seen.Config, m.Seen.ConfigHash = step.Config, fleet.HashConfig(step.Config)
		}
	}
	c.Now = c.Now.Add(time.Second)
	for _, m := range c.Machines {
		m.Seen.At = c.Now
	}
}

// secondsUntilChanged gives up after ten minutes. during runs once a second.
func (c *cluster) secondsUntilChanged(id string, during func(second int)) (seconds int) {
	for before := c.Machine(id).Seen.ConfigHash; c.Machine(id).Seen.ConfigHash == before && seconds < 600; seconds++ {
		during(seconds)
		c.passSecond()
	}
	return seconds
}

const kubeletPatch = "machine: {kubelet: {extraArgs: {v: '2'}}}"

func TestOthersFollowOnlyAfterAnUnbrokenSoak(t *testing.T) {
	for name, tt := range map[string]struct {
		during      func(canary *fleet.Observation, second int)
		least, most int
	}{
		"a healthy canary": {func(*fleet.Observation, int) {}, 60, 70},
		"a kubelet that restarts between two readings": {func(canary *fleet.Observation, second int) {
			canary.Kubelet.Changed = time.Unix(int64(second/40), 0)
		}, 600, 600},
		"a kubelet that dies while its Node is still Ready": {func(canary *fleet.Observation, second int) {
			canary.Kubelet.Healthy = second < 30
		}, 600, 600},
		"a Node that is not ready for a moment": {func(canary *fleet.Observation, second int) {
			canary.Status.Ready = second != 50
		}, 110, 120},
	} {
		t.Run(name, func(t *testing.T) {
			c := running(t, 1, 2)
			c.patch(kubeletPatch)
			seconds := c.secondsUntilChanged("w0001", func(second int) { tt.during(c.Machine("w0000").Seen, second) })
			require.True(t, tt.least <= seconds && seconds <= tt.most, "the second worker waited for %d s", seconds)
		})
	}
}

func TestABrokenMachineIsNoCanary(t *testing.T) {
	c := running(t, 1, 3)
	c.patch(kubeletPatch)
	c.Machine("w0000").Seen.Status = fleet.Status{Stage: fleet.StageBooting}
	require.Greater(t, c.secondsUntilChanged("w0002", func(int) {}), 60)
}

func TestAPatchOfItsOwnDoesNotMakeEveryMachineSoak(t *testing.T) {
	c := running(t, 1, 4)
	c.patch(kubeletPatch)
	for id, node := range c.Intent.Nodes {
		node.Patches = append(node.Patches, fleet.Patch{PatchRef: fleet.PatchRef{ID: id, Revision: id}, Data: "machine: {nodeLabels: {id: " + id + "}}"})
	}
	require.Less(t, c.secondsUntilChanged("w0003", func(int) {}), 120)
}

func TestAProxyThatCannotBeTriedIsProvedAfterTheReboot(t *testing.T) {
	c := running(t, 1, 1)
	c.patch("machine: {env: {https_proxy: 'http://proxy.test:3128'}}")
	steps := plan.Foresee(c.Input).Steps
	require.Len(t, steps, 4)
	reboot, proof := steps[0], steps[1]
	require.True(t, reboot.Reboot && reboot.Canary && reboot.Irreversible && !reboot.TryMode, "%+v", reboot)
	require.Contains(t, reboot.Detail, "cannot try it")
	require.True(t, proof.Machine == reboot.Machine && proof.TryMode && !proof.Reboot, "%+v", proof)
}

func TestMachinesInTheMiddleOfAChangeWaitForTheNextOnesCanary(t *testing.T) {
	c := running(t, 1, 3)
	c.patch(kubeletPatch)
	for _, m := range c.Machines[1:] {
		m.Seen.Status = fleet.Status{Stage: fleet.StageBooting}
		m.Member.Operation = &fleet.Operation{Action: fleet.ActionReboot, Health: fleet.HealthReady, Landed: c.Now.Add(-time.Minute)}
	}
	c.passSecond()
	calls, _ := c.next()
	require.Equal(t, map[string]fleet.Call{"w0000": fleet.CallApply}, calls)
}

func TestABrokenCanaryHoldsTheOthersAfterItsOperationHasEnded(t *testing.T) {
	c := running(t, 1, 2)
	c.patch(kubeletPatch)
	canary := c.Machine("w0000")
	require.Equal(t, 600, c.secondsUntilChanged("w0001", func(second int) {
		switch second {
		case 10:
			canary.Seen.Status, canary.Seen.Kubelet.Healthy = fleet.Status{Stage: fleet.StageBooting}, false
		case 20:
			canary.Member.Operation = nil
		}
	}))
}

// leavingCanary is a cluster whose last control plane has saved a patch, has yet to boot with it,
// and is to leave once a replacement has come.
func leavingCanary(t *testing.T, controlPlanes int) (*cluster, plan.Machine) {
	c := running(t, controlPlanes, 0)
	c.patch(kubeletPatch)
	canary := c.Machines[controlPlanes-1]
	node := c.Intent.Nodes[canary.ID]
	canary.Seen.Boot, node.Deleting = "boot", true
	canary.Member.Probation = fleet.Probation{Suspects: []fleet.PatchRef{node.Patches[0].PatchRef}, RebootOwedOn: "boot"}
	c.Intent.Nodes["replacement"] = &fleet.NodeIntent{Set: node.Set}
	return c, canary
}

func TestACanaryThatIsToLeaveHoldsTheOthersWhileItStays(t *testing.T) {
	c, canary := leavingCanary(t, 3)
	calls, waits := c.next()
	require.Empty(t, calls)
	require.Equal(t, fleet.WaitGrowFirst, waits[canary.ID])
	require.Equal(t, fleet.WaitCanary, waits["c0"])
}

func TestACanaryThatIsToLeaveDoesNotHoldAVoteThatItWaitsFor(t *testing.T) {
	c, _ := leavingCanary(t, 5)
	c.Machine("c0").Seen.Etcd.Members[1].Learner = true // every machine shares this list
	calls, _ := c.next()
	require.Equal(t, map[string]fleet.Call{"c1": fleet.CallApply}, calls)
}

func TestNoInstallStartsBetweenACanarysJoinAndItsProof(t *testing.T) {
	c, joined := unbuilt(t, 1, 1), running(t, 1, 0).Machine("c0")
	c.patch(networkPatch)
	canary, patches := c.Machine("c0"), []fleet.PatchRef{c.Intent.Nodes["c0"].Patches[0].PatchRef}
	*canary.Seen, *canary.Member = *joined.Seen, *joined.Member
	canary.Member.Joined = false
	canary.Member.Operation = &fleet.Operation{
		Action: fleet.ActionInstall, Aim: fleet.Aim{Risky: true}, Canary: fleet.Canary{Suspects: patches},
		Last: fleet.Attempt{Boot: "boot"}, Committed: true, Landed: c.Now.Add(-time.Minute),
	}
	calls, waits := c.next()
	require.Empty(t, calls)
	require.Equal(t, fleet.WaitCanary, waits["w0000"])
}
