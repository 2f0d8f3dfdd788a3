package access_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/auth/access"
)

func TestAPassIsRenewedHalfWayAndThenExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		passes := access.NewPasses[string]("p.", time.Hour)
		holder := func(secret string) string { value, _ := passes.Get(secret); return value }
		first, _ := passes.Issue("a", "a")
		other, _ := passes.Issue("b", "b")
		again, _ := passes.Issue("a", "a")
		require.Equal(t, first, again)
		require.Equal(t, []string{"a", "b", ""}, []string{holder(first), holder(other), holder("p.")})

		time.Sleep(31 * time.Minute)
		renewed, _ := passes.Issue("a", "a")
		require.Equal(t, "a", holder(first))
		time.Sleep(29 * time.Minute)
		require.Equal(t, []string{"", "a"}, []string{holder(first), holder(renewed)})
	})
}
