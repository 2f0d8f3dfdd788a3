package joinargs

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/server/frontdoor"
)

const token = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"

var home = Home{URL: "https://roost.example.com:8443", TrustRoot: string(frontdoor.NewAuthority(time.Now()).CertificatePEM())}

func TestKernelArgsLeaveHalfOfTheCommandLineFree(t *testing.T) {
	args := home.KernelArgs(token, true)
	require.Less(t, len(strings.Join(args, " ")), 1024)
	require.Zero(t, Excess(args))
	require.Positive(t, Excess(append(args, strings.Repeat("x", 1024))))
	others, hasRoot := home.readDocuments(unpack(find(args, argInline)))
	require.True(t, hasRoot)
	require.Empty(t, others)
	require.Equal(t, "https://r?jointoken=a%2Bb", APIURL(Home{URL: "https://r"}.KernelArgs("a+b", false)))
}

func TestOriginKeepsTheWayHome(t *testing.T) {
	network := []string{"talos.environment=https_proxy=http://u:p@proxy:3128", "talos.environment=no_proxy=fdae::/16", "ip=dhcp", "bond=bond0:eth0", "vlan=eth0.5:eth0"}
	alias := Home{URL: "https://alias.example.com", TrustRoot: home.TrustRoot}.KernelArgs(token, true)
	origin := home.Origin(slices.Concat([]string{"console=tty0", "talos.halt_if_installed=1"}, alias, network), "", token, true)
	require.ElementsMatch(t, slices.Concat(alias, network), origin.KernelArgs)
	require.False(t, CarriedOver(origin))
	require.Empty(t, Missing(strings.Join(origin.KernelArgs, " "), origin))
	require.Equal(t, []string{argInline, "talos.environment=https_proxy", "talos.environment=no_proxy", "ip", "bond", "vlan"},
		Missing(strings.Join(alias[:3], " "), origin))
	whole := strings.Join(origin.KernelArgs, " ")
	require.Equal(t, []string{"vlan"}, Missing(whole[:len(whole)-2], origin), "a line that was cut off")

	require.Equal(t, home.KernelArgs(token, false), home.Origin(nil, "", token, false).KernelArgs, "a machine that joined by user data")
	require.True(t, CarriedOver(Home{URL: home.URL}.Origin(nil, "", token, false)))
}

func TestAURLThatLeadsElsewhereIsNoWayHome(t *testing.T) {
	booted := Home{URL: "https://other.example.com", TrustRoot: home.TrustRoot}.KernelArgs("another", false)
	origin := home.Origin(booted, "", token, false)
	require.Equal(t, home.KernelArgs(token, false), origin.KernelArgs)
	require.Equal(t, []string{argAPI}, Missing(strings.Join(booted, " "), origin))
}

func TestTheTrustRootJoinsTheMachinesOwnInlineConfig(t *testing.T) {
	const early, inline = "apiVersion: v1alpha1\nkind: LinkConfig\nname: eth0\n", "apiVersion: v1alpha1\nkind: ResolverConfig\n"
	origin := home.Origin([]string{argEarly + "=" + pack(early), argInline + "=" + pack(inline)}, "", token, false)
	others, hasRoot := home.readDocuments(unpack(find(origin.KernelArgs, argInline)))
	require.True(t, hasRoot)
	require.Equal(t, []string{inline}, others, "what stays in the early config is not repeated")
	require.Equal(t, pack(early), find(origin.KernelArgs, argEarly))
	require.Equal(t, early+"---\n"+inline, origin.Documents)
}

func FuzzInlineConfig(f *testing.F) {
	for _, seed := range []string{"", home.Config(token, true), "kind: [", "a: &a [*a]", "kind: X\nb: &b {c: d}\n<<: *b", strings.Repeat("#", 2*maxInlineBytes)} {
		f.Add(seed, true)
		f.Add(pack(seed), false)
	}
	f.Fuzz(func(t *testing.T, value string, plain bool) {
		if plain {
			value = pack(value)
		}
		require.LessOrEqual(t, len(unpack(value)), maxInlineBytes)
		origin := home.Origin([]string{argInline + "=" + value}, "", token, false)
		_, hasRoot := home.readDocuments(unpack(find(origin.KernelArgs, argInline)))
		require.True(t, hasRoot || Excess(origin.KernelArgs) > 0 || len(origin.Documents) > maxInlineBytes/2, "the trust root is never lost")
	})
}

func TestOriginKeepsAnEmbeddedConfigThatWasInForce(t *testing.T) {
	const embedded = "apiVersion: v1alpha1\nkind: LinkConfig\nname: eth0\n"
	require.Equal(t, embedded, Home{URL: home.URL}.Origin(nil, embedded, token, false).Documents)
	require.Empty(t, home.Origin(home.KernelArgs(token, false), embedded, token, false).Documents, "the inline config had replaced it")

	// The root that Roost adds would replace it after a reset, so it is repeated there.
	others, hasRoot := home.readDocuments(unpack(find(home.Origin(nil, embedded, token, false).KernelArgs, argInline)))
	require.True(t, hasRoot)
	require.Equal(t, []string{embedded}, others)
}
