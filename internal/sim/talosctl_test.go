package sim_test

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/sim/pki"
	"github.com/roostmetal/roost/internal/testkit/testtool"
)

func TestTalosctlJudgesTheAPI(t *testing.T) {
	program := testtool.Program(t, "talosctl")
	l := newLab(t)
	n := l.cluster(1, sim.Options{})[0]
	admin, encode, state := must(l.authority().Issue(pki.Subject{Organizations: []string{"os:admin"}, Usage: pki.Client})), base64.StdEncoding.EncodeToString, n.State()
	path := filepath.Join(t.TempDir(), "talosconfig")
	require.NoError(t, os.WriteFile(path, fmt.Appendf(nil, "context: lab\ncontexts: {lab: {endpoints: [%q], nodes: [%s], ca: %s, crt: %s, key: %s}}",
		n.expose(50000), state.Address, encode(l.os.Cert), encode(admin.Cert), encode(admin.Key)), 0o600))

	for _, tt := range [][2]string{
		{"version", `(?s)Server:.*Tag: +v1.12.6.*RBAC`},
		{"get disks", `sda +1 +256 GB +false +sata`},
		{"get machinestatus", `machine +\d+ +running +true`},
		{"get mc v1alpha1 -o yaml", `kind: TrustedRootsConfig`},
		{"get nodeaddresses current -o json", state.LinkAddress.String() + "/64"},
		{"get rd", `linkstatuses.net.talos.dev`},
		{"logs etcd", `It is healthy`},
		{"dmesg", `kern: +info: .*Kernel command line`},
		{"service", `etcd +Running +OK`},
		{"etcd members", state.Hostname + ` +https://` + state.Address.String() + `:2380`},
		{"etcd status", `21 MB`},
		{"kubeconfig -", `current-context: "admin@lab"`},
		{"reboot --wait=false", `^$`},
	} {
		output, err := run(t, "", program, append(strings.Fields(tt[0]), "--talosconfig", path)...)
		require.NoError(t, err, "%s: %s", tt[0], output)
		require.Regexp(t, tt[1], output, tt[0])
	}
	n.awaitBoot(2, sim.StageRunning)
}

func TestAClusterFromTalosctlsOwnConfig(t *testing.T) {
	program := testtool.Program(t, "talosctl")
	l := newLab(t)
	dir := t.TempDir()
	talosctl := func(args ...string) error {
		output, err := run(t, "", program, args...)
		if err != nil {
			return fmt.Errorf("%w: %s", err, output)
		}
		return nil
	}
	require.NoError(t, talosctl("gen", "config", "lab", "https://172.24.0.2:6443", "--output", dir, "--with-docs=false", "--with-examples=false",
		"--install-image", l.installer("v1.12.6"), "--additional-sans", "127.0.0.1", "--config-patch", l.trustDocument()))
	nodes := l.start(sim.Options{Count: 2})
	for i, file := range []string{"controlplane.yaml", "worker.yaml"} {
		nodes[i].insecure()
		require.NoError(t, talosctl("apply-config", "--insecure", "--nodes", nodes[i].expose(50000), "--file", filepath.Join(dir, file)))
	}
	address := nodes[0].expose(50000)
	l.eventually("talosctl bootstrap", func() bool {
		return nodes[0].State().Boots == 2 && talosctl("bootstrap", "--talosconfig", filepath.Join(dir, "talosconfig"), "-e", address, "-n", "127.0.0.1") == nil
	})
	nodes[0].awaitReady()
	nodes[1].awaitReady()
}
