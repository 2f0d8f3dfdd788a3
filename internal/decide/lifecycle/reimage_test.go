package lifecycle

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/model/fleet"
)

func TestAMemberThatWaitsItsTurnStaysOnceItsBMCFails(t *testing.T) {
	in := idle()
	in.Machine.Member = &fleet.Member{Cluster: "c", Touched: true}
	in.Host.Wipe = &fleet.Wipe{Purpose: fleet.WipeReimage, Machine: ownID, Evict: true, Expires: now.Add(time.Hour)}
	in.Power.Error = "it does not answer"
	step := Decide(in)
	require.True(t, step.Host.Wipe.Stalled)
	require.Contains(t, step.Wait.Message, "stays in cluster c")

	in.Host, in.Power.Error = step.Host, ""
	require.False(t, Decide(in).Host.Wipe.Stalled)
}
