package workload

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAServiceSeesOnlyItsOwnCookies(t *testing.T) {
	header := http.Header{"Cookie": {passCookie + "=secret; mine=a b", `=__HOST-roost-x=secret;odd={"a":1}; ` + nonceCookie + "=secret"}}
	hideCookies(header)
	require.Equal(t, http.Header{"Cookie": {`mine=a b;odd={"a":1}`}}, header)
	header = http.Header{"Cookie": {passCookie + "=secret"}}
	hideCookies(header)
	require.Empty(t, header)
}

func TestAServiceSetsCookiesOnlyForItself(t *testing.T) {
	header := http.Header{
		"Set-Cookie":      {"a=1; DOMAIN = example.com; Path=/; Domain=com", passCookie + "=x; Path=/", "=" + passCookie + "=x", "domain=kept"},
		"Clear-Site-Data": {`"cookies"`},
	}
	confineCookies(header)
	require.Equal(t, http.Header{"Set-Cookie": {"a=1; Path=/", "domain=kept"}}, header)
}

func TestOtherSitesMayOnlyLink(t *testing.T) {
	for _, tt := range []struct {
		method, site, dest, origin string
		refused                    bool
	}{
		{"GET", "none", "document", "", false},
		{"GET", "same-site", "document", "", false},
		{"POST", "same-origin", "empty", "https://a.example", false},
		{"GET", "", "", "https://a.example", false},
		{"POST", "same-site", "document", "https://b.example", true},
		{"GET", "same-site", "iframe", "", true},
		{"GET", "cross-site", "image", "", true},
		{"GET", "", "", "https://b.example", true}, // a WebSocket
	} {
		r := httptest.NewRequest(tt.method, "https://a.example/", nil)
		r.Header = http.Header{"Sec-Fetch-Site": {tt.site}, "Sec-Fetch-Dest": {tt.dest}, "Origin": {tt.origin}}
		require.Equal(t, tt.refused, fromElsewhere(r), "%+v", tt)
	}
}
