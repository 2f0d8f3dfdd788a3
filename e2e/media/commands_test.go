package media

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/server"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/proto/omni"
	"github.com/roostmetal/roost/proto/omni/management"
)

const (
	overlay = "fdae:41e4:649b:9303::/64"
	tunnel  = "--use-siderolink-grpc-tunnel"
	extra   = "--extra-kernel-args"
)

func (s *site) preset(name string) *resource.Resource {
	s.t.Helper()
	preset, err := s.Admin.Resources().Get(s.t.Context(), resource.InstallationMediaConfigs.Ref(name))
	require.NoError(s.t, err)
	return preset
}

func (s *site) defaultToken() string {
	s.t.Helper()
	return s.roost("get", "connectionparams", "-o", "jsonpath={.spec.jointoken}")
}

func TestRegisteringThroughAProxyWithOmnictlsCommands(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	httpsProxy, noProxy := "talos.environment=https_proxy="+s.proxy, "talos.environment=no_proxy="+overlay+",0.0.0.0,"+sim.DefaultSubnet.String()
	s.roost("media", "preset", "create", "proxied", "--arch", "amd64", tunnel, extra, httpsProxy, extra, noProxy)

	stored := s.roost("get", "installationmediaconfig", "proxied", "-o", "yaml")
	require.Contains(t, stored, "grpctunnel: 1")
	require.Contains(t, stored, "kernelargs: "+httpsProxy+" "+noProxy)

	for format, want := range map[string]string{"raw": "metal-amd64.raw.xz", "qcow2": "metal-amd64.qcow2"} {
		require.Equal(t, want, s.download("media", "download", "proxied", "--format", format).name)
	}
	script := s.fetch(s.roost("media", "download", "proxied", "--format", "pxe"))
	require.Regexp(t, `^#!ipxe\n(?s:.*)grpc_tunnel=true&jointoken=`+s.defaultToken(), script)
	require.Contains(t, script, noProxy)

	iso := s.download("media", "download", "proxied", "--format", "iso")
	require.Equal(t, label{"metal-amd64.iso", "v1.14.12", iso.schematic}, iso, "the factory's latest")
	m := s.boot(iso, sim.Hardware{})
	s.AwaitMachines(inPool, 1)
	require.True(t, m.State().Tunnel)
	require.Regexp(t, m.UUID()+`.* true`, s.roost("get", "machines"))

	s.roost("media", "preset", "delete", "proxied")
	require.NotContains(t, s.roost("im", "preset", "ls"), "proxied")
	require.Contains(t, s.refused("media", "preset", "delete", "proxied"), "there is no preset")
	require.Contains(t, s.refused("installation-media", "download", "proxied"), "there is no preset")

	require.Contains(t, s.roost("jointoken", "kernel-args", "--use-grpc-tunnel"), "grpc_tunnel=true")
	require.Contains(t, s.roost("jointoken", "machine-config", "--use-grpc-tunnel"), "grpc_tunnel=true")
	require.Contains(t, s.roost("get", "connectionparams", "-o", "yaml"), "usegrpctunnel: false")
	for _, mode := range []string{"udp", "http-tunnel", "auto"} {
		s.roost("configure", "machine", m.UUID(), "--siderolink-connection", mode)
	}
}

func TestTheAccountsDefaultDecidesOnlyWhereNoFlagDoes(t *testing.T) {
	t.Parallel()
	for _, standard := range []bool{false, true} {
		s := newSite(t, func(c *server.Config) { c.ForceTunnel = standard })
		for flag, want := range map[string]bool{"--arch=amd64": standard, tunnel: true, tunnel + "=false": false} {
			script := s.fetch(s.roost("download", "iso", "--pxe", flag))
			require.Equal(t, want, strings.Contains(script, "grpc_tunnel=true"), "%s with the default %t", flag, standard)
		}
	}
}

func TestMistakesAreCaughtBeforeMediaAreMade(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.roost("media", "preset", "create", "plain")
	httpsProxy := "talos.environment=https_proxy=" + s.proxy
	var noise strings.Builder
	for range 100 {
		noise.WriteString(rand.Text())
	}
	both := func(flags []string) [][]string {
		return [][]string{append([]string{"media", "preset", "create", "new"}, flags...), append([]string{"media", "download", "plain", "--format", "pxe"}, flags...)}
	}
	for want, flags := range map[string][]string{
		"second siderolink.api":               {extra, "siderolink.api=https://roost?grpc_tunnel=true"},
		"bytes too long with Talos's own":     {extra, strings.Repeat("x", 1200)},
		"needs a port":                        {"--proxy", "http://user:" + password + "@proxy.test"},
		"percent-encoded":                     {extra, "talos.environment=https_proxy=http://user:1/" + password + "@proxy.test:3128"},
		"give the proxy too":                  {"--machine-subnets", "10.0.0.0/8"},
		"keep one":                            {"--proxy", s.proxy, extra, httpsProxy},
		"did you mean siderolabs/iscsi-tools": {"--extensions", "iscsi-tool"},
		"too old":                             {"--talos-version", "1.2.0"},
		"only Roost may set":                  {"--initial-labels", resource.LabelCluster + "=edge"},
		"join token":                          {"--join-token", "no-such-token"},
		"amd64 or arm64":                      {"--arch", "x86"},
		"use 1.12 or later":                   {"--talos-version", "1.11.6", "--embedded-machine-config-file", s.file("kind: HostnameConfig")},
		"must share the kernel command line":  {"--embedded-machine-config-file", s.file("kind: HostnameConfig\n# " + noise.String())},
		"has no kind":                         {"--embedded-machine-config-file", s.file("version: v1alpha1\nmachine: {}")},
		"would replace the way to Roost":      {"--embedded-machine-config-file", s.file("kind: SideroLinkConfig")},
	} {
		for _, command := range both(flags) {
			said := s.refused(command...)
			assert.Contains(t, said, want)
			assert.NotContains(t, said, password)
		}
	}
	for want, flags := range map[string][]string{
		"lacks the overlay prefix":   {tunnel, extra, httpsProxy, extra, "talos.environment=no_proxy=0.0.0.0,10.0.0.0/8"},
		"lacks 0.0.0.0":              {tunnel, extra, httpsProxy, extra, "talos.environment=no_proxy=10.0.0.0/8," + overlay},
		"machines' own addresses":    {tunnel, "--proxy", s.proxy},
		"http_proxy has no effect":   {tunnel, extra, "talos.environment=http_proxy=" + s.proxy},
		"cannot carry WireGuard":     {"--proxy", s.proxy, "--machine-subnets", "10.0.0.0/8"},
		"know Roost only as 127.0.0": nil,
	} {
		for _, command := range both(flags) {
			r := s.run(command...)
			assert.Zero(t, r.status, r.stderr)
			assert.Contains(t, r.stderr, want)
			assert.LessOrEqual(t, strings.Count(r.stderr, "Warning:"), 2, "none besides the one about the address: %s", r.stderr)
			assert.NotContains(t, r.stderr, password)
		}
		s.roost("media", "preset", "delete", "new")
	}
	assert.Contains(t, s.refused("media", "preset", "create", "plain"), "already")

	const preset = "metadata: {type: InstallationMediaConfigs.omni.sidero.dev, id: applied}\nspec: {architecture: 1, kernelargs: '"
	assert.Contains(t, s.refused("apply", "-f", s.file(preset+"siderolink.api=https://other'}")), "second siderolink.api")
	assert.Contains(t, s.run("apply", "-f", s.file(preset+httpsProxy+"'}")).stderr, "lacks the overlay prefix")
}

func TestSecretsOfAPresetAreForAdmins(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	token, operator := s.defaultToken(), s.as("Operator")
	s.roost("media", "preset", "create", "secret", "--join-token", "initial", "--proxy", s.proxy)
	require.Equal(t, token, resource.InstallationMediaConfigs.Spec(s.preset("secret")).JoinToken)

	masked := operator.roost("get", "installationmediaconfig", "secret", "-o", "yaml")
	changed := s.file("metadata: {type: InstallationMediaConfigs.omni.sidero.dev, id: secret}\nspec: {architecture: 2}")
	for _, view := range []string{
		masked, operator.roost("get", "installationmediaconfigs", "-o", "json"), operator.roost("apply", "--dry-run", "-f", changed),
		operator.roost("media", "preset", "list", "-o", "wide"), s.roost("media", "preset", "list", "-o", "wide"),
	} {
		assert.Contains(t, view, "https_proxy=http://user:***")
		assert.NotContains(t, view, password)
		assert.NotContains(t, view, token)
	}
	assert.Contains(t, operator.refused("apply", "-f", s.file(masked)), "masked join token")
	assert.Contains(t, operator.refused("media", "download", "secret", "--format", "pxe"), "Admin")
	operator.roost("media", "preset", "create", "own", "--proxy", s.proxy)
	assert.Contains(t, s.as("Reader").refused("media", "preset", "create", "another"), "Operator")
}

func TestEveryKindOfImage(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	const config = "apiVersion: v1alpha1\nkind: HostnameConfig\nhostname: built-in\nauto: \"off\"\n"
	s.roost("media", "preset", "create", "pi", "--overlay", "rpi_generic", "--overlay-options", "configTxtAppend: dtoverlay=x")
	s.roost("media", "preset", "create", "cloud", "--platform", "gcp", "--arch", "arm64", "--bootloader", "dual")
	s.roost("media", "preset", "create", "full", "--talos-version", "1.12.6", "--secureboot", "--extensions", "zfs", "--initial-labels", "a=b",
		"--embedded-machine-config-file", s.file(config), "--proxy", s.proxy, "--machine-subnets", "10.1.0.0/16")
	require.Regexp(t, `cloud +arm64 +latest +cloud +gcp\nfull +amd64 +1.12.6 +metal +-\npi +arm64 +latest +sbc +rpi_generic`, s.roost("media", "preset", "list"))

	for _, tt := range []struct{ command, image, holds string }{
		{"media download pi", "metal-arm64.raw.xz", "overlay:\n    image: siderolabs/sbc-raspberrypi\n    name: rpi_generic\n    options:\n        configTxtAppend: dtoverlay=x\n"},
		{"media download cloud", "gcp-arm64.raw.tar.gz", "bootloader: dual-boot"},
		{"media download full", "metal-amd64-secureboot.iso", "hostname: built-in"},
		{"media download full --secureboot=false --arch arm64 --extensions drbd", "metal-arm64.iso", "officialExtensions:\n            - siderolabs/drbd\n"},
		{"media download full --initial-labels c=d", "metal-amd64-secureboot.iso", "key: 12\n          value: |\n            machineLabels:\n                c: d\n"},
		{"media download full --proxy other.test:8080", "metal-amd64-secureboot.iso", "https_proxy=http://other.test:8080\n"},
		{"download iso --arch arm64 --extensions intel-ucode --extensions zfs", "metal-arm64.iso", "siderolabs/intel-ucode"},
		{"download AWS", "aws-amd64.raw.xz", "jointoken="},
		{"download rock64", "metal-arm64.raw.xz", "name: rock64"},
	} {
		image := s.download(strings.Fields(tt.command)...)
		assert.Equal(t, tt.image, image.name, tt.command)
		assert.Contains(t, s.schematic(image), tt.holds, tt.command)
	}
	assert.Contains(t, s.refused("media", "download", "pi", "--format", "iso"), "only from a raw disk image")
	assert.Contains(t, s.refused("media", "download", "full", "--format", "vhd"), "iso, raw, qcow2 or pxe")
	assert.Contains(t, s.refused("media", "preset", "create", "x", "--overlay", "rpi_generc"), "did you mean rpi_generic")
	assert.Contains(t, s.refused("media", "preset", "create", "x", "--overlay", "rock64", "--platform", "aws"), "both a cloud and")
	assert.Contains(t, s.run("media", "download", "full", "--format", "pxe", extra, "quiet").stderr, "these media have no proxy")

	m := s.boot(s.download("media", "download", "full"), sim.Hardware{SecureBoot: true})
	s.AwaitMachines(inPool+",a=b", 1)
	assert.Equal(t, "built-in", m.State().Hostname, "the embedded config is not hidden by the one with the trust root")
	s.sync(m, "v1.12.6", "")
	s.settle()
	assert.Equal(t, "built-in", m.State().Hostname, "nor dropped by the cluster's config")

	dir := filepath.Join(t.TempDir(), "new")
	r := s.run("media", "download", "full", "--output", dir+"/")
	require.Equal(t, filepath.Join(dir, "full-v1.12.6-metal-amd64-secureboot.iso")+"\n", r.stdout)
	assert.Contains(t, r.stderr, "100%  1.0 MiB of 1.0 MiB\n")
	assert.Contains(t, r.stderr, "it matches the factory's SHA-256\n")
	assert.NotContains(t, r.stderr, "\r")
	files, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Len(t, files, 1)
}

func TestCreateSchematicRefusesWhatUsersMayNotSet(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	schematic, err := s.Admin.Management().CreateSchematic(t.Context(), &client.Preset{GrpcTunnel: omni.GrpcTunnelMode_ENABLED}, map[uint8]string{0x0d: "mine"})
	require.NoError(t, err)
	require.True(t, schematic.GRPCTunnel)
	require.Contains(t, schematic.YAML, "key: 13\n          value: mine")
	require.Contains(t, s.fetch(schematic.PXEURL), "INSTALLER_META_BASE64=")

	revoked := s.roost("jointoken", "create", "old")
	s.roost("jointoken", "revoke", revoked, "--force")
	for want, request := range map[string]*management.CreateSchematicRequest{
		"0x10 is not for users":       {MetaValues: map[uint32]string{0x10: "identity"}},
		"0x10c is not for users":      {MetaValues: map[uint32]string{0x10c: ""}},
		"holds the initial labels":    {MetaValues: map[uint32]string{0x0c: "["}},
		"second siderolink.api":       {ExtraKernelArgs: []string{"quiet siderolink.api=https://other"}},
		"uses only the image factory": {ImageFactoryUrl: s.proxy},
		"no such tunnel mode":         {SiderolinkGrpcTunnelMode: 7},
		"no boot loader":              {Bootloader: 7},
		"not name a kind of media":    {MediaId: "../versions"},
		"is in the image":             {Overlay: &management.CreateSchematicRequest_Overlay{Name: "rock64", Image: "acme/other"}},
		"revoked":                     {JoinToken: revoked},
	} {
		_, err := management.NewManagementServiceClient(s.Admin.Conn()).CreateSchematic(t.Context(), request)
		assert.ErrorContains(t, err, want)
	}
}
