package idp

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyGoogleMayNameItselfWithoutAScheme(t *testing.T) {
	for _, tt := range []struct {
		configured, claimed string
		want                bool
	}{
		{"https://login.test", "https://login.test", true},
		{"https://login.test", "https://login.test/", false},
		{"https://login.test", "login.test", false},
		{"https://login.test", "", false},
		{"https://login.test", "accounts.google.com", false},
		{"https://accounts.google.com", "accounts.google.com", true},
	} {
		require.Equal(t, tt.want, (&OIDC{config: OIDCConfig{Issuer: tt.configured}}).isIssuer(tt.claimed), tt)
	}
}
