package intent

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/policy"
)

func TestEveryTypeHasOneWholeRow(t *testing.T) {
	var defined, registered []string
	for _, def := range resource.Definitions() {
		defined = append(defined, def.Type)
	}
	for _, kind := range registry() {
		registered = append(registered, kind.Type)
	}
	require.ElementsMatch(t, defined, registered, "each type in client/resource/kinds.go needs one row in kinds.go")

	for _, def := range resource.Definitions() {
		t.Run(def.Singular, func(t *testing.T) {
			kind := KindOf(def.Type)
			assert.NotEqual(t, kind.Public, kind.Read >= policy.Reader, "give it either Read or Public")
			if kind.Write != policy.None {
				assert.GreaterOrEqual(t, kind.Write, max(kind.Read, policy.Operator), "a writer is at least an Operator, and can read")
			}
			if def != resource.Links.Definition {
				assert.Equal(t, kind.Write != policy.None, Writable(def.Type), "Write and check go together")
			}
			needsWrites := []bool{
				kind.prepare != nil, kind.onWrite != nil, kind.checkRemoval != nil, kind.onDestroy != nil, kind.load != nil,
				kind.unmanaged, kind.followsMachine, def.Tie == resource.PartOfCluster,
			}
			if slices.Contains(needsWrites, true) {
				assert.True(t, Writable(def.Type), "it has rules for writes, and no check")
			}
			if kind.SecretID {
				assert.Equal(t, policy.Admin, kind.Read, "whoever reads it sees its IDs")
			}
			if _, isDocument := def.NewSpec().(document); isDocument {
				assert.NotNil(t, kind.Withhold, "people write secrets into documents")
			}
			for _, hide := range []func(proto.Message){kind.Withhold, kind.HideJoinToken} {
				if hide != nil {
					assert.NotPanics(t, func() { hide(def.NewSpec()) }, "what hides its secrets is for another type's spec")
				}
			}
		})
	}
}
