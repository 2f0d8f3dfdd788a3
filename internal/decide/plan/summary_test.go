package plan_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/version"
)

func (c *cluster) summary() fleet.Summary {
	p := plan.Make(c.Input)
	p.JudgeWaits(c.Input, plan.Plan{})
	return plan.Summarize(c.Input, p)
}

// failUpgrade leaves a cluster whose first worker came back on the old Talos.
func (c *cluster) failUpgrade() {
	c.Intent.Talos.Patch++
	c.Machine("w0000").Member.Failure = &fleet.Failure{
		Action: fleet.ActionUpgrade, Code: fleet.WaitUpgradeFailed, Target: fleet.Target{Talos: c.Intent.Talos, Schematic: "ours"},
	}
}

func TestSummary(t *testing.T) {
	const label = "machine: {nodeLabels: {a: b}}"
	for name, tt := range map[string]struct {
		arrange func(*cluster)
		state   fleet.State
		change  fleet.Change
		ready   bool
		done    int
	}{
		"as declared":   {func(*cluster) {}, fleet.StateReady, "", true, 5},
		"a patch":       {func(c *cluster) { c.patch(label) }, fleet.StateChanging, fleet.ChangeConfig, false, 0},
		"another Talos": {func(c *cluster) { c.Intent.Talos.Patch++ }, fleet.StateChanging, fleet.ChangeTalos, false, 0},
		"a locked cluster with a patch": {
			func(c *cluster) { c.patch(label); c.Intent.Locked = true }, fleet.StateHeld, fleet.ChangeConfig, false, 0,
		},
		"a locked machine with a patch": {
			func(c *cluster) {
				node := c.Intent.Nodes["w0000"]
				node.Locked, node.Patches = true, []fleet.Patch{{PatchRef: fleet.PatchRef{ID: "patch"}, Data: label}}
			}, fleet.StateHeld, "", true, 4,
		},
		"a worker that leaves": {func(c *cluster) { c.Intent.Nodes["w0000"].Deleting = true }, fleet.StateChanging, fleet.ChangeShrink, false, 4},
		"a set that lacks machines": {
			func(c *cluster) { c.Intent.Sets[1].Class, c.Intent.Sets[1].Size = "any", 3 }, fleet.StateDegraded, fleet.ChangeGrow, false, 5,
		},
		"an offline worker": {func(c *cluster) { c.offline("w0000") }, fleet.StateDegraded, "", false, 4},
		"a worker that restarts unasked": {
			func(c *cluster) { c.Machine("w0000").Seen.Status = fleet.Status{Stage: fleet.StageBooting} }, fleet.StateDegraded, "", false, 4,
		},
		"no Kubernetes API": {func(c *cluster) { c.Kubernetes.Ready = false }, fleet.StateDegraded, "", false, 5},
		"a lost uplink": {
			func(c *cluster) {
				for _, m := range c.Machines {
					c.offline(m.ID)
				}
			}, fleet.StateDark, "", false, 0,
		},
		"a failed upgrade": {(*cluster).failUpgrade, fleet.StateFailed, fleet.ChangeTalos, false, 0},
		"its correction, before the factory has the installer": {
			func(c *cluster) {
				c.failUpgrade()
				c.Intent.Talos.Patch++
				c.Installer = func(fleet.Recipe) fleet.Installer { return fleet.Installer{} }
			}, fleet.StateChanging, fleet.ChangeTalos, false, 0,
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := running(t, 3, 2)
			tt.arrange(c)
			s := c.summary()
			require.Equal(t, tt.state, s.State)
			require.Equal(t, tt.change, s.Change)
			require.Equal(t, tt.ready, s.Ready)
			require.Equal(t, tt.done, s.Done)
			require.Equal(t, tt.state == fleet.StateFailed, s.Failure != nil)
		})
	}
}

func TestANewClusterRunsNothingYet(t *testing.T) {
	s := unbuilt(t, 1, 1).summary()
	require.Equal(t, fleet.StateChanging, s.State)
	require.Equal(t, fleet.ChangeCreate, s.Change)
	require.Equal(t, 2, s.Total)
	require.Zero(t, s.Talos.Running)
	require.Zero(t, s.Kubernetes.Running)
}

func TestTheRunningTalosIsTheOneThatIsBeingLeft(t *testing.T) {
	for _, declared := range []string{"1.12.1", "1.12.9"} {
		for _, moved := range []string{"c0", "w0000"} {
			c := running(t, 1, 1)
			c.Intent.Talos = version.MustParse(declared)
			c.Machine(moved).Seen.Hardware.Talos = c.Intent.Talos
			require.Equal(t, fleet.Versions{Running: talos, Declared: c.Intent.Talos}, c.summary().Talos)
		}
	}
}
