package execute

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/decide/plan"
)

func TestEveryCallOfThePlannerHasItsSender(t *testing.T) {
	require.ElementsMatch(t, plan.Calls(), slices.Collect(maps.Keys(senders)))
}
