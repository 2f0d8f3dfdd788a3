package e2e

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/provider"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/cmd/roost/simprovider"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/testkit/testtool"
	"github.com/roostmetal/roost/proto/roost"
)

// cloud is a simulated provider that a test can stop, start and obstruct.
type cloud struct {
	*simprovider.Provider
	l       *lab
	client  *client.Client
	options sim.Options
	// stop ends the provider's loop. Its machines keep running.
	stop func()
	// provision, if set, runs in place of Provision.
	provision atomic.Pointer[func(context.Context, provider.Request) error]
	jammed    atomic.Bool
}

func (l *lab) cloud(id string) *cloud {
	l.t.Helper()
	env := l.roost("infraprovider", "create", id)
	c := &cloud{l: l, client: l.server.Client(strings.TrimSpace(env[strings.Index(env, "_KEY=")+5:])), stop: func() {}}
	c.options = sim.Options{Speed: 25, TimerSpeed: 10, Network: l.network, StateDir: l.t.TempDir()}
	c.options.Logger = slog.New(slog.NewTextHandler(l.t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})).With("from", "sim")
	c.powerOn()
	l.t.Cleanup(func() {
		if l.t.Failed() { // while the machines still run
			l.all = append(l.all, c.machines()...)
			l.t.Log(l.describe(), "\nthe provider's machines are of", c.Requests())
		}
		c.stop()
		assert.NoError(l.t, c.Close())
	})
	return c
}

func (c *cloud) powerOn() {
	var err error
	c.Provider, err = simprovider.New(context.Background(), c.options)
	require.NoError(c.l.t, err)
}

func (c *cloud) start() *cloud {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		assert.NoError(c.l.t, provider.Run(ctx, c.client, c, provider.Options{Logger: slog.New(slog.NewTextHandler(c.l.t.Output(), nil))}))
	})
	c.stop = func() { cancel(); running.Wait() }
	return c
}

func (c *cloud) Provision(ctx context.Context, request provider.Request) error {
	if instead := c.provision.Load(); instead != nil {
		return (*instead)(ctx, request)
	}
	return c.Provider.Provision(ctx, request)
}

func (c *cloud) Deprovision(ctx context.Context, request provider.Request) error {
	if c.jammed.Load() {
		return errors.New("the datastore is locked")
	}
	return c.Provider.Deprovision(ctx, request)
}

func (c *cloud) machines() machines { return each(c.Requests(), c.Machine) }

func (l *lab) provisioningClass(name, provider, more string) {
	l.t.Helper()
	l.roost("apply", "-f", l.file(fmt.Sprintf("metadata: {type: MachineClasses.omni.sidero.dev, id: %s}\nspec: {autoprovision: {providerid: %s, %s}}\n", name, provider, more)))
}

func (l *lab) listed(kind string) []string {
	l.t.Helper()
	return strings.Fields(l.roost("get", kind, "-o", "jsonpath={.metadata.id}"))
}

func (l *lab) awaitMessage(text string) {
	l.t.Helper()
	l.until("the cluster says: "+text, func() bool { return strings.Contains(l.report(name).String(), text) })
}

func (c *cloud) awaitEmpty() {
	c.l.t.Helper()
	c.l.until("no request is left", func() bool { return len(c.l.listed("machinerequests")) == 0 })
	require.Empty(c.l.t, c.Requests())
	require.Empty(c.l.t, c.l.listed("machines"))
}

func TestTheSampleClassesProvision(t *testing.T) {
	t.Parallel()
	for sample, want := range map[string]struct {
		provider, cluster string
		machines          int
	}{
		"libvirt": {"libvirt", "libvirt-provider-test", 6}, "vsphere": {"vsphere", "vsphere-provider-test", 5}, "proxmox-gpu": {"proxmox", "talos-prod-cluster", 7},
	} {
		t.Run(sample, func(t *testing.T) {
			t.Parallel()
			dir, l := testtool.Shared(t, "samples", "templates", sample), newLab(t)
			c := l.cloud(want.provider)
			require.NoError(t, c.Close())
			c.options.Hardware.Subnet = netip.MustParsePrefix("192.168.10.0/24") // that of one sample's kubelets and resolver
			c.powerOn()
			c.start()
			l.roost("apply", "-f", filepath.Join(dir, "machine-classes"))
			l.roost("cluster", "template", "sync", "-f", filepath.Join(dir, "template.yaml"))
			if sample == "proxmox-gpu" {
				l.until("every machine waits for a CNI", func() bool {
					return strings.Count(l.report(want.cluster).String(), string(fleet.WaitCNI)) == want.machines
				})
				require.Len(t, c.machines().where(func(s sim.State) bool { return len(s.Extensions) == 6 }), 1, "the GPU worker")
			} else {
				l.settle(want.cluster)
				require.Len(t, c.machines().where(func(s sim.State) bool { return s.Ready }), want.machines)
			}
			require.Len(t, l.network.EtcdClusters(), 1)
			require.Len(t, c.Requests(), want.machines)
			l.roost("cluster", "delete", want.cluster)
			c.awaitEmpty()
		})
	}
}

func TestAProviderGrowsAndShrinksACluster(t *testing.T) {
	t.Parallel()
	l := newLab(t, noticeDeaths)
	l.provisioningClass("vm", "lab", `providerdata: "memory: 4096", kernelargs: [console=ttyS0], metavalues: [{key: 12, value: "machineLabels: {rack: a}"}]`)
	sized := func(workers int) cluster {
		return cluster{onControlPlane: fromClass("vm", 1), onWorkers: fromClass("vm", workers)}
	}
	l.class("any", resource.LabelConnected)
	l.sync(cluster{name: "greedy", onControlPlane: fromClass("any", 1)})
	l.sync(sized(2))
	require.Contains(t, l.awaitWait(name, fleet.WaitNoProvider).Remedy, "roost infraprovider create lab")
	c := l.cloud("lab")
	l.awaitMessage("has not started on")
	c.start()
	l.settle(name)
	require.Len(t, c.machines(), 3)
	l.awaitWait("greedy", fleet.WaitNoMachines)
	plane := c.machines()[0]
	require.Subset(t, l.labels(plane), resource.Labels{"rack": "a", resource.LabelMemory: "4GiB", resource.LabelProvider: "lab", resource.LabelMachineRequest: c.Requests()[0]})
	require.Contains(t, plane.State().KernelArgs, "console=ttyS0")
	require.Regexp(t, `\nlab +connected +3 +0 +0\n`, l.roost("infraprovider", "list"))
	require.Contains(t, l.refused("infraprovider", "delete", "lab"), "uses machines of provider")
	require.Contains(t, l.refused("infraprovider", "discard", c.Requests()[0]), "is in a cluster")

	l.server.Restart()
	l.sync(sized(1))
	l.until("a worker is destroyed", func() bool { return len(l.listed("machinerequests")) == 2 })
	old := c.machines()[1].UUID()
	l.roost("cluster", "machine", "delete", old)
	l.settle(name)
	l.until("the worker is replaced", func() bool { return len(c.Requests()) == 2 && c.machines()[1].UUID() != old })
	require.ElementsMatch(t, c.machines().ids(), l.listed("machinesetnodes"))

	// The hypervisor dies, with its machines.
	c.stop()
	require.NoError(t, c.Close())
	deletion := l.succeeded(l.start("cluster", "delete", name)()).stderr
	for _, id := range c.Requests() {
		require.Contains(t, deletion, id+`: provider "lab" is not connected`)
	}
	require.Regexp(t, `\nlab +not connected +0 +0 +2\n`, l.roost("infraprovider", "list"))
	c.powerOn()
	require.Len(t, c.Requests(), 2)
	c.start().awaitEmpty()
}

func TestDeletingAtAnyStepEnds(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	c := l.cloud("lab")
	l.provisioningClass("vm", "lab", "")
	single := cluster{onControlPlane: fromClass("vm", 1)}
	deleted := func() string { return l.succeeded(l.start("cluster", "delete", name)()).stderr }

	l.sync(single)
	l.awaitMessage("has not started on")
	require.NotContains(t, deleted(), "may still exist", "the provider never heard of it")
	c.awaitEmpty()

	for _, step := range []struct {
		message   string
		provision func(context.Context, provider.Request) error
	}{
		{"is making", func(ctx context.Context, _ provider.Request) error { <-ctx.Done(); return ctx.Err() }},
		{"no room for siderolink.api", func(_ context.Context, r provider.Request) error {
			return errors.New("no room for " + r.JoinKernelArgs[0])
		}},
		{"which has not joined", func(context.Context, provider.Request) error { return nil }},
		{"install", c.Provider.Provision},
	} {
		for _, down := range []bool{false, true} {
			c.provision.Store(&step.provision)
			c.start()
			l.sync(single)
			l.awaitMessage(step.message)
			require.NotRegexp(t, `jointoken=\w`, l.roost("get", "machinerequeststatuses", "-o", "yaml"))
			if down {
				c.stop()
				l.until("the provider is away", func() bool { return strings.Contains(l.roost("infraprovider", "list"), "not connected") })
				require.Contains(t, deleted(), l.listed("machinerequests")[0]+`: provider "lab" is not connected`, step.message)
				c.start()
			} else {
				deleted()
			}
			c.awaitEmpty()
			c.stop()
		}
	}

	c.provision.Store(new(func(context.Context, provider.Request) error { return nil }))
	c.jammed.Store(true)
	c.start()
	l.sync(single)
	l.awaitMessage("which has not joined")
	first := l.listed("machinerequests")[0]
	l.roost("infraprovider", "discard", first)
	l.until("another is asked for", func() bool { return len(l.listed("machinerequests")) == 2 })
	l.awaitMessage("which has not joined")
	require.Contains(t, deleted(), first+`: provider "lab" failed: the datastore is locked`)
	require.Regexp(t, first+` +prod +- +never joined`, l.roost("infraprovider", "discard", first))
	c.stop()
	second := l.listed("machinerequests")[0]
	require.Regexp(t, second+` +prod +- +never joined`, l.roost("infraprovider", "delete", "lab"))
	c.awaitEmpty()
	require.True(t, client.IsUnauthenticated(provider.Run(t.Context(), c.client, c, provider.Options{})))
}

func TestProvidersAreKeptApart(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	mine, other := l.cloud("mine"), l.cloud("other")
	l.provisioningClass("vm", "mine", "")
	l.sync(cluster{onControlPlane: fromClass("vm", 1)})
	l.awaitMessage("has not started on")
	ctx, id := t.Context(), &roost.RequestID{Id: l.listed("machinerequests")[0]}

	_, err := roost.NewProviderServiceClient(other.client.Conn()).TakeRequest(ctx, id)
	require.True(t, client.IsNotFound(err), err)
	_, err = mine.client.Resources().List(ctx, client.Query{Type: resource.Clusters.Type})
	require.True(t, client.IsPermissionDenied(err), err)
	require.ErrorContains(t, provider.Run(ctx, l.admin, mine, provider.Options{}), "roost infraprovider create")

	// One token brings two machines, as when a provider forgets that it made the first.
	assignment, err := roost.NewProviderServiceClient(mine.client.Conn()).TakeRequest(ctx, id)
	require.NoError(t, err)
	twins := l.powerOn(sim.Options{Count: 2, KernelArgs: strings.Join(assignment.JoinKernelArgs, " ")})
	l.settle(name)
	l.until("both have joined", func() bool { return len(l.listed("machines")) == 2 })
	spare := twins.without(twins.where(configured)...)
	require.Contains(t, l.refused(l.templateCommand("sync", cluster{name: "thief", controlPlanes: spare})...), `provider "mine" made this machine`)

	ended := make(chan error, 1)
	go func() { ended <- provider.Run(ctx, other.client, other, provider.Options{}) }()
	l.until("the first process is connected", func() bool { return strings.Count(l.roost("infraprovider", "list"), "not connected") == 1 })
	other.start()
	require.ErrorContains(t, <-ended, "another process has connected as this provider")

	require.Regexp(t, id.Id+` +prod +\S+ +still a member`, l.roost("infraprovider", "delete", "mine", "--force"))
	require.Equal(t, twins.without(spare...).ids(), l.listed("machines"))
	l.dissolve(name, twins.without(spare...))
}
