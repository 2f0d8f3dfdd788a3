package idp

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/auth/people"
)

func FuzzClaimsBecomeLabels(f *testing.F) {
	f.Add(DefaultLabels, `{"groups": ["a", 1, null, true], "role": "CN=x,DC=y"}`)
	f.Add("a.b.c=x, d", `{"a.b": {"c": [ "v" ]}, "d": {}, "_claim_names": {"e": 1}}`)
	f.Fuzz(func(t *testing.T, setting, token string) {
		var said claims
		var a people.Assertion
		labels, err := ParseLabels(setting)
		if err != nil || json.Unmarshal([]byte(token), &said) != nil || labels.fill(&a, "claim", said.values) != nil {
			return
		}
		require.NotEmpty(t, a.LabelsFrom)
		for label := range a.Labels {
			query, err := resource.ParseSelector(label)
			require.NoError(t, err)
			require.True(t, a.Labels.Matches(query), label)
		}
	})
}
