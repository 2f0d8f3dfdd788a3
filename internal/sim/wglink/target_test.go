package wglink

import (
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestParseAPI(t *testing.T) {
	for text, want := range map[string]API{
		"https://roost.test/ignored?jointoken=a%2Bb+c": {Host: "roost.test:443", JoinToken: "a+b c"},
		"http://roost.test:80?grpc_tunnel=y":           {Host: "roost.test:80", Tunnel: true},
		"grpc://[::1]:8081?grpc_tunnel=1":              {Host: "[::1]:8081", Plaintext: true},
		"roost.test:8081?jointoken=a://b":              {Host: "roost.test:8081", Plaintext: true, JoinToken: "a://b"},
	} {
		got, err := ParseAPI(text)
		require.NoError(t, err)
		_, want.Query, _ = strings.Cut(text, "?")
		require.Equal(t, want, got, text)
	}
}

func FuzzParseAPI(f *testing.F) {
	f.Add("https://[::1]:443?jointoken=a&grpc_tunnel=true")
	f.Fuzz(func(t *testing.T, text string) {
		if api, err := ParseAPI(text); err == nil {
			_, _, err := net.SplitHostPort(api.Host)
			require.NoError(t, err)
		}
	})
}
