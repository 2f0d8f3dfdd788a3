package plan_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/model/fleet"
)

func TestAClusterIsNotSettledWhileEtcdHasAMemberThatIsNobodys(t *testing.T) {
	for name, tt := range map[string]struct {
		controlPlanes int
		needsAPerson  bool
	}{
		"just after a control plane came up": {3, false},
		"with no quorum to remove it":        {1, true},
	} {
		t.Run(name, func(t *testing.T) {
			c := running(t, tt.controlPlanes, 0)
			require.True(t, plan.Make(c.Input).Status.Settled)
			for _, m := range c.Machines {
				m.Seen.Etcd.Members = append(m.Seen.Etcd.Members, fleet.EtcdMember{ID: 0x99, Hostname: "forced-out"})
			}
			c.Machine("c0").Seen.Since = c.Now

			p := plan.Make(c.Input)
			require.False(t, p.Status.Settled)
			require.Len(t, p.Waits, 1)
			require.Contains(t, p.Waits[0].Message, "member 99 (forced-out)")
			require.Equal(t, tt.needsAPerson, p.Waits[0].Remedy != "")
		})
	}
}
