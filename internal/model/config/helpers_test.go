package config

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/internal/testkit/testtool"
	"github.com/roostmetal/roost/internal/util/yamlfile"
)

// fixedSecrets look like nothing, but give stable output. Each holds "s3cret" for leak checks.
func fixedSecrets() *Secrets {
	pair := func(name string) KeyPair { return KeyPair{PEM(name + " certificate"), PEM("s3cret " + name)} }
	return &Secrets{
		Cluster:    ClusterIdentity{ID: "cluster-id", Secret: "s3cret-cluster"},
		Kubernetes: KubernetesSecrets{BootstrapToken: "s3cret.bootstrap", SecretboxEncryptionSecret: "s3cret-box"},
		Trustd:     TrustdSecrets{Token: "s3cret.trustd"},
		Certs: Certificates{
			Etcd: pair("etcd"), Kubernetes: pair("k8s"), Aggregator: pair("aggregator"), OS: pair("os"),
			ServiceAccount: PrivateKey{PEM("s3cret account")},
		},
	}
}

// input is a control plane of a cluster on that Talos minor.
func input(tb testing.TB, minor int, patches ...string) Input {
	tb.Helper()
	talos := version.Version{Major: 1, Minor: minor, Patch: 6}
	in := Input{
		Cluster: "prod", Endpoint: "https://[fdae:41e4:649b:9303::1]:10000",
		Contract: version.ContractFor(talos), Renderer: CurrentRenderer, Talos: talos,
		Kubernetes: AllComponents(version.MustParse("1.32.4")), ControlPlane: true, Secrets: fixedSecrets(),
		Install: Install{Disk: "/dev/sda", Image: "factory.test/installer/abc:v1"},
		Link: Link{
			APIURL:    "https://roost.test:8443/?jointoken=s3cret-join&grpc_tunnel=true",
			EventSink: "[fdae:41e4:649b:9303::1]:8090",
			KernelLog: "tcp://[fdae:41e4:649b:9303::1]:8092",
		},
	}
	for i, text := range patches {
		patch, err := ParsePatch(fmt.Sprintf("p%d.yaml", i+1), []byte(text))
		require.NoError(tb, err)
		in.Patches = append(in.Patches, patch)
	}
	return in
}

func render(tb testing.TB, in Input) *Rendered {
	tb.Helper()
	rendered, err := Render(in)
	require.NoError(tb, err)
	return rendered
}

func parsed(tb testing.TB, data []byte) documents {
	tb.Helper()
	ds, err := parseDocuments(data)
	require.NoError(tb, err)
	return ds
}

// show gives the value at a dotted path of the main document as YAML, or "" if it is absent.
func show(tb testing.TB, data []byte, path string) string {
	tb.Helper()
	v := parsed(tb, data)[0].at(strings.Split(path, ".")...)
	if v == nil {
		return ""
	}
	return strings.TrimSpace(string(documents{v}.encode()))
}

// doc starts a document of a kind.
func doc(kind string) string { return "apiVersion: v1alpha1\nkind: " + kind + "\n" }

// judge runs talosctl in a directory of its own. None of the commands used has a network.
type judge struct {
	tb           testing.TB
	program, dir string
}

func newJudge(tb testing.TB) judge {
	tb.Helper()
	return judge{tb, testtool.Program(tb, "talosctl"), tb.TempDir()}
}

func (j judge) file(name string, data []byte) string {
	j.tb.Helper()
	path := filepath.Join(j.dir, name)
	require.NoError(j.tb, os.WriteFile(path, data, 0o600))
	return path
}

func (j judge) run(args ...string) ([]byte, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(j.tb.Context(), j.program, args...)
	cmd.Dir, cmd.Stderr, cmd.Env = j.dir, &stderr, []string{"HOME=" + j.dir}
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("talosctl %s: %w: %s", args[0], err, &stderr)
	}
	return out, nil
}

func (j judge) patch(config []byte, patches ...string) ([]byte, error) {
	args := []string{"machineconfig", "patch", j.file("config.yaml", config)}
	for i, patch := range patches {
		args = append(args, "--patch", "@"+j.file(fmt.Sprint("patch", i), []byte(patch)))
	}
	return j.run(args...)
}

// normal returns a config as talosctl writes it after reading it, which is how a node sees it.
func (j judge) normal(config []byte) []byte {
	j.tb.Helper()
	out, err := j.patch(config, "machine: {}")
	require.NoError(j.tb, err)
	return out
}

func (j judge) validate(config []byte) error {
	_, err := j.run("validate", "--mode", "metal", "--config", j.file("config.yaml", config))
	return err
}

// requireSame compares two configs whatever their layout and key order.
func requireSame(tb testing.TB, want, got []byte) {
	tb.Helper()
	require.Equal(tb, string(parsed(tb, want).encode()), string(parsed(tb, got).encode()))
}

// trialOfNew is Trial for a new cluster, without the facts.
func trialOfNew(talos, kubernetes version.Version, controlPlane bool, patches []*Patch) (yamlfile.Problems, error) {
	_, warnings, err := Trial(version.ContractFor(talos), talos, kubernetes, controlPlane, patches)
	return warnings, err
}
