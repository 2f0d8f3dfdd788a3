package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/internal/util/yamlfile"
)

// flow writes documents from lines such as `LinkConfig name: a`. A line in braces is a patch of the
// main document.
func flow(lines string) string {
	var patch strings.Builder
	for line := range strings.Lines(lines) {
		line = strings.TrimSpace(line)
		if kind, keys, _ := strings.Cut(line, " "); line[0] != '{' {
			line = fmt.Sprintf("{apiVersion: v1alpha1, kind: %s, %s}", kind, keys)
		}
		patch.WriteString("---\n" + line + "\n")
	}
	return patch.String()
}

// check is what validation says of one patch, named p1.yaml.
func check(t *testing.T, release string, controlPlane bool, patch string) (yamlfile.Problems, error) {
	t.Helper()
	return trialOfNew(parseSince(release), version.MustParse("1.33.0"), controlPlane, input(t, 12, patch).Patches)
}

func requireBlamed(t *testing.T, err error, want string) {
	t.Helper()
	require.ErrorContains(t, err, want)
	for _, problem := range yamlfile.AsProblems("", err) {
		assert.True(t, problem.File == "p1.yaml" && problem.Line > 0 && problem.Fix != "", problem)
	}
}

const (
	onAnyDisk   = "provisioning: {diskSelector: {match: 'true'}, maxSize: "
	fromVolumes = `provisioning: {volumeSelector: {match: 'disk.transport == "nvme"'}}`
	container   = "ContainerConfig name: a, image: 'registry.test:5000/a:1', "
	noAPIServer = "{cluster: {apiServer: {$patch: delete}}}\n"
	noNetwork   = "{cluster: {network: {$patch: delete}}}\nKubeNetworkConfig "
)

// No talosctl judges these. Each patch is accepted as it is, and refused once spoilt.
func TestRulesOfNewerReleases(t *testing.T) {
	for _, tt := range []struct{ patch, good, bad, want string }{
		{"BlackholeRouteConfig name: 10.0.0.0/8", "/8", "", "name in BlackholeRouteConfig/10.0.0.0 must be an address with a prefix length"},
		{"RoutingRuleConfig name: '100', table: '7'", "100", "32766", "must be the rule's priority"},
		{"RoutingRuleConfig name: '100', action: blackhole", "blackhole", "unicast", "does nothing"},
		{"RoutingRuleConfig name: '100', table: main, fwMark: 1, fwMask: 1", "fwMark: 1,", "", "needs fwMark"},
		{"VRFConfig name: a, table: '7'", "'7'", "main", "the kernel's own"},
		{"TCPProbeConfig name: a, endpoint: 'a:1', timeout: 1s", "1s", "-1s", "timeout in TCPProbeConfig/a is too small"},
		{"HTTPProbeConfig name: a, url: 'http://a'", "http:", "tcp:", "starts with http:// or https://"},
		{"KubeSpanConfig mtu: 1280", "1280", "1279", "is too small"},
		{"KubeSpanConfig enabled: true\n{cluster: {discovery: {registries: {service: {disabled: false}}}}}", "false", "true", "needs cluster discovery"},
		{"LinkAliasConfig name: net%d, selector: {match: 'true'}", "%d", "%s", "not a final %d"},
		{"VethConfig name: a, peer: {name: b}", "name: b", "name: a", "describe the same link"},
		{"VethConfig name: a, peer: {name: b}", "name: b", "name: b/c", "the name of a Linux link"},
		{"ResolverConfig nameservers: [{address: 192.0.2.1, protocol: DoT, tlsServerName: a}]", "DoT", "Do53", "only for DoT and DoH"},
		{"ResolverConfig nameservers: [{address: 192.0.2.1, protocol: doh, tlsServerName: a}]", ", tlsServerName: a", "", "DoT and DoH need it"},
		{"ResolverConfig hostDNS: {enabled: true}\n{machine: {features: {hostDNS: {$patch: delete}}}}", "$patch: delete", "", "together with machine.features.hostDNS"},
		{"TimeSyncConfig ntp: {useNTS: true, servers: [a.test]}", "a.test", "192.0.2.1", "NTS needs a name"},
		{"BGPInstanceConfig name: a, localASN: 1, routerID: 192.0.2.1", "192.0.2.1", "'fd00::1'", "an IPv4 address"},
		{"BGPInstanceConfig name: a, localASN: 1, neighbors: [{link: x}, {link: z}]", "link: z", "link: x", "has one twice"},
		{"BGPInstanceConfig name: a, localASN: 1, neighbors: [{link: x, bfd: {}}]", "name: a", "name: a, vrf: b", "does not work in a VRF"},
		{"BGPInstanceConfig name: a, localASN: 1, importRoutes: [{bgpInstance: b, prefixes: [10.0.0.0/8, 11.0.0.0/16]}]", "11.", "10.", "overlap"},
		{"EnvironmentConfig variables: {a_b: c}", "a_b", "a-b", "not the name of a variable"},
		{"ExternalVolumeConfig name: a, filesystemType: virtiofs, mount: {virtiofs: {tag: b}}", "tag: b", "", "mount.virtiofs in ExternalVolumeConfig/a is missing"},
		{"UserVolumeConfig name: a, volumeType: directory", "directory", "directory, mount: {secure: false}", "does not apply to a directory"},
		{"UserVolumeConfig name: a, filesystem: {type: xfs, xfs: {}}, " + onAnyDisk + "1GB}", "type: xfs", "type: btrfs", "needs xfs"},
		{"VolumeConfig name: LOG, mount: {secure: true}, provisioning: {maxSize: 1GB}", "maxSize: 1GB", "", "needs a partition of its own"},
		{"VolumeConfig name: EPHEMERAL, mount: {secure: true}", "EPHEMERAL", "STATE", "cannot be set for that volume"},
		{"VolumeConfig name: EPHEMERAL, scrub: {interval: 10s}", "10s", "9s", "use 10s or more"},
		{"LVMVolumeGroupConfig name: a_b, " + fromVolumes, "disk.transport", "disk.bus", "undefined field 'bus'"},
		{"LVMLogicalVolumeConfig name: a, type: raid1, mirrors: 1, provisioning: {volumeGroup: b, maxSize: 50%}", "raid1", "raid0", "only for raid1 and raid10"},
		{"RAIDArrayConfig name: a, level: raid1, metadata: 1.0, " + fromVolumes, "raid1", "raid5", "must be one of raid1"},
		{"ImageVerificationConfig rules: [{image: 'a/*', skip: true}]", "skip: true", "skip: true, deny: true", "exactly one of skip"},
		{"ImageVerificationConfig rules: [{image: 'a/*', keyless: {issuer: b, subject: c}}]", ", subject: c", "", "names no signer"},
		{container + "mounts: [{tmpfs: {destination: /a}}, {hostPath: {source: /a, destination: /b}}]", "/b", "/a", "an earlier mount"},
		{container + "mounts: [{tmpfs: {destination: /a, options: [ro, nodev]}}]", "nodev", "rw", "both ro and rw"},
		{container + "security: {capabilities: {add: [NET_ADMIN], drop: [ALL]}}", "NET_", "CAP_NET_", "without CAP_"},
		{container + "security: {capabilities: {add: [NET_ADMIN], drop: [ALL]}}", "ALL", "NET_ADMIN", "also added"},
		{container + "resources: {limits: {cpu: 1500m}}", "1500m", "2", "millicores"},
		{container + "dependsOn: {containers: [b]}\nContainerConfig name: b, image: b", "[b]", "[c]", "does not have"},
		{container + "dependsOn: {containers: [b]}\nContainerConfig name: b, image: b", "image: b", "image: b, dependsOn: {containers: [a]}", "wait for itself"},
		{"CRIBaseRuntimeSpecConfig overrides: {process: {cwd: /}}", "/", "[]", "overrides.process.cwd in CRIBaseRuntimeSpecConfig has a value of the wrong type"},
		{"CRICustomizationConfig name: site", "site", "customization", "other than"},
		{"EtcFileConfig name: nfs/a.conf", "nfs/", "ssl/", "does not manage"},
		{"KubeInlineManifestConfig name: a-b", "a-b", "a_b", "a Kubernetes object's name"},
		{"KubeStaticPodConfig name: a, pod: {kind: Pod}", "kind: Pod", "", "pod in KubeStaticPodConfig/a is missing"},
		{"KubeCoreDNSConfig enabled: true\n{cluster: {}}", "{cluster: {}}", "{cluster: {coreDNS: {}}}", "together with cluster.coreDNS"},
		{noAPIServer + "KubeAPIServerConfig image: 'a:v1.33.0', extraArgs: {profiling: a}", "profiling", "oidc-client-id", "use KubeAuthenticationConfig"},
		{noAPIServer + "KubeAPIServerConfig image: 'a:v1.33.0'", "1.33", "1.20", "is Kubernetes 1.20.0"},
		{noAPIServer + "KubeAuthorizerConfig name: a, type: RBAC", "RBAC", "Webhook", "webhook in KubeAuthorizerConfig/a is missing"},
		{noAPIServer + "KubeAuthorizerConfig name: a, type: RBAC", "$patch: delete", "", "together with cluster.apiServer.admissionControl"},
		{noNetwork + "podSubnets: [10.8.0.0/16], serviceSubnets: [10.96.0.0/12]", "10.8.0.0/16", "10.8.0.0/25", "from /8 to /24"},
		{noNetwork + "podSubnets: [10.8.0.0/16], serviceSubnets: [10.96.0.0/12]", "/12", "/11", "from /12 to /28"},
		{noNetwork + "podSubnets: [10.8.0.0/16], serviceSubnets: [10.96.0.0/12]", "10.8.0.0", "10.8.0.1", "not of a network"},
	} {
		t.Run(tt.want, func(t *testing.T) {
			_, err := check(t, "14", true, flow(tt.patch))
			require.NoError(t, err)
			_, err = check(t, "14", true, flow(strings.Replace(tt.patch, tt.good, tt.bad, 1)))
			requireBlamed(t, err, tt.want)
		})
	}
}

func TestRulesFollowTheRelease(t *testing.T) {
	for _, tt := range []struct{ accepts, refuses, patch, want string }{
		{"11", "10", "VolumeConfig name: STATE", "must be one of EPHEMERAL, IMAGECACHE"},
		{"14", "13", "VolumeConfig name: ETCD", "must be one of EPHEMERAL, IMAGECACHE, STATE"},
		{"12", "11", "UserVolumeConfig name: a, " + onAnyDisk + "50%}", "must be a size"},
		{"13", "12", "UserVolumeConfig name: a, " + onAnyDisk + "-10GB}", "must be a size"},
		{"14", "13", "UserVolumeConfig name: a, filesystem: {type: btrfs}, " + onAnyDisk + "1GB}", "must be one of none, xfs, ext4"},
		{"14", "13", `VolumeConfig name: EPHEMERAL, provisioning: {diskSelector: {match: 'disk.firmware_version == ""'}}`, "undefined field"},
		{"12.2", "12.1", "OOMConfig triggerExpression: 'qos_memory_max[System] > 1.0'", "undeclared reference"},
		{"13", "12", "{machine: {features: {kubernetesTalosAPIAccess: {enabled: true, allowedRoles: ['os:meta:writer']}}}}", "unknown role"},
		{"12", "13", "{machine: {features: {hostDNS: {enabled: false}}}}", "forwardKubeDNSToHost is on"},
		{"14", "13", "VolumeConfig name: EPHEMERAL\nVolumeConfig name: EPHEMERAL", "p1.yaml:4: repeating the VolumeConfig/EPHEMERAL document of line 2"},
		{"14", "13", "{debug: true}\n{machine: {}}", "join the two"},
		{"14", "13", "LinkConfig name: a, $patch: delete", "there is no LinkConfig/a document to delete"},
	} {
		t.Run(tt.want, func(t *testing.T) {
			_, err := check(t, tt.accepts, true, flow(tt.patch))
			require.NoError(t, err)
			_, err = check(t, tt.refuses, true, flow(tt.patch))
			requireBlamed(t, err, tt.want)
		})
	}
}

func TestTalos14MergesRepeatsAndSkipsAbsentDocuments(t *testing.T) {
	rendered := render(t, input(t, 14, flow(`VolumeConfig name: EPHEMERAL, provisioning: {maxSize: 40GB}
		VolumeConfig name: EPHEMERAL, provisioning: {minSize: 10GB}
		EtcFileConfig name: a.conf, $patch: delete`)))
	sizes := parsed(t, rendered.Data).get("VolumeConfig", "EPHEMERAL").at("provisioning")
	assert.Equal(t, []string{"10GB", "40GB"}, []string{sizes.at("minSize").str(), sizes.at("maxSize").str()})
	assert.ErrorContains(t, rendered.Warnings, "p1.yaml:6: there is no EtcFileConfig/a.conf document")
}

func TestAKindInTheWrongCaseIsRefused(t *testing.T) {
	_, err := ParsePatch("p1.yaml", []byte(doc("KubespanEndpointsConfig")))
	requireBlamed(t, err, `did you mean "KubeSpanEndpointsConfig"?`)
}

func TestWarnsOfNumbersThatTalosMisreads(t *testing.T) {
	for patch, want := range map[string]string{
		"VolumeConfig name: EPHEMERAL, provisioning: {maxSize: '1,5TB'}":   "p1.yaml:2: provisioning.maxSize in VolumeConfig/EPHEMERAL has a comma",
		"VolumeConfig name: EPHEMERAL, provisioning: {minSize: '1,500GB'}": "",
		"{machine: {files: [{permissions: 644}]}}":                         "p1.yaml:2: machine.files.permissions looks like an octal mode",
		"{machine: {files: [{permissions: 420}, {permissions: 0o1777}]}}":  "",
	} {
		warnings, err := check(t, "12", true, flow(patch))
		require.NoError(t, err)
		if want == "" {
			assert.Empty(t, warnings)
		} else {
			assert.ErrorContains(t, warnings, want)
		}
	}
}

func TestWorkersRefuseDocumentsOfControlPlanes(t *testing.T) {
	_, err := check(t, "14", false, flow("KubeCoreDNSConfig enabled: false"))
	requireBlamed(t, err, "KubeCoreDNSConfig is not allowed on a worker")
}

func TestALaterPatchMayCompleteAnEarlierOne(t *testing.T) {
	first := flow("UserVolumeConfig name: a, provisioning: {maxSize: unfilled}")
	_, err := Render(input(t, 12, first))
	requireBlamed(t, err, "has no disk")
	_, err = Render(input(t, 12, first, flow("UserVolumeConfig name: a, "+onAnyDisk+"1GB}")))
	require.NoError(t, err)
}

func TestSecretsAreJudgedAndNeverQuoted(t *testing.T) {
	patch := flow(`WireguardConfig name: a, privateKey: "${secret.key}"
		LinkAliasConfig name: b, selector: {match: "${secret.match}"}`)
	verdict := func(secrets map[string]string) error {
		parsed, err := ParsePatchWith("p1.yaml", []byte(patch), secrets)
		require.NoError(t, err)
		in := input(t, 12)
		in.Patches = []*Patch{parsed}
		_, err = Render(in)
		return err
	}
	require.NoError(t, verdict(nil), "without the values there is nothing to judge")
	require.NoError(t, verdict(map[string]string{"key": strings.Repeat("A", 43) + "=", "match": "true"}))
	err := verdict(map[string]string{"key": "s3cret", "match": "s3cret"})
	requireBlamed(t, err, "must be a WireGuard key")
	requireBlamed(t, err, "is not a valid expression")
	assert.NotContains(t, err.Error(), "s3cret")
}

// A cluster may run such a config already, and must not stop being looked after.
func TestWhatTalosIgnoresIsRefusedButStillRendered(t *testing.T) {
	for patch, want := range map[string]string{
		"KubeAuthenticationConfig configuration: {jwt: []}":           "Talos ignores KubeAuthenticationConfig beside cluster.apiServer",
		"UdevRulesConfig rules: [a]\n{machine: {udev: {rules: [b]}}}": "Talos ignores machine.udev.rules beside UdevRulesConfig",
	} {
		_, err := check(t, "14", true, flow(patch))
		requireBlamed(t, err, want)
		assert.ErrorContains(t, render(t, input(t, 14, flow(patch))).Warnings, want)
	}
	_, err := check(t, "14", true, flow(noAPIServer+"KubeAPIServerConfig image: 'a:v1.33.0'\nKubeAuthenticationConfig configuration: {jwt: []}"))
	require.NoError(t, err)
}
