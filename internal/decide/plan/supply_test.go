package plan_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/model/fleet"
)

func TestThePlanAndTheForecastSayWhatHostsSupply(t *testing.T) {
	inUse := fleet.Wait{Code: fleet.WaitDiskInUse, Machine: "used", Message: "the install would write to /dev/sda"}
	short := func(c *cluster) { c.Intent.Sets[1].Class, c.Intent.Sets[1].Size = "metal", 2 }
	unlimited := func(c *cluster) { c.Intent.Sets[1].Class, c.Intent.Sets[1].Unlimited = "metal", true }
	named := func(c *cluster) {
		c.Intent.Nodes["named"] = &fleet.NodeIntent{Machine: "named", Set: "test-workers"}
		c.Machines = append(c.Machines, plan.Machine{ID: "named", Seen: &fleet.Observation{}})
	}
	for name, tt := range map[string]struct {
		arrange func(*cluster)
		hosts   plan.Supply
		waits   []string
		settled bool
	}{
		"no host is coming": {short, plan.Supply{"another": {Starting: []string{"h1"}}}, []string{"no-machines test-workers/"}, false},
		"one starts and one is in use": {
			short, plan.Supply{"test-workers": {Starting: []string{"h1"}, InUse: []fleet.Wait{inUse}}},
			[]string{"host-starting test-workers/", "disk-in-use test-workers/used"}, false,
		},
		"approval comes first": {
			short, plan.Supply{"test-workers": {Starting: []string{"h1"}, Unapproved: []string{"new"}}}, []string{"awaiting-approval test-workers/"}, false,
		},
		"a named machine":  {named, plan.Supply{"named": {Starting: []string{"h1"}}}, []string{"host-starting test-workers/named"}, false},
		"an unlimited set": {unlimited, plan.Supply{"test-workers": {InUse: []fleet.Wait{inUse}}}, []string{"disk-in-use test-workers/used"}, true},
		"two sets pass over one disk": {
			func(c *cluster) { short(c); c.Intent.Sets[0].Class, c.Intent.Sets[0].Size = "metal", 3 },
			plan.Supply{"test-control-planes": {InUse: []fleet.Wait{inUse}}, "test-workers": {InUse: []fleet.Wait{inUse}}},
			[]string{"disk-in-use test-control-planes/used"}, false,
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := running(t, 1, 0)
			tt.arrange(c)
			c.Hosts = tt.hosts
			p := plan.Make(c.Input)
			require.Equal(t, tt.settled, p.Status.Settled)
			for _, waits := range [][]fleet.Wait{p.Waits, plan.Foresee(c.Input).Waits} {
				var said []string
				for _, wait := range waits {
					said = append(said, fmt.Sprintf("%s %s/%s", wait.Code, wait.Set, wait.Machine))
				}
				require.Equal(t, tt.waits, said)
			}
		})
	}
}
