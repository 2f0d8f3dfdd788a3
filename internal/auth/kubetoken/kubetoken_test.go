package kubetoken

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestUnfitTokensAreRefused(t *testing.T) {
	require.NoError(t, checkToken(Identity{User: "system:serviceaccount:ci:deploy"}, maxTokenLife))
	for _, tt := range []struct {
		as   Identity
		life time.Duration
		want string
	}{
		{Identity{}, time.Hour, "give --user"}, // the cluster would see Roost's own administrator
		{Identity{User: " "}, time.Hour, "no space"},
		{Identity{"ci", []string{"a\r\nb"}}, time.Hour, "control"},
		{Identity{"ci", []string{""}}, time.Hour, "1 to 253"},
		{Identity{"ci", strings.Fields(strings.Repeat("g ", maxGroups+1))}, time.Hour, "32 groups"},
		{Identity{User: "ci"}, 0, "--ttl"},
		{Identity{User: "ci"}, maxTokenLife + 1, "--ttl"},
	} {
		require.ErrorContains(t, checkToken(tt.as, tt.life), tt.want)
	}
}
