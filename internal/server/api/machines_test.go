package api_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/server"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/proto/omni"
)

func TestCallsAboutAClusterAndItsMachines(t *testing.T) {
	f := start(t, func(c *server.Config) { c.DeadAfter = 5 * time.Second })
	machines := f.Boot(sim.Options{Count: 2, TimerSpeed: 30})
	member, spare := machines[0], machines[1].UUID()
	f.AwaitMachines(resource.LabelReadyToUse, 2)
	f.apply(template(member.UUID())...)
	f.Await("the cluster to settle", func() bool {
		r, err := f.Admin.Resources().Get(f.ctx, resource.ClusterReports.Ref("prod"))
		return err == nil && resource.ClusterReports.Spec(r).Settled
	})

	reader, state := f.Client(f.Key("Reader")), member.State()
	routed := func(talos client.Talos) error { return second(talos.Machine().Version(f.ctx, &emptypb.Empty{})) }
	for _, name := range []string{strings.ToUpper(member.UUID()), state.Hostname, state.Address.String(), state.LinkAddress.String()} {
		require.NoError(t, routed(reader.Talos().Node(name)), name)
	}
	require.NoError(t, routed(reader.Talos().Cluster("prod")))
	require.NoError(t, routed(f.Admin.Talos().Node(spare)))
	requireCode(t, codes.PermissionDenied, routed(reader.Talos().Node(spare)))
	requireCode(t, codes.NotFound, routed(f.Admin.Talos().Cluster("prod").Node(spare)))
	requireCode(t, codes.NotFound, routed(f.Admin.Talos().Cluster("other")))
	requireCode(t, codes.InvalidArgument, routed(f.Admin.Talos()))
	requireCode(t, codes.InvalidArgument, routed(f.Admin.Talos().Nodes(member.UUID(), spare)))

	manage := reader.Management()
	talosconfig, err := manage.Talosconfig(f.ctx, client.TalosconfigOptions{Cluster: "prod"})
	require.NoError(t, err)
	for _, want := range []string{"context: roost-prod", f.URL, "cluster: prod", "identity: test-reader@"} {
		require.Contains(t, string(talosconfig), want)
	}
	ok, reason, err := manage.KubernetesUpgradePreChecks(f.ctx, "prod", "1.36.0")
	require.NoError(t, err)
	require.False(t, ok)
	require.Contains(t, reason, "1.34.1 → 1.35.x → 1.36.0")
	require.ErrorContains(t, manage.ValidateConfig(f.ctx, "machine: {token: x}"), "machine.token")
	requireCode(t, codes.FailedPrecondition, second(manage.MachineConfig(f.ctx, spare, false)))

	t.Log("destroying the Link of a member takes it out by force, but only while it is offline and already leaving")
	link := wire(resource.Links.New(member.UUID(), &omni.SiderolinkSpec{}))
	requireCode(t, codes.FailedPrecondition, f.destroy(link, ""))
	member.PowerOff()
	f.AwaitMachines(resource.LabelDisconnected, 1)
	requireCode(t, codes.Unavailable, routed(reader.Talos().Node(member.UUID())))
	require.ErrorContains(t, f.destroy(link, ""), "roost cluster machine delete")
	require.NoError(t, second(f.Admin.Resources().Apply(f.ctx, client.ApplyRequest{Remove: []resource.Ref{resource.Clusters.Ref("prod")}})))
	require.NoError(t, f.destroy(link, ""))
	require.NoError(t, f.Admin.Resources().WaitGone(f.ctx, resource.Clusters.Ref("prod")))
	require.Equal(t, spare, f.AwaitMachines("", 1)[0].ID)
}
