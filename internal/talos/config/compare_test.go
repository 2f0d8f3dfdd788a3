package config

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestCompare(t *testing.T) {
	for patch, want := range map[string]Change{
		"{}":                                          {},
		"debug: true":                                 {Paths: []string{"debug"}},
		"machine: {nodeLabels: {a: b}}":               {Paths: []string{"machine.nodeLabels.a"}},
		"cluster: {proxy: {disabled: true}}":          {Paths: []string{"cluster.proxy.disabled"}},
		"machine: {network: {hostname: a}}":           {Paths: []string{"HostnameConfig", "machine.network.hostname"}},
		"machine: {sysctls: {vm.swappiness: 1}}":      {Paths: []string{"machine.sysctls.vm.swappiness"}},
		"machine: {features: {kubePrism: {port: 1}}}": {Paths: []string{"machine.features.kubePrism.port"}},
		doc("ZswapConfig") + "maxPoolPercent: 1":      {Paths: []string{"ZswapConfig"}},

		"machine: {features: {diskQuotaSupport: false}}": {NeedsReboot: true, RefusedLive: true, Paths: []string{"machine.features.diskQuotaSupport"}},
		"machine: {disks: [{device: /dev/sdb}]}":         {NeedsReboot: true, RefusedLive: true, Paths: []string{"machine.disks"}},
		"machine: {env: {https_proxy: a}}":               {NeedsReboot: true, RefusedLive: true, RisksLink: true, Paths: []string{"machine.env.https_proxy"}},

		"machine: {network: {nameservers: [a]}}":             {RisksLink: true, Paths: []string{"machine.network.nameservers"}},
		"machine: {sysctls: {net.ipv4.ip_forward: 0}}":       {RisksLink: true, Paths: []string{"machine.sysctls.net.ipv4.ip_forward"}},
		"machine: {kernel: {modules: [{name: a}]}}":          {RisksLink: true, Paths: []string{"machine.kernel.modules"}},
		"machine: {time: {disabled: true}}":                  {RisksLink: true, Paths: []string{"machine.time.disabled"}},
		doc("NetworkDefaultActionConfig") + "ingress: block": {RisksLink: true, Paths: []string{"NetworkDefaultActionConfig"}},
		doc("LinkConfig") + "name: eth0":                     {RisksLink: true, Paths: []string{"LinkConfig/eth0"}},
		doc("FutureConfig"):                                  {RisksLink: true, Paths: []string{"FutureConfig"}},
	} {
		for _, minor := range []int{12, 13} {
			in := input(t, minor, patch)
			plain, patched := render(t, input(t, minor)).Data, render(t, in).Data
			assert.Equal(t, want, Compare(plain, patched, in.Talos), patch)
			assert.Equal(t, want, Compare(patched, plain, in.Talos), patch)
			assert.Equal(t, want.RisksLink, in.Patches[0].RisksLink(), patch)
		}
	}

	in := input(t, 12)
	before := render(t, in).Data
	in.Link.APIURL = "https://elsewhere.test"
	assert.Equal(t, Change{RisksLink: true, Paths: []string{"SideroLinkConfig.apiUrl"}}, Compare(before, render(t, in).Data, in.Talos))
	assert.True(t, Compare(before, []byte("["), in.Talos).NeedsReboot)
	assert.True(t, input(t, 12, "machine: {network: {$patch: delete}}").Patches[0].RisksLink())
}
