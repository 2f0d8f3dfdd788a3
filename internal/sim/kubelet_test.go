package sim_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/sim/kubeapi"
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
