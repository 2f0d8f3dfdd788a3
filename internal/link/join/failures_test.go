package join_test

import (
	"context"
	"fmt"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/link/join"
	"github.com/roostmetal/roost/internal/server"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/omni"
	"github.com/roostmetal/roost/proto/roost"
	"github.com/roostmetal/roost/proto/siderolink"
)

func (l lab) failures() []*resource.Resource {
	l.t.Helper()
	all, err := l.Admin.Resources().List(l.t.Context(), client.Query{Type: resource.JoinFailures.Type})
	require.NoError(l.t, err)
	return all
}

func (l lab) awaitFailure(reason string) *roost.JoinFailureSpec {
	l.t.Helper()
	ctx, cancel := context.WithTimeout(l.t.Context(), 90*time.Second)
	defer cancel()
	for event, err := range l.Admin.Resources().Watch(ctx, client.Query{Type: resource.JoinFailures.Type}) {
		require.NoError(l.t, err, "no join failed with %s", reason)
		if failure := resource.JoinFailures.Spec(event.Resource); event.Type != client.Destroyed && failure.GetReason() == reason {
			return failure
		}
	}
	return nil
}

func (l lab) awaitNoFailure() {
	l.t.Helper()
	l.Await("the failures to be forgotten", func() bool { return len(l.failures()) == 0 })
}

// withoutUDP advertises a port that takes datagrams and answers none.
func withoutUDP(t *testing.T) func(*server.Config) {
	silent, err := net.ListenPacket("udp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { silent.Close() })
	return func(c *server.Config) {
		c.WireGuardAdvertise, c.SilentAfter = silent.LocalAddr().String(), time.Millisecond
	}
}

func TestRefusalsAreShownUntilTheMachineJoins(t *testing.T) {
	l := start(t)
	_, err := siderolink.NewProvisionServiceClient(l.Admin.Conn()).Provision(t.Context(), &siderolink.ProvisionRequest{
		NodeUuid: uuid.NewString(), NodePublicKey: newKey(), TalosVersion: new(join.CheckVersion),
	})
	require.Equal(t, codes.PermissionDenied, status.Code(err))

	args, brief := l.KernelArgs(false), resource.JoinTokens.New(l.token(), &omni.JoinTokenSpec{Name: "initial", ExpirationTime: timestamppb.Now()})
	l.put(brief)
	m := l.Boot(sim.Options{KernelArgs: args, TimerSpeed: 20})[0]
	expired := l.awaitFailure("token-expired")
	l.put(resource.JoinTokens.New(l.token(), &omni.JoinTokenSpec{Name: "initial", Revoked: true}))
	revoked := l.awaitFailure("token-revoked")
	require.Equal(t, []string{m.UUID(), "127.0.0.1"}, []string{revoked.Uuid, revoked.Source})
	require.Greater(t, revoked.Count, expired.Count)
	require.Equal(t, expired.FirstSeen.AsTime(), revoked.FirstSeen.AsTime())
	require.Len(t, l.failures(), 1, "the doctor is left out")

	shown, err := l.Client(l.Key("Reader")).Resources().Get(t.Context(), l.failures()[0].Ref())
	require.NoError(t, err)
	require.NotContains(t, fmt.Sprint(l.failures()[0].Spec, shown.Spec), l.token())
	require.Error(t, l.Admin.Resources().Destroy(t.Context(), shown.Ref()), "it is read-only")

	l.put(resource.JoinTokens.New(l.token(), &omni.JoinTokenSpec{Name: "initial"}))
	l.AwaitMachines(ready, 1)
	l.awaitNoFailure()
}

func TestOnlyFailedJoinsAreLimited(t *testing.T) {
	l := start(t)
	known := l.Boot(sim.Options{Hardware: sim.Hardware{Installed: true}})[0]
	l.AwaitMachines(ready, 1)
	refusals := 0
	exhaust := func() {
		l.Await("the limit", func() bool {
			for range 100 {
				_, err := l.provision(uuid.NewString(), newKey(), "MISTYPED", "")
				if status.Code(err) == codes.ResourceExhausted {
					return true
				}
				refusals++
			}
			return false
		})
	}
	record := l.record(known.UUID())
	for range 20 {
		exhaust()
		_, err := l.provision(uuid.NewString(), newKey(), l.token(), "")
		require.NoError(t, err, "a valid join token")
		_, err = l.provision(record.ID, record.Peer.Boot, "MISTYPED", record.UniqueToken)
		require.NoError(t, err, "a valid unique token")
	}
	l.Await("a record of each refusal within the limit", func() bool {
		return refusals == len(slices.DeleteFunc(l.failures(), func(r *resource.Resource) bool {
			return resource.JoinFailures.Spec(r).Reason != "token-unknown"
		}))
	})
}

func TestALinkThatNeverComesUpIsShownAndCanBeMovedToTheTunnel(t *testing.T) {
	l := start(t, withoutUDP(t))
	m := l.Boot(sim.Options{TimerSpeed: 20})[0]
	require.Equal(t, m.UUID(), l.awaitFailure("no-link").Uuid)
	l.put(resource.GRPCTunnelConfigs.New(m.UUID(), &omni.GRPCTunnelConfigSpec{Enabled: true}))
	l.AwaitMachines(ready, 1)
	require.True(t, m.State().Tunnel)
	l.awaitNoFailure()

	t.Log("the choice outlives the unique token, and goes with the Link")
	l.reboot(m)
	m.PowerOff()
	require.NoError(t, l.Admin.Resources().Destroy(t.Context(), resource.Links.Ref(m.UUID())))
	_, err := l.Admin.Resources().Get(t.Context(), resource.GRPCTunnelConfigs.Ref(m.UUID()))
	require.True(t, client.IsNotFound(err))
}

func TestRevokingDropsWhoeverHasNoRecordYet(t *testing.T) {
	l := start(t)
	_, err := l.provision(uuid.NewString(), newKey(), l.token(), "")
	require.NoError(t, err)
	l.put(resource.JoinTokens.New(l.token(), &omni.JoinTokenSpec{Name: "initial", Revoked: true}))
	l.awaitFailure("token-revoked")
	l.Await("the arrival to go", func() bool { return len(store.Arrivals.All(l.Store().Snapshot())) == 0 })
}

func TestTheServerThenTheOperatorThenTheMachineChoosesTheTransport(t *testing.T) {
	l := start(t)
	plain := l.KernelArgs(false)
	m := l.Boot(sim.Options{KernelArgs: l.KernelArgs(true), Hardware: sim.Hardware{Installed: true}})[0]
	expect := func(tunnel bool, count int) {
		t.Helper()
		l.AwaitMachines(ready, count)
		require.Equal(t, tunnel, m.State().Tunnel)
		require.Equal(t, tunnel, l.record(m.UUID()).Peer.Tunnel.IsValid())
	}
	expect(true, 1)
	l.put(resource.GRPCTunnelConfigs.New(m.UUID(), &omni.GRPCTunnelConfigSpec{}))
	l.reboot(m)
	expect(false, 1)

	withoutUDP(t)(&l.Config)
	l.Config.ForceTunnel = true
	l.Restart()
	l.reboot(m)
	require.NotContains(t, plain, "grpc_tunnel")
	l.Boot(sim.Options{KernelArgs: plain})
	expect(true, 2)
}
