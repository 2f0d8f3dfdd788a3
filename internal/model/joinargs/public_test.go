package joinargs

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/model/fleet"
)

func TestAPublicOriginHoldsNoJoinToken(t *testing.T) {
	home := Home{URL: "https://roost.test", TrustRoot: "root"}
	config := home.Config("SECRET", true)
	origin := home.Origin([]string{argInline + "=" + pack(config), argEarly + "=" + pack(config)}, "", "SECRET", true)
	origin.HomeToken, origin.Schematic.YAML = "home.A", "embeddedMachineConfiguration: |\n"+config

	public := Public(origin)
	require.Equal(t, "https://roost.test?grpc_tunnel=true&jointoken=home.A", APIURL(public.KernelArgs))
	for _, text := range []string{string(unpack(find(public.KernelArgs, argInline))), string(unpack(find(public.KernelArgs, argEarly))), public.Schematic.YAML} {
		require.Equal(t, []string{"home.A"}, TokensIn(text))
	}
	require.Empty(t, Missing(strings.Join(public.KernelArgs, " "), origin))
	require.Empty(t, Missing(strings.Join(origin.KernelArgs, " "), origin))
}

func TestOnlyAPasswordThatLeadsHomeStaysInTheImage(t *testing.T) {
	const proxy = "=http://user:planted@proxy.test:3128"
	for name, tt := range map[string]struct {
		url, variable, noProxy, schematic string
		stays                             bool
	}{
		"the link's proxy":                  {"https://roost.test", "https_proxy", "", "", true},
		"in upper case":                     {"https://10.0.0.1", "HTTPS_PROXY", "10.1.0.0/16", "", true},
		"a name bypasses, not its address":  {"https://roost.test", "https_proxy", "roost.test", "", true},
		"a proxy that fetches the config":   {"https://roost.test", "http_proxy", "", "talos.config=http://a.test", true},
		"a proxy that the link never uses":  {"https://roost.test", "http_proxy", "", "", false},
		"an address that bypasses it":       {"https://10.0.0.1:8443", "https_proxy", "10.0.0.0/16", "", false},
		"a proxy that everything goes past": {"https://roost.test", "https_proxy", "*", "", false},
	} {
		booted := []string{argEnvironment + "=" + tt.variable + proxy, argEnvironment + "=no_proxy=" + tt.noProxy}
		origin := Home{URL: tt.url}.Origin(booted, "", "token", false)
		origin.HomeToken, origin.Schematic = "home.A", fleet.Schematic{YAML: tt.schematic}
		public := Public(origin)
		cmdline := strings.Join(public.KernelArgs, " ")
		require.Equal(t, tt.stays, strings.Contains(cmdline, "planted"), name)
		require.Equal(t, !tt.stays, strings.Contains(public.Documents, "planted"), name)
		require.Empty(t, Missing(cmdline, origin), name)
	}
}
