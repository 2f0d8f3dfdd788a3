package plan_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/model/fleet"
)

func TestAFaultHasAGracePeriodOnlyIfItFollowsAChange(t *testing.T) {
	c := running(t, 3, 1)
	judged := func(previous plan.Plan, edit func(*plan.Plan)) plan.Plan {
		p := plan.Make(c.Input)
		p.Again = time.Time{}
		edit(&p)
		p.JudgeWaits(c.Input, previous)
		return p
	}
	notReady := func(p *plan.Plan) {
		p.Waits, p.Status.Settled = []fleet.Wait{{Code: fleet.WaitNotReady, Machine: "w0000", Remedy: "see its logs"}}, false
	}
	upgrading := judged(plan.Plan{}, func(p *plan.Plan) { p.Status.Members[0].Action = fleet.ActionUpgrade })

	atRest := judged(upgrading, func(*plan.Plan) {})
	require.Equal(t, fleet.SeverityBlocked, judged(atRest, notReady).Waits[0].Severity())

	young := judged(upgrading, notReady)
	require.Equal(t, fleet.SeverityRoutine, young.Waits[0].Severity())
	require.Equal(t, c.Now.Add(fleet.GracePeriod), young.Again)

	c.Now = young.Again
	require.Equal(t, fleet.SeverityBlocked, judged(young, notReady).Waits[0].Severity())
}

func TestAFailedAdoptionIsExplainedByItsKindAndNotItsWords(t *testing.T) {
	c := running(t, 1, 1)
	stranger := &c.Machines[1]
	stranger.Member, stranger.Seen.Reachable, stranger.Seen.Foreign = nil, false, true
	explained := func(run plan.TaskRun) string {
		c.Tasks = map[plan.Task]plan.TaskRun{{Kind: plan.TaskAdopt, ID: stranger.ID, Revision: "boot"}: run}
		waits := plan.Make(c.Input).Waits
		require.Len(t, waits, 1)
		require.Equal(t, fleet.WaitUnavailable, waits[0].Code)
		return waits[0].Message
	}
	plain := explained(plan.TaskRun{})
	require.Equal(t, plain, explained(plan.TaskRun{Ended: c.Now, Error: "in any words", Foreign: true}))
	require.Contains(t, explained(plan.TaskRun{Ended: c.Now, Error: "another role"}), "cannot be adopted: another role")
}
