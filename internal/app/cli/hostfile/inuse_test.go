package hostfile

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
)

func TestWhatAnotherToolHasInUseIsPaused(t *testing.T) {
	metal3 := func(metadata, spec, rest string) string {
		return "kind: BareMetalHost\nmetadata: {name: h, " + metadata + "}\nspec: {bootMACAddress: '02:00:00:00:00:01', " + spec + "}\n" + rest
	}
	const boots = "interfaces: [{dhcp: {mac: '02:00:00:00:00:0a'}, netboot: {allowPXE: true}}]"
	tinkerbell := func(metadata, spec, rest string) string {
		return "kind: Hardware\nmetadata: {name: h, " + metadata + "}\nspec: {" + spec + "}\n" + rest
	}
	workflow := func(spec string) string { return "---\nkind: Workflow\nmetadata: {name: w}\nspec: {" + spec + "}" }

	inUse := []string{
		metal3("", "online: false, image: {url: 'http://images.test/db.qcow2'}", ""),
		metal3("", "customDeploy: {method: install_coreos}", ""),
		metal3("", "consumerRef: {name: m}", ""),
		metal3("", "externallyProvisioned: 'true'", ""),
		metal3("", "disablePowerOff: true", ""),
		metal3("", "", "status: {provisioning: {state: provisioning}}"),
		metal3("", "", "status: {provisioning: {state: deprovisioning}}"),
		metal3("", "", "status: {provisioning: {state: unmanaged}}"),
		metal3("", "", "status: {provisioning: {state: available, image: {url: 'http://images.test/a'}}}"),
		metal3("", "", "status: {operationalStatus: error, provisioning: {state: available}}"),
		metal3(`annotations: {baremetalhost.metal3.io/status: '{"provisioning": {"state": "provisioned"}}'}`, "", ""),
		metal3(`annotations: {baremetalhost.metal3.io/status: '{cut'}`, "", ""),
		metal3("annotations: {baremetalhost.metal3.io/paused: ''}", "", ""),
		metal3("annotations: {capi.metal3.io/unhealthy: ''}", "", ""),
		metal3("annotations: {reboot.metal3.io/fence: ''}", "", ""),
		metal3("ownerReferences: [{kind: Metal3Machine}]", "", ""),
		metal3("deletionTimestamp: '2026-01-01T00:00:00Z'", "", ""),

		tinkerbell("labels: {v1alpha1.tinkerbell.org/ownerName: cp}", boots, ""),
		tinkerbell("annotations: {v1alpha1.tinkerbell.org/provisioned: 'true'}", boots, ""),
		tinkerbell("", "interfaces: [{dhcp: {mac: '02:00:00:00:00:0a'}}]", ""),
		tinkerbell("", strings.Replace(boots, "true", "false", 1), ""),
		tinkerbell("", strings.Replace(boots, "true", "true, allowWorkflow: false", 1), ""),
		tinkerbell("", strings.Replace(boots, "netboot", "disableDhcp: true, netboot", 1), ""),
		tinkerbell("", boots+", metadata: {state: in_use}", ""),
		tinkerbell("", boots+", metadata: {instance: {state: provisioned}}", ""),
		tinkerbell("", boots, "status: {state: provisioning}"),
		tinkerbell("", boots, workflow("hardwareRef: h")),
		tinkerbell("", boots, workflow("hardwareMap: {device_1: '02:00:00:00:00:0A'}")),
	}
	free := []string{
		metal3("", "online: false, externallyProvisioned: false, image: {url: ''}, consumerRef: null", ""),
		metal3("", "", "status: {operationalStatus: OK, provisioning: {state: available, image: {url: ''}}}"),
		metal3(`annotations: {baremetalhost.metal3.io/status: '{"provisioning": {"state": "ready"}}'}`, "", ""),
		tinkerbell("", boots, "status: {state: Ready}"),
		tinkerbell("", boots, workflow("hardwareRef: another")),
	}
	for paused, texts := range map[bool][]string{true: inUse, false: free} {
		for _, text := range texts {
			hosts, warnings, err := read(text)
			require.NoError(t, err, text)
			assert.Equal(t, paused, resource.Hosts.Spec(hosts[0].Resource).Paused, text)
			assert.Equal(t, paused, strings.Contains(warnings, "imported as paused"), text)
		}
	}
}
