// Package edges tests that templates, Terraform, the operator, the web and import agree: on what
// they store for a cluster, and on what they say about it.
package edges

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	kube "sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/yaml"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/app/cli"
	"github.com/roostmetal/roost/internal/app/operator/v1alpha1"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/testkit/logintest"
	"github.com/roostmetal/roost/internal/testkit/servertest"
	"github.com/roostmetal/roost/internal/testkit/testtool"
)

// site is a Roost, and the ways to reach it.
type site struct {
	t       *testing.T
	roost   *servertest.Server
	network *sim.Network
	home    string
}

func newSite(t *testing.T) *site {
	return &site{t: t, roost: servertest.Start(t), network: sim.NewNetwork(), home: t.TempDir()}
}

// boot powers on machines, and waits until they are all the free ones.
func (s *site) boot(count int) []*sim.Machine {
	machines := s.roost.Boot(sim.Options{Count: count, Speed: 40, TimerSpeed: 10, Network: s.network})
	s.roost.AwaitMachines(resource.LabelReadyToUse+","+resource.LabelAvailable, count)
	return machines
}

func (s *site) file(text string) string {
	path := filepath.Join(s.t.TempDir(), "file.yaml")
	require.NoError(s.t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// cli runs the command line, which must end with a status, and returns all that it printed.
func (s *site) cli(want int, args ...string) string {
	s.t.Helper()
	var out testtool.Transcript
	ctx := cli.WithGetenv(s.t.Context(), func(name string) string {
		if name == "HOME" {
			return s.home
		}
		return s.roost.Env[name]
	})
	require.Equal(s.t, want, cli.Main(ctx, args, nil, &out, &out), &out)
	return out.String()
}

// browser signs an administrator in to the web.
func (s *site) browser() *logintest.Browser {
	return logintest.SignIn(s.t, s.roost, "admin@example.com", "Admin")
}

// command returns a program that talks to this Roost, and is interrupted when ctx ends.
func (s *site) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env, cmd.WaitDelay = []string{"HOME=" + s.home, "PATH=" + os.Getenv("PATH")}, 10*time.Second
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	for name, value := range s.roost.Env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	return cmd
}

// workspace is a directory of Terraform files.
type workspace struct {
	*site
	dir string
}

func (s *site) terraform() *workspace {
	testtool.Program(s.t, "tofu")
	w, plugins := &workspace{s, s.t.TempDir()}, s.t.TempDir()
	require.NoError(s.t, os.Symlink(testtool.Binary(s.t, "terraform-provider-roost"), filepath.Join(plugins, "terraform-provider-roost")))
	// An override needs no init, so no registry is asked.
	settings := fmt.Sprintf("provider_installation {\n  dev_overrides {\n    \"roostmetal/roost\" = %q\n  }\n}\n", plugins)
	require.NoError(s.t, os.WriteFile(filepath.Join(s.home, ".tofurc"), []byte(settings), 0o600))
	w.write("providers.tf", "terraform {\n  required_providers {\n    roost = { source = \"roostmetal/roost\" }\n  }\n}\n")
	return w
}

func (w *workspace) write(name, text string) {
	require.NoError(w.t, os.WriteFile(filepath.Join(w.dir, name), []byte(text), 0o600))
}

// exits runs OpenTofu, which must end with a status. It returns the output on one line, since
// OpenTofu wraps its messages.
func (w *workspace) exits(want int, args ...string) string {
	w.t.Helper()
	ctx, cancel := context.WithTimeout(w.t.Context(), testtool.Patience)
	defer cancel()
	cmd := w.command(ctx, testtool.Program(w.t, "tofu"), args...)
	cmd.Dir, cmd.Env = w.dir, append(cmd.Env, "TF_CLI_ARGS=-no-color", "TF_INPUT=0")
	out, _ := cmd.CombinedOutput()
	require.Equal(w.t, want, cmd.ProcessState.ExitCode(), string(out))
	return strings.Join(strings.Fields(string(out)), " ")
}

func (w *workspace) apply() string {
	w.t.Helper()
	return w.exits(0, "apply", "-auto-approve")
}

// namespace holds the OmniClusters and their Secrets.
const namespace = "default"

// management is a Kubernetes API server, and an operator that runs against it.
type management struct {
	*site
	api kube.Client
}

func (s *site) operator() *management {
	ctrllog.SetLogger(ctrllog.Log.WithSink(ctrllog.NullLogSink{})) // or a late start prints a stack trace
	cluster := &envtest.Environment{
		UseExistingCluster: new(false), ControlPlaneStartTimeout: 3 * time.Minute, ControlPlaneStopTimeout: time.Minute,
		CRDInstallOptions: envtest.CRDInstallOptions{Paths: []string{filepath.Join(testtool.Root(), "deploy/helm/roost-operator/crds")}, MaxTime: testtool.Patience},
	}
	cluster.ControlPlane.Etcd = &envtest.Etcd{Path: testtool.Program(s.t, "etcd")}
	cluster.ControlPlane.KubectlPath = testtool.Program(s.t, "kubectl")
	cluster.ControlPlane.GetAPIServer().Path = testtool.Program(s.t, "kube-apiserver")
	program := testtool.Binary(s.t, "roost-operator")
	config, err := cluster.Start()
	s.t.Cleanup(func() { assert.NoError(s.t, cluster.Stop()) })
	require.NoError(s.t, err)
	scheme := runtime.NewScheme()
	v1alpha1.AddToScheme(scheme)
	api, err := kube.New(config, kube.Options{Scheme: scheme})
	require.NoError(s.t, err)

	operator := s.command(s.t.Context(), program, "--kubeconfig="+s.file(string(cluster.KubeConfig)),
		"--kubeconfig-namespace="+namespace, "--leader-elect=false", "--health-probe-bind-address=0")
	operator.Stderr = s.t.Output()
	require.NoError(s.t, operator.Start())
	s.t.Cleanup(func() { _ = operator.Wait() }) // it is interrupted as the test ends
	return &management{s, api}
}

// apply creates an OmniCluster from the YAML of its spec, or replaces the spec of one.
func (m *management) apply(name, spec string) {
	m.t.Helper()
	testtool.AwaitNoError(m.t, "Kubernetes to take the OmniCluster", func() error {
		cluster := m.cluster(name)
		cluster.Name, cluster.Namespace, cluster.Spec = name, namespace, v1alpha1.ClusterSpec{}
		require.NoError(m.t, yaml.UnmarshalStrict([]byte(spec), &cluster.Spec))
		if cluster.UID == "" {
			return m.api.Create(m.t.Context(), cluster)
		}
		return m.api.Update(m.t.Context(), cluster) // it may conflict with the operator's status
	})
}

// cluster returns an OmniCluster, which has no UID if it does not exist.
func (m *management) cluster(name string) *v1alpha1.OmniCluster {
	cluster := new(v1alpha1.OmniCluster)
	require.NoError(m.t, kube.IgnoreNotFound(m.api.Get(m.t.Context(), kube.ObjectKey{Namespace: namespace, Name: name}, cluster)))
	return cluster
}

// awaitReason waits until Ready has a reason for the present spec, and returns its message.
func (m *management) awaitReason(name, reason string) (message string) {
	m.t.Helper()
	testtool.AwaitNoError(m.t, "the OmniCluster to be "+reason, func() error {
		cluster := m.cluster(name)
		ready := meta.FindStatusCondition(cluster.Status.Conditions, v1alpha1.Ready)
		if ready == nil || ready.Reason != reason || ready.ObservedGeneration != cluster.Generation {
			return fmt.Errorf("its conditions are %+v", cluster.Status.Conditions)
		}
		message = ready.Message
		return nil
	})
	return message
}
