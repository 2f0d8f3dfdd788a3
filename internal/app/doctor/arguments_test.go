package doctor

import (
	"encoding/base64"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"
)

const api = "siderolink.api=https://roost.test?jointoken=SECRET"

func inline(t *testing.T, config string) string {
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1))
	require.NoError(t, err)
	return " talos.config.inline=" + base64.StdEncoding.EncodeToString(encoder.EncodeAll([]byte(config), nil))
}

func TestNameAndTimeServers(t *testing.T) {
	const static = " ip=10.0.0.5::10.0.0.1:24:node:eth0:off:10.0.0.2:10.0.0.3:10.0.0.4"
	config := inline(t, "kind: ResolverConfig\nnameservers: [{address: 10.1.1.1}]\n---\nkind: TimeSyncConfig\nntp: {servers: [time.test]}")
	for args, want := range map[string][2]string{
		" ip=dhcp ip=eth0:dhcp": {"", ""},
		static:                  {"10.0.0.2 10.0.0.3", "10.0.0.4"},
		" ip=:::::::::10.0.0.4": {"", "10.0.0.4"},
		" ip=[fd00::5]::[fd00::1]:64:::::[fd00::2]:[::4]": {"fd00::2", "::4"},
		static + config: {"10.1.1.1", "time.test"},
	} {
		m, err := readArguments(strings.Fields(api + args))
		require.NoError(t, err)
		require.Equal(t, want, [2]string{strings.Join(m.dnsServers, " "), strings.Join(m.ntpServers, " ")}, args)
	}
}

func TestTheProxyComesFromTheArgumentsAlone(t *testing.T) {
	t.Setenv("HTTPS_PROXY", "http://laptop.test:3128")
	t.Setenv("NO_PROXY", "*")
	for args, proxied := range map[string]bool{
		"": false,
		" talos.environment=https_proxy=site.test:3128":                                  true,
		" talos.environment=HTTPS_PROXY=socks5://site.test:1080":                         true,
		" talos.environment=http_proxy=site.test:3128":                                   false,
		" talos.environment=https_proxy=site.test:3128 talos.environment=no_proxy=.test": false,
	} {
		m, err := readArguments(strings.Fields(api + args))
		require.NoError(t, err)
		require.Equal(t, proxied, m.proxyFor(m.endpoint()) != nil, args)
	}
}

func TestUnusableArgumentsAreNotRepeated(t *testing.T) {
	for args, want := range map[string]string{
		"jointoken=SECRET": "no siderolink.api",
		"siderolink.api=https://roost.test:port?jointoken=SECRET": "not a URL",
		"siderolink.api=https://roost.test&jointoken=SECRET":      "not a URL",
		api + " talos.config.inline=SECRET!":                      "not base64",
		api + " talos.config.early=SECRET==":                      "not compressed",
		api + strings.Repeat(" SECRET", 300):                      "bytes too long",
		api + inline(t, "{SECRET"):                                "not YAML",
	} {
		_, err := readArguments(strings.Fields(args))
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "SECRET")
	}
}
