package join_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/link"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/server"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/testkit/servertest"
	"github.com/roostmetal/roost/proto/omni"
	"github.com/roostmetal/roost/proto/siderolink"
)

const ready = resource.LabelReadyToUse

type lab struct {
	*servertest.Server
	t *testing.T
}

func start(t *testing.T, changes ...func(*server.Config)) lab {
	t.Parallel()
	return lab{servertest.Start(t, changes...), t}
}

func (l lab) record(id string) *fleet.Machine { return store.Machines.Get(l.Store().Snapshot(), id) }
func (l lab) token() string                   { return intent.DefaultToken(l.Store().Snapshot()) }

func (l lab) provision(uuid, key, joinToken, uniqueToken string) (*siderolink.ProvisionResponse, error) {
	return siderolink.NewProvisionServiceClient(l.Admin.Conn()).Provision(l.t.Context(), &siderolink.ProvisionRequest{
		NodeUuid: uuid, NodePublicKey: key, JoinToken: &joinToken, NodeUniqueToken: &uniqueToken,
	})
}

func newKey() string { return link.NewPrivateKey().String() }

// awaitNewBoot waits until a record has a boot other than the one given, and is proven by it.
func (l lab) awaitNewBoot(before *fleet.Machine) {
	l.t.Helper()
	l.Await("the return of "+before.ID, func() bool {
		now := l.record(before.ID)
		return now.Peer.Boot != before.Peer.Boot && now.Proven
	})
}

// claim names a machine as the control plane of cluster c. With a disk rule that fits no disk,
// its install waits.
func (l lab) claim(id, diskRule string) {
	l.t.Helper()
	set := resource.MachineSets.New("c-control-planes", &omni.MachineSetSpec{})
	set.Labels = resource.Labels{resource.LabelCluster: "c", resource.LabelControlPlane: ""}
	if diskRule != "" {
		set.Annotations[resource.AnnotationInstallDisk] = diskRule
	}
	node := resource.MachineSetNodes.New(id, &omni.MachineSetNodeSpec{})
	node.Labels = resource.Labels{resource.LabelCluster: "c", resource.LabelMachineSet: set.ID}
	l.put(resource.Clusters.New("c", &omni.ClusterSpec{TalosVersion: "1.12.6", KubernetesVersion: "1.34.1"}), set, node)
}

func (l lab) awaitCluster() {
	l.t.Helper()
	l.Await("the cluster to settle", func() bool {
		report, err := l.Admin.Resources().Get(l.t.Context(), resource.ClusterReports.Ref("c"))
		return err == nil && resource.ClusterReports.Spec(report).Settled
	})
}

func (l lab) put(resources ...*resource.Resource) {
	l.t.Helper()
	_, err := l.Admin.Resources().Apply(client.CutOffMachines(l.t.Context()), client.ApplyRequest{Resources: resources})
	require.NoError(l.t, err)
}

// reboot returns once the machine is back in its record.
func (l lab) reboot(m *sim.Machine) {
	l.t.Helper()
	before := l.record(m.UUID())
	m.Reboot()
	l.awaitNewBoot(before)
}

func TestMachinesJoinAndOutliveARestart(t *testing.T) {
	l := start(t)
	udp, tunnel := l.Boot(sim.Options{})[0], l.Boot(sim.Options{KernelArgs: l.KernelArgs(true), TalosVersion: "v1.9.5"})[0]
	l.AwaitMachines(ready, 2)
	require.True(t, l.record(udp.UUID()).Peer.Endpoint.IsValid())
	require.True(t, l.record(tunnel.UUID()).Peer.Tunnel.IsValid())
	require.NotEqual(t, l.record(udp.UUID()).UniqueToken, l.record(tunnel.UUID()).UniqueToken)
	require.Empty(t, store.Arrivals.All(l.Store().Snapshot()))

	// At their real pace, machines would provision again only after 275 s.
	before := store.Machines.All(l.Store().Snapshot())
	l.Restart()
	l.AwaitMachines(ready, 2)
	for _, m := range before {
		require.Equal(t, m.Peer, l.record(m.ID).Peer)
	}
}

// awaitToken watches, to show that the only token's status changes by itself: a read computes it.
func awaitToken(t *testing.T, admin *client.Client, holds func(*omni.JoinTokenStatusSpec) bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 90*time.Second)
	defer cancel()
	for event, err := range admin.Resources().Watch(ctx, client.Query{Type: resource.JoinTokenStatuses.Type}) {
		require.NoError(t, err)
		if event.Resource != nil && holds(resource.JoinTokenStatuses.Spec(event.Resource)) {
			return
		}
	}
}

func TestJoinTokens(t *testing.T) {
	var log servertest.Log
	l := start(t, log.Capture(t))
	m := l.Boot(sim.Options{Hardware: sim.Hardware{Installed: true}})[0]
	l.AwaitMachines(ready, 1)
	refused := func(token, want string) {
		t.Helper()
		_, err := l.provision(uuid.NewString(), newKey(), token, "made-up")
		require.Equal(t, codes.PermissionDenied, status.Code(err))
		require.ErrorContains(t, err, want)
	}
	edit := func(spec *omni.JoinTokenSpec) {
		spec.Name = "initial"
		_, err := l.Admin.Resources().Apply(t.Context(), client.ApplyRequest{Resources: []*resource.Resource{resource.JoinTokens.New(l.token(), spec)}})
		require.NoError(t, err)
	}
	refused("", "missing or unknown")
	l.Boot(sim.Options{KernelArgs: strings.Replace(l.KernelArgs(false), l.token(), "MISTYPED", 1)})
	l.Await("the refusal of a machine", func() bool { return strings.Count(log.String(), "refused a machine") > 1 })

	edit(&omni.JoinTokenSpec{ExpirationTime: timestamppb.New(time.Now().Add(time.Second))})
	awaitToken(t, l.Admin, func(status *omni.JoinTokenStatusSpec) bool { return status.State == omni.JoinTokenStatusSpec_EXPIRED })
	refused(l.token(), "has expired")
	edit(&omni.JoinTokenSpec{Revoked: true})
	refused(l.token(), "is revoked")

	t.Log("a machine that holds its unique token needs no join token")
	before := l.record(m.UUID())
	m.Reboot()
	l.awaitNewBoot(before)
	require.Equal(t, before.Peer.Address, l.record(m.UUID()).Peer.Address)
	require.Len(t, store.Machines.All(l.Store().Snapshot()), 1)
	require.Empty(t, store.Arrivals.All(l.Store().Snapshot()))
	require.NotContains(t, log.String(), l.token())
}

func TestADeletedTokenLeavesItsMachinesThroughInstallAndReset(t *testing.T) {
	l := start(t)
	token, err := l.Admin.Management().CreateJoinToken(t.Context(), "site", 0)
	require.NoError(t, err)
	m := l.Boot(sim.Options{KernelArgs: strings.Replace(l.KernelArgs(false), l.token(), token, 1)})[0]
	l.AwaitMachines(ready+","+resource.LabelJoinToken+"=site", 1)
	l.put(resource.JoinTokens.New(token, &omni.JoinTokenSpec{Name: "renamed"}))
	require.NoError(t, l.Admin.Resources().Destroy(client.CutOffMachines(t.Context()), resource.JoinTokens.Ref(token)))
	_, err = l.provision(uuid.NewString(), newKey(), token, "")
	require.ErrorContains(t, err, "missing or unknown")

	first := l.record(m.UUID())
	l.claim(first.ID, "")
	l.awaitCluster()
	l.reboot(m)
	require.NoError(t, l.Admin.Resources().TeardownAndDestroy(t.Context(), resource.Clusters.Ref("c")))
	l.AwaitMachines(ready+","+resource.LabelAvailable+","+resource.LabelJoinToken+"=renamed", 1)
	require.Equal(t, 1, m.State().Resets)
	require.Equal(t, first.UniqueToken, l.record(first.ID).UniqueToken)
}

func TestATokenWarnsOfAMachineUntilItIsInstalled(t *testing.T) {
	l := start(t)
	m := l.Boot(sim.Options{})[0]
	l.AwaitMachines(ready, 1)
	warnings := func() []*omni.JoinTokenStatusSpec_Warning {
		r, err := l.Admin.Resources().Get(t.Context(), resource.JoinTokenStatuses.Ref(l.token()))
		require.NoError(t, err)
		return resource.JoinTokenStatuses.Spec(r).Warnings
	}
	require.Len(t, warnings(), 1)
	require.Contains(t, warnings()[0].Message, "not installed")
	require.Equal(t, m.UUID(), warnings()[0].Machine)
	l.claim(m.UUID(), "")
	awaitToken(t, l.Admin, func(status *omni.JoinTokenStatusSpec) bool { return len(status.Warnings) == 0 })
	require.NotNil(t, m.State().InstalledDisk)
}

// Whoever revokes a token is warned from its status, so that must not lag in a rush of joins.
func TestATokenKnowsOfEveryMachineThatHasJoined(t *testing.T) {
	const count = 20
	l := start(t)
	token := resource.JoinTokenStatuses.Ref(l.token())
	l.Boot(sim.Options{Count: count})
	for joined, deadline := 0, time.Now().Add(90*time.Second); joined < count; {
		require.False(t, time.Now().After(deadline), "only %d joined", joined)
		joined = len(store.Machines.All(l.Store().Snapshot()))
		r, err := l.Admin.Resources().Get(t.Context(), token)
		require.NoError(t, err)
		require.GreaterOrEqual(t, len(resource.JoinTokenStatuses.Spec(r).Warnings), joined)
	}
}

func TestInventoryFollowsAMachineUntilItsLinkIsDestroyed(t *testing.T) {
	l := start(t, func(c *server.Config) { c.DeadAfter = 4 * time.Second })
	m := l.Boot(sim.Options{Memory: 64 << 30, TimerSpeed: 30, Hardware: sim.Hardware{
		Cores: 16, Installed: true, Disks: []sim.Disk{{Size: 512e9, Serial: "S1"}, {Size: 1000e9, Serial: "S2"}},
	}})[0]
	id, resources := m.UUID(), l.Admin.Resources()
	own := resource.MachineLabels.New(id, &omni.MachineLabelsSpec{})
	own.Labels = resource.Labels{"rack": "7", resource.LabelCores: "999"}
	_, err := resources.Create(t.Context(), own)
	require.NoError(t, err)

	online := l.AwaitMachines(ready+","+resource.LabelReportingEvents+","+resource.LabelMemory+">=64GiB", 1)[0]
	want := resource.Labels{"rack": "7", resource.LabelStage: "maintenance", resource.LabelJoinToken: "initial"}
	for key, value := range map[string]string{
		"mem": "64GiB", "storage": "1512GB", "net": "10Gbps", "cores": "16", "cpu": "roost", "arch": "amd64", "platform": "metal", "talos-version": "v1.12.6",
		"available": "", "connected": "", "ready-to-use": "", "reporting-events": "", "installed": "",
	} {
		want[resource.SystemPrefix+key] = value
	}
	require.Equal(t, want, online.Labels)
	hardware := resource.MachineStatuses.Spec(online).Hardware
	require.Contains(t, hardware.String(), `"S2"`)

	m.PowerOff()
	l.AwaitMachines(resource.LabelDisconnected+",!"+ready, 1)
	l.Restart()
	offline := l.AwaitMachines(resource.LabelDisconnected+","+resource.LabelAvailable+","+resource.LabelMemory+"=64GiB", 1)[0]
	require.Equal(t, hardware.String(), resource.MachineStatuses.Spec(offline).Hardware.String())

	require.NoError(t, resources.TeardownAndDestroy(t.Context(), resource.Links.Ref(id)))
	for _, ref := range []resource.Ref{resource.Links.Ref(id), resource.Machines.Ref(id), resource.MachineStatuses.Ref(id), own.Ref()} {
		_, err := resources.Get(t.Context(), ref)
		require.True(t, client.IsNotFound(err), ref)
	}
	require.True(t, client.IsNotFound(resources.Destroy(t.Context(), resource.Links.Ref(id))))
	m.PowerOn()
	require.Equal(t, id, l.AwaitMachines(ready+",!rack", 1)[0].ID, "it joins again as a newcomer")
}
