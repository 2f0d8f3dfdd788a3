package plan_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/model/fleet"
)

func TestABlockedDrainHasTheRemedyOfItsCause(t *testing.T) {
	for blocker, remedy := range map[fleet.Blocker]string{
		fleet.BlockerAPI:       "bring the Kubernetes API back",
		fleet.BlockerBudget:    "relax its PodDisruptionBudget",
		fleet.BlockerRefusal:   "change the policy",
		fleet.BlockerShutdown:  "let the pod finish",
		fleet.BlockerKubelet:   "logs kubelet",
		fleet.BlockerFinalizer: "take the finalizer off",
	} {
		c := running(t, 1, 1)
		c.Intent.Nodes["w0000"].Deleting = true
		c.Machine("w0000").Member.Operation = &fleet.Operation{
			Action: fleet.ActionRemove, Health: fleet.HealthReady,
			Last: fleet.Attempt{Boot: "boot", Call: fleet.CallDrain, At: c.Now, Error: "pod a/b stays", Blocker: blocker},
		}
		waits := plan.Make(c.Input).Waits
		at := slices.IndexFunc(waits, func(w fleet.Wait) bool { return w.Code == fleet.WaitDrain })
		require.NotEqual(t, -1, at, waits)
		require.Contains(t, waits[at].Remedy, remedy)
	}
}
