package template

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestWhatCanOnlyFailIsRefusedOffline(t *testing.T) {
	const (
		named   = "patches: [{name: host, inline: {machine: {network: {hostname: shared}}}}]\n"
		workers = cluster + controlPlane + "---\nkind: Workers\n" // the next line is the 11th
		both    = workers + "machines: [" + machineA + ", " + machineB + "]\n"
	)
	machine := func(id, more string) string { return "---\nkind: Machine\nname: " + id + "\n" + more }
	large := "patches: [{name: big, inline: {cluster: {inlineManifests: [{name: big, contents: " + strings.Repeat("x", 4<<20) + "}]}}}]\n"
	for name, tt := range map[string]struct{ text, want string }{
		"a class of several":    {cluster + controlPlane + named, "t.yaml:9: patch \"host\": the machines of set c-control-planes would have the same host name"},
		"an unlimited class":    {workers + "machineClass: {name: any, size: unlimited}\n" + named, "t.yaml:12: patch \"host\": the machines of set c-workers"},
		"a class of one":        {workers + "machineClass: {name: any, size: 1}\n" + named, ""},
		"listed machines":       {both + named, "t.yaml:12: patch \"host\": machine " + machineA + " and machine " + machineB},
		"two machines' patches": {both + machine(machineA, named) + machine(machineB, named), "t.yaml:19: patch \"host\": machine " + machineA + " and machine " + machineB},
		"overridden on one":     {both + named + machine(machineA, strings.Replace(named, "shared", "own", 1)), ""},
		"too large":             {cluster + controlPlane + large, "t.yaml:9: the config has about 4.0 MiB"},
		"subnets that never match": {
			cluster + controlPlane + "patches: [{name: ip, inline: {machine: {kubelet: {nodeIP: {validSubnets: ['!10.0.0.0/8']}}}}}]\n",
			"t.yaml:9: nodeIP.validSubnets can match no address",
		},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := Parse("t.yaml", []byte(tt.text), Options{})
			if tt.want == "" {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, tt.want)
			}
		})
	}
}
