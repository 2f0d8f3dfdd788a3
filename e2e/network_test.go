package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/sim"
)

func TestAFirewallThatWouldCutOffTheTunnelIsCaught(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	const (
		block = "apiVersion: v1alpha1\nkind: NetworkDefaultActionConfig\ningress: block"
		admit = "apiVersion: v1alpha1\nkind: NetworkRuleConfig\nname: roost\n" +
			"portSelector: {protocol: tcp, ports: [50000, 6443]}\ningress: [{subnet: 'fdae:41e4:649b:9303::1/128'}]"
	)
	// Talos exempts the link itself, so a machine on UDP takes the patch as it is.
	l.class("any", resource.LabelAvailable)
	c := cluster{controlPlanes: l.boot(1), onCluster: patch("firewall", block), onWorkers: fromClass("any", "unlimited")}
	l.sync(c)
	l.settle(name)

	tunnelled := l.powerOn(sim.Options{KernelArgs: l.roost("jointoken", "kernel-args", "--use-grpc-tunnel")})[0]
	require.Contains(t, l.awaitWait(name, fleet.WaitFirewall, tunnelled).Message, "firewall")
	require.Zero(t, tunnelled.State().Applies)

	c.onCluster = patch("firewall", block+"\n---\n"+admit)
	l.sync(c)
	l.settle(name)
	l.requireCluster(name, c.controlPlanes, machines{tunnelled})

	c.onCluster = patch("firewall", block)
	require.Contains(t, l.refused(l.templateCommand("sync", c)...), "closes TCP port 50000")
}

func TestAWrongGatewayInANewClusterCostsOneMachine(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	c := cluster{controlPlanes: l.boot(1), workers: l.boot(2), onCluster: gatewayPatch("uplink", "192.0.2.1")}
	l.sync(c)
	l.until("the canary has booted into the patch", func() bool { return len(l.all.where(configured)) > 0 })
	for _, m := range l.all.without(l.all.where(configured)...) {
		require.Contains(t, l.awaitWait(name, fleet.WaitCanary, m).Message, "uplink")
	}
	require.Len(t, l.all.where(func(s sim.State) bool { return s.Applies > 0 }), 1)
}

func TestEmbeddedDiscoveryReachesEveryConfig(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	c := cluster{controlPlanes: l.boot(1), workers: l.boot(1), onCluster: "features: {useEmbeddedDiscoveryService: true}"}
	l.converge(c)
	require.Len(t, l.all.where(holding("http://[fdae:41e4:649b:9303::1]:8093")), 2)
	require.Empty(t, l.report(name).Warnings)
}

func TestThePlanWarnsOfUnapprovedControlPlanes(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	const warning = "nobody has approved"
	l.class("open", resource.LabelAvailable)
	l.class("vetted", resource.LabelApproved)
	require.Contains(t, l.roost(l.templateCommand("plan", cluster{onControlPlane: fromClass("open", 1)})...), warning)
	require.NotContains(t, l.roost(l.templateCommand("plan", cluster{onControlPlane: fromClass("vetted", 1), onWorkers: fromClass("open", 1)})...), warning)
}
