package plan_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/model/fleet"
)

func (c *cluster) requestReboot(ids ...string) {
	for _, id := range ids {
		c.Machine(id).Member.Reboot = fleet.Reboot{State: fleet.RebootOwed, Requested: c.Now, Boot: "boot", Expires: c.Now.Add(time.Hour)}
	}
}

// toldToReboot is a member whose reboot was journalled a minute ago, with no reply.
func (c *cluster) toldToReboot(id string) {
	c.requestReboot(id)
	at := c.Now.Add(-time.Minute)
	c.Machine(id).Member.Operation = &fleet.Operation{
		Action: fleet.ActionReboot, Started: at, Aim: fleet.Aim{Reboots: true}, Health: fleet.HealthReady,
		Passed: []fleet.Phase{fleet.PhaseDrain}, Committed: true, Last: fleet.Attempt{Call: fleet.CallReboot, Boot: "boot", Count: 1, At: at},
	}
}

func (c *cluster) bootAgain(id string) {
	c.Machine(id).Identity.Peer.Boot, c.Machine(id).Seen.Boot = "next", "next"
}

func TestRebootCalls(t *testing.T) {
	type calls = map[string]fleet.Call
	type waits = map[string]fleet.WaitCode
	for name, tt := range map[string]struct {
		arrange func(*cluster)
		calls   calls
		waits   waits
	}{
		"one of each set is drained, and the leader is last": {
			func(c *cluster) { c.requestReboot("c0", "c1", "w0000", "w0001") },
			calls{"c1": fleet.CallDrain, "w0000": fleet.CallDrain}, waits{"c0": fleet.WaitTurn, "w0001": fleet.WaitTurn},
		},
		"a change in the same set goes first": {
			func(c *cluster) {
				c.requestReboot("w0000")
				c.Intent.Nodes["w0001"].Patches = []fleet.Patch{{PatchRef: fleet.PatchRef{ID: "p", Revision: "1"}, Data: networkPatch}}
			},
			calls{"w0001": fleet.CallTry}, waits{"w0000": fleet.WaitTurn},
		},
		"a change waits for a reboot": {
			func(c *cluster) {
				c.toldToReboot("c1")
				c.offline("c1")
				c.patch("machine: {nodeLabels: {a: b}}")
				c.Intent.Nodes["w0000"].Patches, c.Intent.Nodes["w0001"].Patches = nil, nil
			},
			calls{}, waits{"c2": fleet.WaitTurn},
		},
		"quorum holds it":       {func(c *cluster) { c.requestReboot("c1"); c.offline("c2") }, calls{}, waits{"c1": fleet.WaitQuorum}},
		"a cluster's lock does": {func(c *cluster) { c.requestReboot("c1"); c.Intent.Locked = true }, calls{}, waits{"c1": fleet.WaitLocked}},
		"a machine's lock does": {
			func(c *cluster) { c.requestReboot("w0000"); c.Intent.Nodes["w0000"].Locked = true }, calls{}, waits{"w0000": fleet.WaitLocked},
		},
		"a health check does": {
			func(c *cluster) {
				c.requestReboot("w0000")
				c.Intent.HealthChecks = []fleet.HealthCheck{{ID: "storage", Interval: time.Minute}}
			},
			calls{}, waits{"w0000": fleet.WaitHealthCheck},
		},
		"a lost call is repeated on the same boot": {func(c *cluster) { c.toldToReboot("w0000") }, calls{"w0000": fleet.CallReboot}, nil},
		"and never on the next":                    {func(c *cluster) { c.toldToReboot("w0000"); c.bootAgain("w0000") }, calls{}, nil},
		"nor after the request expired": {
			func(c *cluster) { c.toldToReboot("w0000"); c.Machine("w0000").Member.Reboot.Expires = c.Now }, calls{}, nil,
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := running(t, 3, 2)
			tt.arrange(c)
			calls, waits := c.next()
			require.Equal(t, tt.calls, calls)
			for id, code := range tt.waits {
				require.Equal(t, code, waits[id], id)
			}
		})
	}
}

func TestARebootRequestEndsWithoutACall(t *testing.T) {
	for want, arrange := range map[fleet.RebootState]func(*cluster){
		fleet.RebootDone:    func(c *cluster) { c.bootAgain("w0000") },
		fleet.RebootExpired: func(c *cluster) { c.Now = c.Now.Add(time.Hour) },
	} {
		c := running(t, 1, 1)
		c.requestReboot("w0000")
		arrange(c)
		steps := plan.Make(c.Input).Steps
		require.Len(t, steps, 1)
		require.Empty(t, steps[0].Call)
		require.Equal(t, want, steps[0].Member.Reboot.State)
	}
}

func TestARebootRestsOnFreshReadings(t *testing.T) {
	c := running(t, 3, 0)
	c.toldToReboot("c1")
	require.Equal(t, []string{"c0", "c1", "c2"}, plan.Make(c.Input).Steps[0].Verify)
}

func TestForecastShowsAnOwedReboot(t *testing.T) {
	c := running(t, 3, 1)
	c.requestReboot("w0000")
	forecast := plan.Foresee(c.Input)
	require.Len(t, forecast.Steps, 1)
	require.Equal(t, fleet.ActionReboot, forecast.Steps[0].Action)
	require.Empty(t, forecast.Waits)
}
