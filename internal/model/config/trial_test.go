package config

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSwapAPIURLChangesNothingElse(t *testing.T) {
	for _, minor := range []int{9, 13} {
		in := input(t, minor)
		in.Link.APIURL = "https://[2001:db8::1]:8443?grpc_tunnel=true&jointoken=a%2Bb"
		in.Install.KernelArgs = []string{"siderolink.api=" + in.Link.APIURL}
		before, from := render(t, in).Data, in.Link.APIURL
		in.Link.APIURL = "https://roost.test?jointoken=proof.1"
		require.Equal(t, string(render(t, in).Data), string(SwapAPIURL(before, from, in.Link.APIURL)))
	}
}

func TestATriedConfigHasTheProxyOfTheNextBoot(t *testing.T) {
	before := render(t, input(t, 13, doc("EnvironmentConfig")+"variables: {https_proxy: old, no_proxy: same, NO_PROXY: dropped, COLOUR: red}")).Data
	after := render(t, input(t, 13, "machine: {env: {HTTPS_PROXY: new, no_proxy: same, COLOUR: blue}}")).Data
	names, err := ChangedProxyVariables(before, after)
	require.NoError(t, err)
	require.Equal(t, []string{"HTTPS_PROXY", "NO_PROXY", "https_proxy"}, names)

	tried, err := WithVariables(after, names, NextBoot{Config: after, KernelArgs: []string{"talos.environment=https_proxy=booted"}})
	require.NoError(t, err)
	require.Equal(t, string(after)+"---\napiVersion: v1alpha1\nkind: EnvironmentConfig\nvariables:\n  HTTPS_PROXY: new\n  NO_PROXY: \"\"\n  https_proxy: booted\n", string(tried))
}

func TestReliesOnTimeServers(t *testing.T) {
	for patch, want := range map[string]bool{
		"{}":                                 true,
		"machine: {time: {disabled: true}}":  false,
		"machine: {time: {bootTimeout: 2m}}": false,
		"machine: {time: {bootTimeout: 0s}}": true,
		"machine: {time: {bootTimeout: 2m, servers: [ntp.test]}}":             true,
		doc("TimeSyncConfig") + "enabled: false":                              false,
		doc("TimeSyncConfig") + "bootTimeout: 2m":                             false,
		doc("TimeSyncConfig") + "bootTimeout: 2m\nntp: {servers: [ntp.test]}": true,
	} {
		got, err := ReliesOnTimeServers(render(t, input(t, 12, patch)).Data)
		require.NoError(t, err)
		require.Equal(t, want, got, patch)
	}
}
