package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/server"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/testkit/testtool"
)

const (
	deadResolver = "machine: {network: {nameservers: [203.0.113.53]}}"
	liveResolver = "machine: {network: {nameservers: [172.24.0.53]}}"
)

// byName advertises the server by a name, which machines must then resolve.
func byName(c *server.Config) {
	c.Advertise = "https://" + strings.Replace(c.Listen, "127.0.0.1", "localhost", 1)
}

// requireAllComeHome cuts the power of a whole cluster.
func (l *lab) requireAllComeHome(c cluster) {
	l.t.Helper()
	for _, m := range c.members() {
		m.Reboot()
	}
	l.until("all are home and ready", func() bool {
		return len(c.members().where(func(s sim.State) bool { return s.Ready && s.LinkAddress.IsValid() })) == len(c.members())
	})
}

// requireUndone syncs a template, and checks that one machine tries its patch and none keeps it.
func (l *lab) requireUndone(c cluster, patchName, marker string) string {
	l.t.Helper()
	first := l.plan(c).Steps[0]
	require.True(l.t, first.TryMode && first.Canary, "%+v", first)
	before := c.members().counts()
	l.sync(c)
	saved := func(s sim.State) bool { return strings.Contains(string(s.PersistedConfig), marker) }
	var message string
	l.until("the patch is undone", func() bool {
		require.Empty(l.t, c.members().where(saved).ids(), "machines that would boot with it")
		for _, wait := range l.report(name).GetWaits() {
			if wait.Code == string(fleet.WaitReverted) {
				message = wait.Message
			}
		}
		return message != ""
	})
	require.Contains(l.t, message, patchName)
	require.Empty(l.t, c.members().where(holding(marker)))
	for i, m := range c.members() {
		require.Equal(l.t, before[i].Boots, m.State().Boots)
		require.Equal(l.t, m.UUID() == first.Machine, m.State().Applies > before[i].Applies, "only the canary is touched")
	}
	return message
}

func TestAChangeThatWouldStrandAtTheNextBootIsUndone(t *testing.T) {
	t.Parallel()
	for title, tt := range map[string]struct {
		patch, marker, cause string
		tunnel               bool
	}{
		"resolver":               {deadResolver, "203.0.113.53", "could not dial Roost", false},
		"resolver on the tunnel": {"apiVersion: v1alpha1\nkind: ResolverConfig\nnameservers: [{address: 203.0.113.53}]", "203.0.113.53", "could not dial Roost", true},
		"host entry":             {"machine: {network: {extraHostEntries: [{ip: 203.0.113.9, aliases: [localhost]}]}}", "203.0.113.9", "could not dial Roost", false},
		"time server":            {"machine: {time: {servers: [203.0.113.123]}}", "203.0.113.123", "time server", false},
		"beside a reboot":        {"machine: {env: {COLOUR: blue}, network: {nameservers: [203.0.113.53]}}", "203.0.113.53", "could not dial Roost", false},
	} {
		t.Run(title, func(t *testing.T) {
			t.Parallel()
			l := newLab(t, byName)
			ms := l.bootWith(sim.Options{Count: 3, KernelArgs: l.server.KernelArgs(tt.tunnel)})
			c := cluster{controlPlanes: ms[:1:1], workers: ms[1:], onWorkers: budget("update", 2)}
			l.converge(c)

			c.onCluster = patch("mistake", tt.patch)
			require.Contains(t, l.requireUndone(c, "mistake", tt.marker), tt.cause)
			l.requireAllComeHome(c)
		})
	}
}

func TestACorrectedResolverGoesThrough(t *testing.T) {
	t.Parallel()
	l := newLab(t, byName)
	c := l.create(1, 1)
	c.onCluster = patch("dns", deadResolver)
	l.requireUndone(c, "dns", "203.0.113.53")

	boots := l.all.boots()
	c.onCluster = patch("dns", liveResolver)
	l.converge(c)
	require.Equal(t, boots, l.all.boots())
	l.requireAllComeHome(c)
}

func TestANewStaticAddressGoesThroughOnTheTunnel(t *testing.T) {
	t.Parallel()
	l := newLab(t, fullTry)
	ms := l.bootWith(sim.Options{Count: 2, KernelArgs: l.server.KernelArgs(true)})
	c := cluster{controlPlanes: ms[:1:1], workers: ms[1:]}
	l.converge(c)

	boots := l.all.boots()
	for _, address := range []string{"172.24.9.1/13", "172.24.9.2/13"} {
		c.onWorkers = patch("address", fmt.Sprintf(
			"machine: {network: {interfaces: [{interface: eth0, addresses: [%s], routes: [{network: 0.0.0.0/0, gateway: 172.24.0.1}]}]}}", address))
		l.converge(c)
		require.Equal(t, c.workers, l.all.where(holding(address)))
	}
	require.Equal(t, boots, l.all.boots())
}

// Such a machine takes its first config with no reboot, so its old link proves nothing.
func TestAnInstalledMachineProvesItsFirstConfig(t *testing.T) {
	t.Parallel()
	l := newLab(t, byName)
	c := l.create(1, 2)
	l.dissolve(name, c.members())

	c.onCluster = patch("dns", deadResolver)
	l.sync(c)
	require.Contains(t, l.awaitWait(name, fleet.WaitReverted).Message, "dns")
	require.Len(t, l.all.where(holding("203.0.113.53")), 1)

	c.onCluster = patch("dns", liveResolver)
	l.converge(c)
	l.requireAllComeHome(c)
}

// Talos never unsets a variable, so the try's own must be taken back for it.
func TestAWrongProxyIsUndone(t *testing.T) {
	t.Parallel()
	for title, text := range map[string]string{
		"machine.env":       "machine: {env: {https_proxy: 'http://%s'}}",
		"EnvironmentConfig": "apiVersion: v1alpha1\nkind: EnvironmentConfig\nvariables: {https_proxy: 'http://%s'}",
	} {
		t.Run(title, func(t *testing.T) {
			t.Parallel()
			l := newLab(t, byName)
			// Only in capitals is that name sent through a proxy.
			args := strings.Replace(l.server.KernelArgs(false), "//localhost:", "//LOCALHOST:", 1)
			c := cluster{talos: "v1.13.9", controlPlanes: l.bootWith(sim.Options{TalosVersion: "v1.13.9", KernelArgs: args})}
			l.converge(c)

			nobody := testtool.Address(t)
			c.onCluster = patch("proxy", fmt.Sprintf(text, nobody))
			l.requireUndone(c, "proxy", nobody)
			c.onCluster = patch("dns", liveResolver)
			l.converge(c)
			require.Equal(t, []int{2}, l.all.boots(), "it dials home again without a reboot")

			// Services read their variables only when they start, so a sound change is tried and then rebooted into.
			c.onCluster = patch("proxy", strings.Replace(fmt.Sprintf(text, nobody), "{https_proxy", "{no_proxy: '*', https_proxy", 1))
			first := l.plan(c).Steps[0]
			require.True(t, first.TryMode && first.Reboot, "%+v", first)
			l.converge(c)
			require.Equal(t, []int{3}, l.all.boots())
		})
	}
}
