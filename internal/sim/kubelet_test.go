package sim_test

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/sim/kubeapi"
	"github.com/roostmetal/roost/internal/sim/pki"
	pb "github.com/roostmetal/roost/proto/talos/machine"
)

// withKubelet adds entries of a flow mapping to machine.kubelet.
func withKubelet(config, entries string) string {
	return strings.Replace(config, "kubelet: {", "kubelet: {"+entries+", ", 1)
}

func (c client) kubelet() *pb.ServiceInfo {
	services := must(c.ServiceList(c.l.ctx, empty)).GetMessages()[0].GetServices()
	return services[slices.IndexFunc(services, func(s *pb.ServiceInfo) bool { return s.GetId() == "kubelet" })]
}

// kubeletStory has a word for each of the kubelet's events, and "ready" where the machine became so.
func (l *lab) kubeletStory() string {
	var words []string
	for _, e := range l.sunk() {
		var service pb.ServiceStateEvent
		var machine pb.MachineStatusEvent
		switch {
		case e.GetData().UnmarshalTo(&machine) == nil && machine.GetStage() == sim.StageRunning && machine.GetStatus().GetReady():
			words = append(words, "ready")
		case e.GetData().UnmarshalTo(&service) != nil || service.GetService() != "kubelet":
		case service.GetHealth().GetHealthy():
			words = append(words, "healthy")
		default:
			words = append(words, strings.ToLower(service.GetAction().String()))
		}
	}
	return strings.Join(words, " ")
}

func TestMachineLooksReadyWhileItsKubeletDiesAgainAndAgain(t *testing.T) {
	l := newLab(t)
	n := l.cluster(1, sim.Options{Speed: 10})[0]
	c, api := n.admin(), n.clientset()

	require.NoError(t, c.apply(withKubelet(l.config(spec{}), "extraArgs: {no-such-flag: x}"), noReboot))
	l.eventually("its second life", func() bool { return strings.Contains(l.kubeletStory(), "waiting running") })
	require.Contains(t, l.kubeletStory(), "preparing running ready waiting running", "it is ready until the kubelet has died")
	require.False(t, c.kubelet().GetHealth().GetHealthy())
	l.eventually("the Node to be given up", func() bool { return kubeapi.NodeReadiness(n.kubeNode(api)) == corev1.ConditionUnknown })

	require.NoError(t, c.apply(withKubelet(l.config(spec{}), "extraArgs: {max_pods: 200}"), noReboot))
	l.eventually("the cure", func() bool { return c.kubelet().GetHealth().GetHealthy() && n.State().Ready })
}

func TestOnlyItsOwnSettingsRestartAKubelet(t *testing.T) {
	l := newLab(t)
	c := l.cluster(1, sim.Options{})[0].admin()
	restarted := func() bool { return strings.Count(l.kubeletStory(), "healthy") > 1 }

	require.NoError(t, c.apply(l.config(spec{machine: "nodeLabels: {a: b}"}), noReboot))
	l.never("a label restarted it", restarted)
	require.NoError(t, c.apply(withKubelet(l.config(spec{}), "extraConfig: {maxPods: 200}"), noReboot))
	l.eventually("the restart", restarted)
}

func TestKubeletWithNoAddressLastsUntilTheNextBoot(t *testing.T) {
	l := newLab(t)
	n := l.cluster(1, sim.Options{})[0]
	c := n.admin()
	started := c.kubelet().GetHealth().GetLastChange().AsTime()

	// The link's address is in the second subnet, and does not count.
	require.NoError(t, c.apply(withKubelet(l.config(spec{}), `nodeIP: {validSubnets: [192.0.2.0/24, "fd00::/8"]}`), noReboot))
	l.never("the old kubelet went", func() bool { return !c.kubelet().GetHealth().GetLastChange().AsTime().Equal(started) })

	n.Reboot()
	n.awaitBoot(2, sim.StageBooting)
	c = n.admin()
	l.never("a kubelet started", func() bool { return c.kubelet().GetState() != "Initialized" })
	require.False(t, n.reachable(6443), "static pods need a kubelet")

	require.NoError(t, c.apply(withKubelet(l.config(spec{}), `nodeIP: {validSubnets: [0.0.0.0/0, "!192.0.2.1"]}`), noReboot))
	n.awaitReady()
}

func TestKubeletKeepsItsCertificateUntilItsOwnConfigDropsTheCA(t *testing.T) {
	l := newLab(t)
	plane := l.cluster(1, sim.Options{})[0]
	worker := l.configured(1, sim.Options{}, spec{worker: true})[0]
	worker.awaitReady()
	alsoAccept := func(ca pki.Pair) string {
		return fmt.Sprintf("acceptedCAs: [{crt: %q}]", base64.StdEncoding.EncodeToString(ca.Cert))
	}
	// etcd's CA must stay as it is, and the lab uses one CA for both.
	old, fresh := l.kubernetes, must(pki.NewAuthority("kubernetes"))
	give := func(n node, s spec) {
		config := l.config(s)
		for from, to := range map[string][]byte{string(old.Cert): fresh.Cert, string(old.Key): fresh.Key} {
			config = strings.Replace(config, base64.StdEncoding.EncodeToString([]byte(from)), base64.StdEncoding.EncodeToString(to), 1)
		}
		require.NoError(t, n.admin().apply(config, noReboot))
	}
	becomes := func(want corev1.ConditionStatus) {
		api := plane.clientset()
		l.eventually("a Node that is "+string(want), func() bool { return kubeapi.NodeReadiness(worker.kubeNode(api)) == want })
	}

	give(worker, spec{worker: true, cluster: alsoAccept(old)})
	give(plane, spec{})
	becomes(corev1.ConditionUnknown)

	worker.Reboot()
	worker.awaitBoot(2, sim.StageRunning)
	l.never("a reboot renewed it", func() bool { return worker.State().Ready })

	give(worker, spec{worker: true})
	becomes(corev1.ConditionTrue)
}

func TestTwoMachinesWithOneNameShareANode(t *testing.T) {
	l := newLab(t)
	api := l.cluster(1, sim.Options{})[0].clientset()
	twins := l.configured(2, sim.Options{TimerSpeed: 100}, spec{worker: true, machine: "network: {hostname: twin}"})
	for _, n := range slices.Concat(twins, twins) {
		n.awaitReady()
		l.eventually("its turn on the Node", func() bool { return n.kubeNode(api).Status.NodeInfo.SystemUUID == n.UUID() })
	}
	require.Len(t, must(api.CoreV1().Nodes().List(l.ctx, metav1.ListOptions{})).Items, 2)
}

func TestNodeShowsItsSchematicWhateverTheConfigSays(t *testing.T) {
	const key = "extensions.talos.dev/schematic"
	l := newLab(t)
	n := l.fresh(sim.Options{})
	n.configure(spec{machine: "nodeAnnotations: {" + key + ": hidden}"})
	n.awaitBoot(2, sim.StageBooting)
	n.bootstrap()
	n.awaitReady()
	require.Equal(t, l.schematic, n.kubeNode(n.clientset()).Annotations[key])
}
