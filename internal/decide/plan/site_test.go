package plan_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/model/fleet"
)

// silentFor takes machines offline, as of some time ago.
func (c *cluster) silentFor(length time.Duration, ids ...string) {
	for _, id := range ids {
		c.offline(id)
		c.Machine(id).Seen.Since = c.Now.Add(-length)
	}
}

func TestALostUplinkDrawsNoDestructiveAdvice(t *testing.T) {
	for name, tt := range map[string]struct {
		controlPlanes int
		arrange       func(*cluster)
		code          fleet.WaitCode
	}{
		"nobody answers":           {3, func(c *cluster) { c.silentFor(time.Hour, "c0", "c1", "c2", "w0000") }, fleet.WaitSiteDark},
		"only a worker answers":    {3, func(c *cluster) { c.silentFor(time.Hour, "c0", "c1", "c2") }, fleet.WaitSiteDark},
		"the site has one machine": {1, func(c *cluster) { c.Machines = c.Machines[:1]; c.silentFor(time.Hour, "c0") }, fleet.WaitSiteDark},
		"the others only look reachable still": {3, func(c *cluster) {
			c.silentFor(20*time.Second, "c0", "w0000")
			c.Machine("c1").Seen.At, c.Machine("c2").Seen.At = c.Now.Add(-30*time.Second), c.Now.Add(-30*time.Second)
		}, fleet.WaitOffline},
		"the first machine is back": {3, func(c *cluster) {
			c.silentFor(time.Hour, "c0", "c1", "w0000")
			c.Machine("c2").Seen.Since = c.Now.Add(-30 * time.Second)
		}, fleet.WaitOffline},
		"Roost has just started, and etcd too": {3, func(c *cluster) {
			c.Started = c.Now.Add(-time.Minute)
			c.silentFor(time.Minute, "c0", "c1", "w0000")
			c.Machine("c2").Seen.Since, c.Machine("c2").Seen.Etcd = c.Now.Add(-30*time.Second), nil
		}, fleet.WaitOffline},
	} {
		t.Run(name, func(t *testing.T) {
			for _, pending := range []string{"{}", rebootPatch} {
				c := running(t, tt.controlPlanes, 1)
				c.patch(pending)
				tt.arrange(c)
				_, waits := c.next()
				require.Equal(t, tt.code, waits["c0"])
				require.NotRegexp(t, "recover|--force|delete", fmt.Sprint(plan.Make(c.Input).Waits))
			}
		})
	}
}

func TestAMachineThatIsSilentAloneMayBeForcedOut(t *testing.T) {
	c := running(t, 3, 1)
	c.silentFor(time.Minute, "w0000")
	c.Machine("c0").Seen.At = c.Now.Add(-2 * time.Minute)
	require.Contains(t, plan.Make(c.Input).Observe, "c0", "a new reading is to show that the uplink works")
	c.Machine("c0").Seen.At = c.Now
	require.Contains(t, plan.Make(c.Input).Waits[0].Remedy, "roost cluster machine delete w0000 --force")
}

func TestAnOldReadingIsNoVote(t *testing.T) {
	for name, arrange := range map[string]func(*cluster){
		"for a reboot":  func(c *cluster) { c.patch(rebootPatch) },
		"for a removal": func(c *cluster) { c.Intent.Nodes["c1"].Deleting = true },
	} {
		t.Run(name, func(t *testing.T) {
			c := running(t, 3, 0)
			arrange(c)
			calls, _ := c.next()
			require.Contains(t, calls, "c1")
			c.Machine("c2").Seen.At = c.Now.Add(-20 * time.Second)
			calls, _ = c.next()
			require.Empty(t, calls)
			require.Error(t, plan.CheckStop(c.Input, "c1"), "nor for a shutdown")
		})
	}
}
