package plan_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/version"
)

// takeConfigs gives every machine the config that it should have.
func (c *cluster) takeConfigs() {
	for _, m := range c.Machines {
		rendered, err := plan.Config(c.Input, m.ID)
		require.NoError(c.tb, err)
		m.Seen.Config, m.Seen.ConfigHash = rendered.Data, rendered.Hash
	}
}

// reverting returns control planes on their way back from Talos 1.14. Those with etcd 3.6 run 1.13.
func reverting(t *testing.T, etcdMinors ...int) *cluster {
	c := running(t, len(etcdMinors), 0)
	c.Intent.Talos = version.MustParse("1.13.9")
	for i, m := range c.Machines {
		m.Seen.Etcd.Minor, m.Member.EtcdMinor, m.Seen.Hardware.Talos = etcdMinors[i], etcdMinors[i], c.Intent.Talos
		if etcdMinors[i] == 7 {
			m.Seen.Hardware.Talos = version.MustParse("1.14.0")
		}
	}
	c.takeConfigs()
	return c
}

func TestThePlannerIsTheLastGuardOfEtcdsVersion(t *testing.T) {
	calls, _ := reverting(t, 6, 7, 7).next()
	require.Equal(t, map[string]fleet.Call{"c1": fleet.CallDrain}, calls, "one member keeps the data old")

	c := reverting(t, 7, 7, 7)
	c.Machine("c0").Member.EtcdMinor = 6 // it got there after the edit was accepted
	calls, waits := c.next()
	require.Empty(t, calls)
	require.Equal(t, fleet.WaitEtcdVersion, waits["c1"])

	c = reverting(t, 7)
	m := c.Machine("c0")
	m.Member.EtcdMinor, m.Seen.Etcd, m.Seen.Since = 6, nil, c.Now.Add(-time.Second)
	calls, waits = c.next()
	require.Empty(t, calls, "its new etcd may be starting")
	require.Equal(t, fleet.WaitEtcdVersion, waits["c0"])
	m.Seen.Since = c.Now.Add(-c.Timing.EtcdJoin)
	calls, _ = c.next()
	require.NotEmpty(t, calls, "its new etcd has had its time")
}

func TestANewIDForARecipeChangesNoRunningMachine(t *testing.T) {
	c := running(t, 1, 2)
	before := c.Installer
	c.Installer = func(r fleet.Recipe) fleet.Installer {
		return fleet.Installer{Schematic: "new", Image: "factory/metal-installer/new:" + r.Talos.Tag(), Former: []fleet.Installer{before(r)}}
	}
	calls, waits := c.next()
	require.Empty(t, calls)
	require.Empty(t, waits)

	// Media often have the installer's schematic, and that is no reason to install a former one.
	newcomer := c.Machine("w0001")
	newcomer.Member.Touched, newcomer.Member.Joined, newcomer.Seen.Hardware.Disks[0].System = false, false, false
	newcomer.Seen.Status.Stage = fleet.StageMaintenance
	for _, step := range plan.Make(c.Input).Steps {
		if step.Call != "" {
			calls[step.Machine] = step.Call
			require.Equal(t, "new", step.Installer.Schematic)
			require.Contains(t, string(step.Config), step.Installer.Image)
		}
	}
	require.Equal(t, map[string]fleet.Call{"w0001": fleet.CallInstall}, calls)
}

func TestAMachineThatLostItsArgumentsEarlierIsMendedOnlyWhenAsked(t *testing.T) {
	c := running(t, 1, 1)
	m := c.Machine("w0000")
	m.Seen.Hardware.Cmdline = "console=tty0"
	calls, waits := c.next()
	require.Empty(t, calls)
	require.Empty(t, waits)
	require.Contains(t, plan.Make(c.Input).Warnings[0], "without the kernel argument siderolink.api")

	// Its removal waits, and the remedy is to take it back.
	store := func() {
		for _, step := range plan.Make(c.Input).Steps {
			*c.Machine(step.Machine).Member = *step.Member
		}
		c.Now = c.Now.Add(time.Second)
		m.Seen.At = c.Now
	}
	c.Intent.Nodes[m.ID].Deleting = true
	store()
	_, waits = c.next()
	require.Equal(t, fleet.WaitNoWayHome, waits[m.ID])
	c.Intent.Nodes[m.ID].Deleting = false
	store()
	store()
	require.Equal(t, fleet.ActionUpgrade, m.Member.Operation.Action)
}
