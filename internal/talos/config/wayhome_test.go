package config

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestWithAPIURL(t *testing.T) {
	before, url := renderAwkward(t, 12), input(t, 12).Link.APIURL
	require.Contains(t, string(before), secretTag+" s3cret-word")
	after, err := WithAPIURL(before, url+"&a=1")
	require.NoError(t, err)
	assert.Equal(t, strings.Replace(string(before), url, url+"&a=1", 1), string(after))

	_, err = WithAPIURL([]byte("version: v1alpha1"), url)
	require.ErrorContains(t, err, "no SideroLinkConfig")
}

func TestTimeServers(t *testing.T) {
	type sources struct {
		servers  []string
		disabled bool
	}
	for patch, want := range map[string]sources{
		"{}":                                 {},
		"machine: {time: {servers: [a, b]}}": {servers: []string{"a", "b"}},
		"machine: {time: {disabled: true}}":  {disabled: true},
		doc("TimeSyncConfig") + "ntp: {servers: [a]}":                        {servers: []string{"a"}},
		doc("TimeSyncConfig") + "enabled: true\nptp: {devices: [/dev/ptp0]}": {servers: []string{"/dev/ptp0"}},
		doc("TimeSyncConfig") + "enabled: false":                             {disabled: true},
	} {
		servers, disabled := TimeServers(render(t, input(t, 12, patch)).Data)
		assert.Equal(t, want, sources{servers, disabled}, patch)
	}
}
