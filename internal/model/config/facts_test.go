package config

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/model/version"
)

// factsOf renders a control plane's config, and checks that its text gives the same facts.
func factsOf(t *testing.T, patches ...string) *Facts {
	t.Helper()
	rendered := render(t, input(t, 12, patches...))
	read, err := ReadFacts(rendered.Data)
	require.NoError(t, err)
	for _, volume := range rendered.Facts.volumes {
		require.Equal(t, rendered.Facts.KeysOf(volume.id), read.KeysOf(volume.id))
	}
	for _, own := range rendered.Facts.identities {
		require.True(t, read.Has(own.cause(), Machine{}))
	}
	return rendered.Facts
}

// requireFault checks that there is one fault with a text, or for "" that there is none.
func requireFault(t *testing.T, want string, faults []Fault) {
	t.Helper()
	if want == "" {
		require.Empty(t, faults)
		return
	}
	require.Len(t, faults, 1)
	require.Contains(t, faults[0].Message, want)
	require.NotEmpty(t, faults[0].Fix)
}

const none = "machine: {}"

func TestEncryptionMustAgreeWithTheDisk(t *testing.T) {
	older := func(keys string) string {
		return "machine: {systemDiskEncryption: {ephemeral: {provider: luks2, keys: [" + keys + "]}}}"
	}
	document := func(keys string) string {
		return doc("VolumeConfig") + "name: EPHEMERAL\nencryption: {provider: luks2, keys: [" + keys + "]}"
	}
	plainUser := doc("UserVolumeConfig") + "name: data\nprovisioning: {diskSelector: {match: system_disk}, maxSize: 1GiB}\n"
	const nodeID, first, second = "{slot: 0, nodeID: {}}", "{slot: 1, static: {passphrase: one}}", "{slot: 1, static: {passphrase: two}}"
	encryptedUser := plainUser + "encryption: {provider: luks2, keys: [" + nodeID + "]}"
	for name, tt := range map[string]struct{ installed, next, want string }{
		"switched on":                        {none, older(nodeID), "EPHEMERAL is not encrypted"},
		"switched on by a document":          {none, document(nodeID), "EPHEMERAL is not encrypted"},
		"switched on for STATE":              {none, strings.Replace(older(nodeID), "ephemeral", "state", 1), "STATE is not encrypted"},
		"switched off":                       {document(nodeID), none, "EPHEMERAL is encrypted"},
		"respelt":                            {older("{nodeID: {}}"), document(nodeID), ""},
		"a key added":                        {older(nodeID), older(nodeID + "," + first), ""},
		"a key removed":                      {older(nodeID + "," + first), older(first), ""},
		"one of two keys changed":            {older(nodeID + "," + first), older(nodeID + "," + second), ""},
		"the only key changed":               {older(first), older(second), "nothing would open it"},
		"the only key moved":                 {older(nodeID), older("{slot: 2, nodeID: {}}"), "nothing would open it"},
		"the only key locked to STATE":       {document(nodeID), document("{slot: 0, nodeID: {}, lockToState: true}"), "nothing would open it"},
		"a new user volume":                  {none, encryptedUser, ""},
		"a user volume dropped":              {encryptedUser, none, ""},
		"switched on for a user volume":      {plainUser, encryptedUser, "u-data is not encrypted"},
		"switched off for a user volume":     {encryptedUser, plainUser, "u-data is encrypted"},
		"switched on for another's leftover": {strings.Replace(plainUser, "data", "other", 1), encryptedUser, ""},
	} {
		t.Run(name, func(t *testing.T) {
			machine, installed := Machine{Talos: judgeVersion}, factsOf(t, tt.installed)
			for _, volume := range installed.volumes {
				machine.Volumes = append(machine.Volumes, Volume{ID: volume.id, Encrypted: volume.encrypted, Keys: installed.KeysOf(volume.id)})
			}
			require.Empty(t, installed.Faults(machine))
			requireFault(t, tt.want, factsOf(t, tt.next).Faults(machine))
		})
	}
}

func TestANodeIDKeyNeedsAVariedUUID(t *testing.T) {
	facts := factsOf(t, "machine: {systemDiskEncryption: {state: {provider: luks2, keys: [{nodeID: {}}]}}}")
	for uuid, refused := range map[string]bool{
		"00000000-0000-0000-0000-3cecef123456": true,
		"03000200-0400-0500-0006-000700080009": true,
		"00000000-0000-0000-0001-123456789abc": true, // 19 zeros
		"00000000-0000-0000-0011-123456789abc": false,
		"":                                     false,
	} {
		require.Equal(t, refused, len(facts.Faults(Machine{Talos: judgeVersion, UUID: uuid})) > 0, uuid)
		require.Empty(t, facts.Faults(Machine{Talos: judgeVersion, UUID: uuid, CanChangeUUID: true}))
		require.False(t, factsOf(t, none).NeedsOtherUUID(uuid))
	}
}

func TestNamesAndAddressesBelongToOneMachine(t *testing.T) {
	named := func(name string) string { return "machine: {network: {hostname: " + name + "}}" }
	withFQDN := func(name string) string {
		return "machine: {kubelet: {registerWithFQDN: true}, network: {hostname: " + name + "}}"
	}
	device := func(fields string) string { return "machine: {network: {interfaces: [{" + fields + "}]}}" }
	link := func(kind, fields string) string { return doc(kind) + fields + "\naddresses: [{address: 10.1.0.5/16}]" }
	const address, sameAddress = "addresses: [10.1.0.5/24]", "the same static address"
	eth0 := device("interface: eth0, " + address)
	for name, tt := range map[string]struct{ a, b, want string }{
		"two names":                     {named("a"), named("b"), ""},
		"one name in both spellings":    {named("a"), doc("HostnameConfig") + "hostname: a", "be one Node"},
		"one name to Kubernetes":        {named("Rack_1"), named("rack-1"), "be one Node"},
		"one first label":               {named("a.east.test"), named("a.west.test"), "be one Node"},
		"full names, but for etcd":      {withFQDN("a.east.test"), withFQDN("a.west.test"), "be one etcd member"},
		"the kubelet's own flag":        {named("a"), "machine: {kubelet: {extraArgs: {hostname-override: a}}}", "be one Node"},
		"two addresses":                 {eth0, device("interface: eth0, addresses: [10.1.0.6/24]"), ""},
		"a selected device":             {eth0, device("deviceSelector: {physical: true}, " + address), sameAddress},
		"a VLAN":                        {eth0, device("interface: eth0, vlans: [{vlanId: 7, " + address + "}]"), sameAddress},
		"a bond":                        {eth0, device("interface: bond0, bond: {mode: active-backup, interfaces: [eth0]}, " + address), sameAddress},
		"a bridge":                      {eth0, device("interface: br0, bridge: {interfaces: [eth0]}, " + address), sameAddress},
		"LinkConfig":                    {eth0, link("LinkConfig", "name: eth1"), sameAddress},
		"BondConfig":                    {eth0, link("BondConfig", "name: bond0\nlinks: [eth0]\nbondMode: active-backup"), sameAddress},
		"VLANConfig":                    {eth0, link("VLANConfig", "name: eth0.7\nvlanID: 7\nparent: eth0"), sameAddress},
		"BridgeConfig":                  {eth0, link("BridgeConfig", "name: br0\nlinks: [eth0]"), sameAddress},
		"a VIP":                         {device("interface: eth0, dhcp: true, vip: {ip: 10.1.0.5}"), doc("Layer2VIPConfig") + "name: 10.1.0.5\nlink: eth0", ""},
		"anycast on loopback":           {device("interface: lo, " + address), link("LinkConfig", "name: lo"), ""},
		"anycast on a dummy link":       {device("interface: any0, dummy: true, " + address), link("DummyLinkConfig", "name: any0"), ""},
		"a bridge that leads nowhere":   {eth0, device("interface: br0, bridge: {stp: {enabled: false}}, " + address), ""},
		"an address that is link-local": {device("interface: eth0, addresses: [169.254.1.1/16]"), device("interface: eth0, addresses: [169.254.1.1/16]"), ""},
	} {
		t.Run(name, func(t *testing.T) {
			for _, faults := range SharedIdentities([]Holder{MachineHolder("a", factsOf(t, tt.a)), MachineHolder("b", factsOf(t, tt.b))}) {
				requireFault(t, tt.want, faults)
			}
		})
	}
	facts := factsOf(t, named("a"))
	requireFault(t, "", SharedIdentities([]Holder{SetHolder("one", facts, false)})[0])
	requireFault(t, "the machines of set many would", SharedIdentities([]Holder{SetHolder("many", facts, true)})[0])
}

func TestSubnetsMustMatchAnAddress(t *testing.T) {
	valid := func(subnets string) string { return "machine: {kubelet: {nodeIP: {validSubnets: [" + subnets + "]}}}" }
	device := func(fields string) string {
		return "machine: {network: {interfaces: [{interface: eth0, " + fields + "}]}}"
	}
	const noMatch, never = "matches none of the addresses", "can match no address"
	elsewhere, dhcpVLAN := valid("10.9.0.0/16"), device("vlans: [{vlanId: 9, dhcp: true}]")
	for name, tt := range map[string]struct{ running, network, filter, want string }{
		"its subnet":                      {none, none, valid("10.9.0.0/16, 192.0.2.0/24"), ""},
		"its bare address":                {none, none, valid("192.0.2.7"), ""},
		"another subnet":                  {none, none, elsewhere, noMatch},
		"its address taken back":          {none, none, valid("192.0.2.0/24, '!192.0.2.7'"), noMatch},
		"a negation that comes first":     {none, none, valid("'!192.0.2.7', 192.0.2.0/24"), ""},
		"only negations":                  {none, none, valid("'!10.9.0.0/16'"), never},
		"the subnet of pods":              {none, none, valid("10.244.1.0/24"), never},
		"a new static address":            {none, device("addresses: [10.9.0.1/16]"), elsewhere, ""},
		"a static address that goes":      {device("addresses: [192.0.2.7/24]"), device("addresses: [10.9.0.1/16]"), valid("192.0.2.0/24"), noMatch},
		"a link that goes back to DHCP":   {device("addresses: [192.0.2.7/24]"), none, elsewhere, ""},
		"only its VIP":                    {none, device("vip: {ip: 192.0.2.7}"), valid("192.0.2.0/24"), noMatch},
		"a new VLAN with DHCP":            {none, dhcpVLAN, elsewhere, ""},
		"a VLAN that has brought nothing": {dhcpVLAN, dhcpVLAN, elsewhere, noMatch},
		"a new DHCP document":             {none, doc("DHCPv4Config") + "name: eth1", elsewhere, ""},
		"a new link that may hear IPv6":   {none, device("vlans: [{vlanId: 9}]"), valid("'2001:db8::/32'"), ""},
		"a new extension service":         {none, doc("ExtensionServiceConfig") + "name: vpn\nenvironment: [A=b]", valid("100.64.0.0/10"), ""},
		"the kubelet is told its address": {none, "machine: {kubelet: {extraArgs: {node-ip: 192.0.2.7}}}", elsewhere, ""},
		"etcd advertises another subnet":  {none, none, "cluster: {etcd: {advertisedSubnets: [10.9.0.0/16]}}", "advertisedSubnets " + noMatch},
		"etcd listens on another subnet":  {none, none, "cluster: {etcd: {advertisedSubnets: [192.0.2.0/24], listenSubnets: [10.9.0.0/16]}}", "listenSubnets " + noMatch},
	} {
		t.Run(name, func(t *testing.T) {
			machine := Machine{
				Talos: judgeVersion, Addresses: []netip.Prefix{netip.MustParsePrefix("192.0.2.7/24")},
				Running: func() *Facts { return factsOf(t, tt.running) },
			}
			facts := factsOf(t, tt.network, tt.filter)
			requireFault(t, tt.want, facts.Faults(machine))
			require.Equal(t, tt.want == never, len(facts.Faults(Machine{Talos: judgeVersion})) > 0, "with no machine at hand")
		})
	}
}

func TestAConfigMustFitMaintenanceMode(t *testing.T) {
	manifest := func(bytes int) string {
		return fmt.Sprintf("cluster:\n  inlineManifests:\n    - name: big\n      contents: %s\n", strings.Repeat("x", bytes))
	}
	for bytes, want := range map[int]string{4<<20 - 64<<10: "", 4 << 20: "about 4.0 MiB"} {
		in := input(t, 12, none, manifest(bytes))
		trial, _, err := Trial(12, in.Talos, in.Kubernetes.Kubelet, true, in.Patches)
		require.NoError(t, err)
		for _, facts := range []*Facts{trial, render(t, in).Facts} {
			faults := facts.Faults(Machine{Talos: judgeVersion})
			if requireFault(t, want, faults); want != "" {
				require.Equal(t, origin{in.Patches[1].Name, 4}, origin{faults[0].File, faults[0].Line})
				require.Contains(t, faults[0].Message, "at most 4.0 MiB in maintenance mode")
			}
			require.Empty(t, facts.Faults(Machine{Talos: version.MustParse("1.13.0")}))
		}
	}
	huge := Facts{size: size{bytes: 32 << 20}}
	requireFault(t, "at most 32 MiB", huge.Faults(Machine{Talos: version.MustParse("1.13.0")}))
}

func TestOnlyARecoveryForcesANewEtcd(t *testing.T) {
	for value, want := range map[string]string{`"true"`: "drop its other members", `"1"`: "drop its other members", `"false"`: ""} {
		facts := factsOf(t, "cluster: {etcd: {extraArgs: {force-new-cluster: "+value+"}}}")
		requireFault(t, want, facts.Faults(Machine{Talos: judgeVersion}))
		require.Empty(t, facts.Faults(Machine{Talos: judgeVersion, StartsNewEtcd: true}))
	}
}
