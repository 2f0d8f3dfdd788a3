package nodeconfig

import (
	"bytes"
	"encoding/base64"
	"io/fs"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/roostmetal/roost/internal/testkit/testtool"
)

const worker = `version: v1alpha1
machine: {type: worker, ca: {crt: YQ==}, install: {disk: /dev/sda}, %}
cluster: {controlPlane: {endpoint: "https://cluster.test:6443"}}
`

func workerWith(fields string) []byte { return []byte(strings.Replace(worker, "%", fields, 1)) }

func check(data []byte, v Version) error {
	c, err := Parse(data, v)
	if err != nil {
		return err
	}
	return c.Validate(true)
}

// talosctlIn returns a function that runs talosctl in dir.
func talosctlIn(t *testing.T, dir string) func(...string) (string, error) {
	program := testtool.Program(t, "talosctl")
	return func(args ...string) (string, error) {
		cmd := exec.CommandContext(t.Context(), program, args...)
		cmd.Dir, cmd.Env = dir, []string{"HOME=" + dir}
		output, err := cmd.CombinedOutput()
		return string(output), err
	}
}

// patchesIn finds the patches in a template or a patch file.
func patchesIn(value any) (patches []tree) {
	switch value := value.(type) {
	case tree:
		_, machine := value["machine"].(tree)
		if _, cluster := value["cluster"].(tree); machine || cluster {
			return []tree{value}
		}
		return append(patchesIn(value["patches"]), patchesIn(value["inline"])...)
	case []any:
		for _, item := range value {
			patches = append(patches, patchesIn(item)...)
		}
	}
	return patches
}

func TestKnowsTheKeysOfRealPatches(t *testing.T) {
	checked := 0
	require.NoError(t, filepath.WalkDir(testtool.Shared(t, "samples", "templates"), func(path string, _ fs.DirEntry, err error) error {
		data, _ := os.ReadFile(path) // a directory has no patches
		for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
			var document tree
			if decoder.Decode(&document) != nil {
				break
			}
			for _, patch := range patchesIn(document) {
				text, _ := yaml.Marshal(patch)
				_, refusal := Parse(text, "v1.12.6")
				require.NoError(t, refusal, path)
				checked++
			}
		}
		return err
	}))
	require.Greater(t, checked, 10)
}

func TestAgreesWithTalosctl(t *testing.T) {
	dir := t.TempDir()
	talosctl := talosctlIn(t, dir)
	generate := func(contract Version, kind string) string {
		output, err := talosctl("gen", "config", "lab", "https://cluster.test:6443", "--with-secrets", "secrets.yaml",
			"--talos-version", string(contract), "--output-types", kind, "--output", "out.yaml", "--force")
		require.NoError(t, err, output)
		data, err := os.ReadFile(filepath.Join(dir, "out.yaml"))
		require.NoError(t, err)
		require.NoError(t, check(data, contract), "%s %s", contract, kind)
		return string(data)
	}
	output, err := talosctl("gen", "secrets")
	require.NoError(t, err, output)
	generate("v1.9.6", "controlplane")
	generate("v1.11.6", "worker")
	base, controlPlane := generate("v1.12.6", "worker"), generate("v1.12.6", "controlplane")
	require.Error(t, check([]byte(controlPlane), "v1.11.6"))

	under := func(section, text string) string {
		return strings.Replace(base, "\n"+section+"\n", "\n"+section+"\n"+text+"\n", 1)
	}
	document := func(text string) string { return base + "---\napiVersion: v1alpha1\n" + text + "\n" }
	for name, config := range map[string]string{
		"sysctls":             under("machine:", "    sysctls: {vm.nr_hugepages: 1024}"),
		"modules":             under("machine:", "    kernel: {modules: [{name: nvidia, parameters: [a=b]}]}"),
		"files":               under("machine:", "    files: [{path: /var/a, op: create, content: a, permissions: 0o644}]"),
		"encryption":          under("machine:", "    systemDiskEncryption: {state: {provider: luks2, keys: [{slot: 0, nodeID: {}}]}}"),
		"misspelt key":        under("machine:", "    sysctl: {}"),
		"misplaced key":       under("cluster:", "    nodeLabels: {a: b}"),
		"etcd on a worker":    under("cluster:", "    etcd: {advertisedSubnets: [10.0.0.0/8]}"),
		"twin manifests":      under("cluster:", "    inlineManifests: [{name: a, contents: x}, {name: a, contents: y}]"),
		"both kernel args":    under("    install:", "        extraKernelArgs: [quiet]"),
		"selector":            under("    install:", "        diskSelector: {size: '>= 100GB', type: nvme}"),
		"selected by name":    under("    install:", "        diskSelector: {name: sda}"),
		"selector's size":     under("    install:", "        diskSelector: {size: large}"),
		"cni":                 under("    network:", "        cni: {name: none}"),
		"unknown cni":         under("    network:", "        cni: {name: cilium}"),
		"control plane's cni": strings.Replace(controlPlane, "dnsDomain:", "cni: {name: cilium}\n        dnsDomain:", 1),
		"no disk":             strings.Replace(base, "disk: /dev/sda", "disk: ''", 1),
		"two host names":      strings.Replace(base, "auto: stable", "hostname: a\nauto: stable", 1),
		"static host name":    strings.Replace(base, "auto: stable", "hostname: a\nauto: 'off'", 1),
		"link":                document("kind: SideroLinkConfig\napiUrl: https://roost.test/?jointoken=a"),
		"link over http":      document("kind: SideroLinkConfig\napiUrl: http://roost.test"),
		"link with a path":    document("kind: SideroLinkConfig\napiUrl: https://roost.test/api"),
		"log without a port":  document("kind: KmsgLogConfig\nname: a\nurl: tcp://roost.test"),
		"log without a name":  document("kind: KmsgLogConfig\nurl: tcp://roost.test:1"),
		"sink without a port": document("kind: EventSinkConfig\nendpoint: roost.test"),
		"route":               document("kind: LinkConfig\nname: eth0\nroutes: [{gateway: 10.0.0.1}]"),
		"kind of 1.13":        document("kind: KubeSpanConfig\nenabled: true"),
		"duplicate":           document("kind: HostnameConfig\nauto: stable"),
		"empty document":      base + "---\n---\n# nothing\n",
		"stray braces":        base + "---\n{}\n",
	} {
		require.NotEqual(t, base, config, name)
		require.NoError(t, os.WriteFile(filepath.Join(dir, "case.yaml"), []byte(config), 0o600))
		output, theirs := talosctl("validate", "--mode", "metal", "--config", "case.yaml")
		if ours := check([]byte(config), "v1.12.6"); (ours == nil) != (theirs == nil) {
			t.Errorf("%s: the simulator says %v, talosctl says %s", name, ours, output)
		}
	}
}

func TestRebootReasons(t *testing.T) {
	base, err := Load(workerWith("features: {rbac: true}"), "v1.11.6")
	require.NoError(t, err)
	for fields, want := range map[string]string{
		"features: {rbac: true, kubePrism: {port: 1}}, sysctls: {a: b}": "",
		"features: {rbac: true}, env: {A: b}, token: a":                 "machine.env machine.token",
		"nodeLabels: {a: b}": "machine.features.rbac",
	} {
		next, err := Load(workerWith(fields), "v1.11.6")
		require.NoError(t, err)
		require.Equal(t, want, strings.Join(base.RebootReasons(next), " "))
	}
}

func TestUpgradeWindow(t *testing.T) {
	for running, ok := range map[Version]bool{"v1.9.6": false, "v1.10.0": true, "v1.13.9": true, "v1.14.0-rc.1": false} {
		require.Equal(t, ok, Version("v1.12.6").CheckUpgradeFrom(running) == nil, running)
	}
}

func TestDiskSelector(t *testing.T) {
	disk := Disk{Size: 256e9, Transport: "usb", Serial: "S.1", BusPath: "/pci/1/2"}
	for text, want := range map[string]bool{
		"{size: 256GB}": true, "{size: '> 256GB'}": false, "{size: '<= 256GB'}": true, "{size: '>=1TB'}": false,
		"{serial: S.1}": true, "{serial: S..}": false, "{busPath: '/pci/*'}": true, "{type: ssd}": true, "{type: nvme}": false,
	} {
		var selector DiskSelector
		require.NoError(t, yaml.Unmarshal([]byte(text), &selector))
		require.Equal(t, want, selector.Matches(disk), text)
	}
	for _, unfit := range []Disk{{}, {Transport: "sata", CDROM: true}, {Transport: "sata", ReadOnly: true}} {
		require.False(t, new(DiskSelector).Matches(unfit))
	}
}

func packed(t testing.TB, config string) string {
	encoder, err := zstd.NewWriter(nil)
	require.NoError(t, err)
	return base64.StdEncoding.EncodeToString(encoder.EncodeAll([]byte(config), nil))
}

func TestConfigOnTheCommandLine(t *testing.T) {
	sink := func(host string) string {
		return packed(t, "apiVersion: v1alpha1\nkind: EventSinkConfig\nendpoint: "+host+":1")
	}
	early, inline := " talos.config.early="+sink("early"), sink("inline")
	load := func(text string) *Config {
		c, err := ParseCmdline(text).Config("v1.12.6")
		require.NoError(t, err)
		return c
	}
	require.Equal(t, "early:1", load(early).EventSink)
	require.Equal(t, "inline:1", load("talos.config.inline="+inline[:9]+early+"\ntalos.config.inline="+inline[9:]).EventSink)
	require.True(t, load("talos.config.inline="+inline+" talos.config.early="+packed(t, string(workerWith("")))).Complete())
	require.Nil(t, load("quiet"))
}

func FuzzParse(f *testing.F) {
	f.Add(workerWith("network: {interfaces: [{routes: [{gateway: 10.0.0.1}], vlans: [{}]}]}"))
	f.Add([]byte("version: v1alpha1\nmachine: {install: {diskSelector: {size: '> 1GB', model: 'a*'}}}"))
	f.Add([]byte("apiVersion: v1alpha1\nkind: NetworkRuleConfig\nname: a\nportSelector: {ports: [1-2], protocol: tcp}"))
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, v := range []Version{"v1.9.6", "v1.14.0"} {
			c, err := Load(data, v)
			if err != nil {
				continue
			}
			require.Equal(t, c.Complete(), c.Machine != nil && c.Cluster != nil, "a machine relies on this")
			_ = c.ValidateOnNode(true, []Disk{{Transport: "sata"}})
			c.RebootReasons(c)
			c.DefaultGateways()
			c.Admits(netip.IPv6Loopback(), 1)
		}
	})
}

func FuzzCmdline(f *testing.F) {
	f.Add("talos.environment=a=b talos.config.inline=" + packed(f, string(workerWith(""))))
	f.Fuzz(func(t *testing.T, text string) {
		cmdline := ParseCmdline(text).Truncated()
		require.LessOrEqual(t, len(cmdline.String()), MaxCmdline)
		cmdline.Environment()
		if c, err := cmdline.Config("v1.12.6"); err != nil {
			require.Nil(t, c)
		}
	})
}
