package e2e

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
)

// shownBy returns what a reader of a machine's Node and its pods can learn: its schematic, from
// the factory, and its command line.
func (l *lab) shownBy(m *sim.Machine) string {
	l.t.Helper()
	request, err := http.NewRequestWithContext(l.t.Context(), http.MethodGet, l.server.Config.ImageFactory+"/schematics/"+m.State().Schematic, nil)
	require.NoError(l.t, err)
	response, err := http.DefaultClient.Do(request)
	require.NoError(l.t, err)
	defer response.Body.Close()
	schematic, err := io.ReadAll(response.Body)
	require.NoError(l.t, err)
	require.Contains(l.t, string(schematic), "siderolink.api=")
	return string(schematic) + strings.Join(m.State().KernelArgs, " ")
}

func (l *lab) defaultToken() string { return intent.DefaultToken(l.server.Store().Snapshot()) }

func (l *lab) awaitJoinFailure(reason string) {
	l.t.Helper()
	l.until("a join fails with "+reason, func() bool { return strings.Contains(l.roost("get", "joinfailures"), reason) })
}

func TestWhatAMemberShowsAdmitsNoMachine(t *testing.T) {
	t.Parallel()
	const proxy = "http://site:hunter2@proxy.test:3128"
	l := newLab(t)
	args := l.roost("jointoken", "kernel-args") + " talos.environment=ftp_proxy=" + proxy
	c := cluster{
		controlPlanes: l.bootWith(sim.Options{KernelArgs: args}),
		workers:       l.bootWith(sim.Options{KernelArgs: args, Hardware: sim.Hardware{Installed: true}}),
	}
	l.converge(c)
	for _, m := range c.members() {
		require.NotContains(t, l.shownBy(m)+string(m.State().ActiveConfig), l.defaultToken())
		require.NotContains(t, l.shownBy(m), "hunter2")
		require.Contains(t, string(m.State().ActiveConfig), "ftp_proxy: "+proxy)
	}
	require.Empty(t, store.ExposedTokens.All(l.server.Store().Snapshot()))

	stranger := l.powerOn(sim.Options{KernelArgs: strings.Join(c.workers[0].State().KernelArgs, " ")})[0]
	l.awaitJoinFailure("not-on-record")
	require.Len(t, store.Machines.All(l.server.Store().Snapshot()), 2)
	stranger.PowerOff()

	// It comes home from a reset, also when Roost has forgotten it, as after an older backup.
	worker := c.workers[0]
	c.workers = nil
	l.converge(c)
	l.awaitPool(worker)
	forget := func() {
		worker.PowerOff()
		l.roost("delete", "link", worker.UUID())
		worker.PowerOn()
	}
	forget()
	l.awaitPool(worker)
	require.Equal(t, "initial", l.labels(worker)[resource.LabelJoinToken])

	// With its join token revoked, that takes an administrator.
	l.roost("jointoken", "revoke", "initial")
	forget()
	l.until("it is readmitted", func() bool { return l.start("machine", "readmit", worker.UUID())().status == 0 })
	l.awaitPool(worker)
	require.Empty(t, store.Readmissions.All(l.server.Store().Snapshot()))
	c.workers = machines{worker}
	l.converge(c)
}

func TestAMemberFromBeforeLosesItsJoinTokenWithItsNextUpgrade(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	c := cluster{controlPlanes: l.boot(1)}
	m := c.controlPlanes[0]
	setHomeToken := func(tx *store.Tx, token string) {
		machine := *store.Machines.Get(tx, m.UUID())
		machine.Origin.HomeToken = token
		store.Machines.Put(tx, machine.ID, &machine)
	}
	require.NoError(t, l.server.Store().Update(t.Context(), func(tx *store.Tx) error { setHomeToken(tx, ""); return nil }))
	l.converge(c)
	before := l.all.counts()

	// This is what the migration to format 2 does.
	require.NoError(t, l.server.Store().Update(t.Context(), func(tx *store.Tx) error {
		setHomeToken(tx, store.Installations.Get(tx, store.InstallationID).HomeToken())
		member := *store.Members.Get(tx, m.UUID())
		member.HoldsJoinToken = true
		store.Members.Put(tx, m.UUID(), &member)
		return nil
	}))
	require.Empty(t, l.plan(c).Steps)
	l.converge(c)
	require.Equal(t, before, l.all.counts())
	require.Contains(t, l.shownBy(m), l.defaultToken())

	c.talos = "v1.12.7"
	l.converge(c)
	require.Equal(t, before[0].Boots+1, m.State().Boots)
	require.NotContains(t, l.shownBy(m)+string(m.State().ActiveConfig), l.defaultToken())
	l.until("its record says so", func() bool { return !store.Members.Get(l.server.Store().Snapshot(), m.UUID()).HoldsJoinToken })
}

func TestAnExposedTokenIsNoWayToAControlPlane(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	// Talos carries the media's argument over to GRUB's command line.
	first := l.bootWith(sim.Options{TalosVersion: talosReleases[0]})
	l.converge(cluster{name: "old", talos: talosReleases[0], kubernetes: kubernetes132, controlPlanes: first})
	require.Contains(t, l.shownBy(first[0]), l.defaultToken())
	l.until("the token is shown as exposed", func() bool { return strings.Contains(l.start("jointoken", "list")().stderr, `"initial"`) })

	late := l.boot(1)
	l.class("any", "omni.sidero.dev/cores >= 1")
	l.sync(cluster{onControlPlane: fromClass("any", 1)})
	wait := l.awaitWait(name, fleet.WaitNoMachines)
	require.Contains(t, wait.Message, "exposed token (initial)")
	require.Contains(t, wait.Remedy, "roost machine approve")
	require.True(t, l.labels(late[0]).Has(resource.LabelAvailable))

	l.roost("machine", "approve", late[0].UUID())
	l.settle(name)
	require.Contains(t, string(late[0].State().ActiveConfig), "type: controlplane")
}
