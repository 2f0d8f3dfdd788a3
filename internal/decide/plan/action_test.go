package plan

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/roostmetal/roost/internal/model/fleet"
)

func TestEveryActionIsWhole(t *testing.T) {
	for i, row := range actions {
		assert.NotEmpty(t, row.name)
		assert.Same(t, &actions[i], actionOf(row.name), "%s has two rows", row.name)
		assert.NotZero(t, row.budget, "the budget of %s", row.name)
		assert.NotZero(t, row.occasion, "the occasion of %s", row.name)
		scheduled := row.occasion != inProcedure
		assert.Equal(t, scheduled, row.due != nil, "when %s is due", row.name)
		assert.Equal(t, scheduled, row.start != nil, "how %s starts", row.name)
		assert.NotNil(t, row.review, "the review of %s", row.name)
		assert.NotEmpty(t, row.phases, "the phases of %s", row.name)
		for _, phases := range [][]phase{row.phases, row.afterwards} {
			taken := []fleet.Phase{"", fleet.PhaseEnd}
			for _, phase := range phases {
				assert.NotContains(t, taken, phase.name, "a phase of %s needs a name of its own", row.name)
				assert.NotNil(t, phase.run, "phase %s of %s", phase.name, row.name)
				taken = append(taken, phase.name)
			}
		}
	}
}

func TestEveryCallIsWhole(t *testing.T) {
	taken := []fleet.Call{""}
	for _, row := range calls {
		assert.NotContains(t, taken, row.name)
		assert.NotEmpty(t, row.doing, "the words of %s", row.name)
		assert.Positive(t, row.timeout, "the timeout of %s", row.name)
		assert.NotNil(t, row.foresee, "the effect of %s", row.name)
		taken = append(taken, row.name)
	}
}

func TestANameWithoutARowFailsLoudly(t *testing.T) {
	assert.PanicsWithValue(t, `the action "juggle" has no row in the action table`, func() { actionOf("juggle") })
	assert.PanicsWithValue(t, `the call "juggle" has no row in the table of calls`, func() { callOf("juggle") })
}
