package sim_test

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/sim/kubeapi"
	"github.com/roostmetal/roost/internal/testkit/testtool"
	pb "github.com/roostmetal/roost/proto/talos/machine"
	res "github.com/roostmetal/roost/proto/talos/resources"
)

// clientset goes through the link with the machine's own kubeconfig.
func (n node) clientset() *kubernetes.Clientset {
	config := must(clientcmd.RESTConfigFromKubeConfig(n.admin().kubeconfig()))
	config.QPS = -1
	config.Dial = func(ctx context.Context, _, _ string) (net.Conn, error) { return n.dial(ctx, 6443) }
	return kubernetes.NewForConfigOrDie(config)
}

func (n node) kubeNode(api *kubernetes.Clientset) *corev1.Node {
	found, _ := api.CoreV1().Nodes().Get(n.l.ctx, n.State().Hostname, metav1.GetOptions{})
	return found
}

func TestRule28KubernetesLagsBehindTheConfig(t *testing.T) {
	l := newLab(t)
	manifest := func(value string) string {
		return `inlineManifests: [{name: mine, contents: "{apiVersion: v1, kind: ConfigMap, metadata: {name: mine}, data: {key: ` + value + `}}"}]`
	}
	n := l.configured(1, sim.Options{Speed: 1.5}, spec{cluster: manifest("old")})[0]
	n.bootstrap()
	n.awaitReady()
	c, api := n.admin(), n.clientset()
	pod := func() *corev1.Pod {
		found, _ := api.CoreV1().Pods("kube-system").Get(l.ctx, "kube-apiserver-"+n.State().Hostname, metav1.GetOptions{})
		return found
	}
	require.Equal(t, "1", pod().Annotations["talos.dev/config-version"])

	require.NoError(t, c.apply(l.config(spec{kubernetes: "v1.33.0", cluster: manifest("new")}), noReboot))
	require.Equal(t, "v1.32.4", n.kubeNode(api).Status.NodeInfo.KubeletVersion)
	var desired res.KubeletSpecSpec
	require.NoError(t, c.get(res.NamespaceK8s, res.TypeKubeletSpec, res.IDKubeletSpec, &desired))
	require.Contains(t, desired.GetImage(), "v1.33.0")

	l.eventually("the new kubelet", func() bool { return n.kubeNode(api).Status.NodeInfo.KubeletVersion == "v1.33.0" })
	l.eventually("the new API server", func() bool { return pod().Annotations["talos.dev/config-version"] == "2" })
	l.eventually("its version", func() bool {
		served, err := api.Discovery().ServerVersion() // the old server may end in mid-answer
		return err == nil && served.GitVersion == "v1.33.0"
	})
	require.Equal(t, "old", must(api.CoreV1().ConfigMaps("default").Get(l.ctx, "mine", metav1.GetOptions{})).Data["key"])
	proxy := must(api.AppsV1().DaemonSets("kube-system").Get(l.ctx, "kube-proxy", metav1.GetOptions{}))
	require.Contains(t, proxy.Spec.Template.Spec.Containers[0].Image, "v1.32.4")
	var offered res.ManifestSpec
	require.NoError(t, c.get(res.NamespaceControlPlane, res.TypeManifest, "10-kube-proxy", &offered))
	require.Contains(t, offered.String(), "v1.33.0")
}

func TestNodesNeedACNI(t *testing.T) {
	const none = "network: {cni: {name: none}}"
	for name, cluster := range map[string]string{
		"inline": none + `, inlineManifests: [{name: cni, contents: "{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: cilium, namespace: kube-system}}"}]`,
		"custom": "network: {cni: {name: custom, urls: [https://cni.invalid/cni.yaml]}}",
		"later":  none,
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t)
			n := l.configured(1, sim.Options{}, spec{cluster: cluster})[0]
			n.bootstrap()
			if cluster == none {
				api := n.clientset()
				l.eventually("the node", func() bool { return n.kubeNode(api).Name != "" })
				l.never("it became ready", func() bool { return n.State().Ready })
				require.Equal(t, corev1.ConditionFalse, kubeapi.NodeReadiness(n.kubeNode(api)))
				must(api.AppsV1().DaemonSets("default").Create(l.ctx, &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Name: "calico-node"}}, metav1.CreateOptions{}))
			}
			n.awaitReady()
		})
	}
}

func TestWorkerWithoutDiscoveryNeedsTheEndpoint(t *testing.T) {
	l := newLab(t)
	plane := l.cluster(1, sim.Options{})[0]
	worker := l.configured(1, sim.Options{}, spec{worker: true, cluster: "discovery: {enabled: false}"})[0]
	worker.awaitStage(sim.StageRunning)
	l.never("it joined", func() bool { return worker.State().Ready })
	go plane.relay(l.listen(10000), 6443)
	worker.awaitReady()

	api := plane.clientset()
	worker.PowerOff()
	l.eventually("the node to be given up", func() bool { return kubeapi.NodeReadiness(worker.kubeNode(api)) == corev1.ConditionUnknown })
}

func TestUpgradeDrainsAndUncordons(t *testing.T) {
	l := newLab(t)
	api := l.cluster(1, sim.Options{})[0].clientset()
	worker := l.configured(1, sim.Options{}, spec{worker: true})[0]
	worker.awaitReady()
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "app"}, Spec: corev1.PodSpec{NodeName: worker.State().Hostname}}
	must(api.CoreV1().Pods("default").Create(l.ctx, pod, metav1.CreateOptions{}))
	changes := must(api.CoreV1().Nodes().Watch(l.ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + pod.Spec.NodeName}))
	defer changes.Stop()

	must(worker.admin().Upgrade(l.ctx, &pb.UpgradeRequest{Image: l.installer("v1.12.7")}))
	for _, cordoned := range []bool{true, false} {
		for (<-changes.ResultChan()).Object.(*corev1.Node).Spec.Unschedulable != cordoned {
			continue
		}
	}
	require.True(t, apierrors.IsNotFound(errorOf(api.CoreV1().Pods("default").Get(l.ctx, "app", metav1.GetOptions{}))))
}

func run(t *testing.T, stdin, program string, args ...string) (string, error) {
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Env, cmd.Stdin = []string{"HOME=" + t.TempDir()}, strings.NewReader(stdin)
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func TestKubectlJudgesTheLightAPI(t *testing.T) {
	program := testtool.Program(t, "kubectl")
	l := newLab(t)
	n := l.cluster(1, sim.Options{})[0]
	path, name, address := filepath.Join(t.TempDir(), "kubeconfig"), n.State().Hostname, n.expose(6443)
	require.NoError(t, os.WriteFile(path, n.admin().kubeconfig(), 0o600))
	kubectl := func(stdin, args string) string {
		output, err := run(t, stdin, program, append(strings.Fields(args), "--kubeconfig", path, "--server", "https://"+address)...)
		require.NoError(t, err, output)
		return output
	}
	require.Regexp(t, name+` +Ready +control-plane +\S+ +v1.32.4`, kubectl("", "get nodes"))
	require.Contains(t, kubectl("", "get pods -A"), "kube-apiserver-"+name)
	const configMap = "{apiVersion: v1, kind: ConfigMap, metadata: {name: mine}, data: {%s}}"
	kubectl("---\n"+strings.Replace(configMap, "%s", "a: b", 1), "apply --server-side -f -")
	kubectl("---\n"+strings.Replace(configMap, "%s", "c: d", 1), "apply --server-side -f -")
	require.JSONEq(t, `{"c":"d"}`, kubectl("", "get cm mine -o jsonpath={.data}"))
	kubectl("", "drain "+name)
	require.Contains(t, kubectl("", "get node "+name), "Ready,SchedulingDisabled")
	kubectl("", "delete node "+name)
	n.await("the node to be missed", func(s sim.State) bool { return !s.Ready })

	output, err := run(t, "", program, "get", "--raw=/readyz", "--server", "https://"+address, "--insecure-skip-tls-verify", "--token=none")
	require.Error(t, err)
	require.Contains(t, output, "Unauthorized")
}

func TestRealKubeAPIServer(t *testing.T) {
	program := testtool.Program(t, "kube-apiserver")
	l := newLab(t)
	l.serviceAccount.Key = pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(must(rsa.GenerateKey(rand.Reader, 2048)))})
	fleet := l.fleet(sim.Options{KubeAPIServer: program, TimerSpeed: 1, Hardware: sim.Hardware{Installed: true}})
	first := node{fleet.Machines()[0], l}
	first.configure(spec{})
	first.bootstrap()
	// These two have no binary of their own.
	second, worker := l.configured(1, sim.Options{TimerSpeed: 1}, spec{})[0], l.configured(1, sim.Options{TimerSpeed: 1}, spec{worker: true})[0]
	for _, n := range []node{first, second, worker} {
		n.awaitReady()
	}
	api := second.clientset()
	require.NotEmpty(t, must(api.Discovery().ServerVersion()).GitCommit, "only the real one has a commit")
	require.Len(t, must(api.CoreV1().Nodes().List(l.ctx, metav1.ListOptions{})).Items, 3)

	pods := api.CoreV1().Pods("default")
	status := func() (corev1.PodPhase, error) {
		pod, err := pods.Get(l.ctx, "app", metav1.GetOptions{})
		return pod.Status.Phase, err
	}
	must(pods.Create(l.ctx, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "app"},
		Spec:       corev1.PodSpec{NodeName: worker.State().Hostname, Containers: []corev1.Container{{Name: "app", Image: "app"}}},
	}, metav1.CreateOptions{}))
	l.eventually("the pod to run", func() bool { return must(status()) == corev1.PodRunning })
	require.NoError(t, pods.EvictV1(l.ctx, &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: "app"}}))
	l.eventually("the pod to go", func() bool { return apierrors.IsNotFound(errorOf(status())) })

	require.NoError(t, fleet.Close())
	l.eventually("the port to close", func() bool { return !second.reachable(6443) })
}
