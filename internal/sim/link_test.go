package sim_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/proto/cosi"
	"github.com/roostmetal/roost/proto/siderolink"
	pb "github.com/roostmetal/roost/proto/talos/machine"
	res "github.com/roostmetal/roost/proto/talos/resources"
)

func (l *lab) awaitProvisions(count int) []*siderolink.ProvisionRequest {
	l.t.Helper()
	l.eventually(fmt.Sprint(count, " calls of Provision"), func() bool { return len(l.provisions()) >= count })
	return l.provisions()
}

func (l *lab) lastProvision() *siderolink.ProvisionRequest {
	all := l.provisions()
	return all[len(all)-1]
}

func TestRule01NewKeyOnEveryBoot(t *testing.T) {
	l := newLab(t)
	n := l.fresh(sim.Options{})
	require.Equal(t, "v1.12.6", must(n.insecure().Version(l.ctx, empty)).GetMessages()[0].GetVersion().GetTag())
	first := l.lastProvision()
	require.Equal(t, "to+ken", first.GetJoinToken())
	require.NotNil(t, first.NodeUniqueToken)
	require.Nil(t, first.WireguardOverGrpc)

	n.Reboot()
	n.insecure()
	require.Equal(t, first.GetNodeUuid(), l.lastProvision().GetNodeUuid())
	require.NotEqual(t, first.GetNodePublicKey(), l.lastProvision().GetNodePublicKey())

	n.Partition(true)
	require.False(t, n.reachable(50000))
	n.Partition(false)
	n.insecure()
}

func TestRule01DistrustsAnUnknownServer(t *testing.T) {
	l := newLab(t)
	l.fresh(sim.Options{KernelArgs: "siderolink.api=https://" + l.api})
	// Talos 1.10 does not know talos.config.early.
	l.fresh(sim.Options{KernelArgs: strings.Replace(l.args(""), "inline", "early", 1), TalosVersion: "1.10.9"})
	l.never("it provisioned", func() bool { return len(l.provisions()) > 0 })
	l.fresh(sim.Options{KernelArgs: strings.Replace(l.args(""), "inline", "early", 1), TalosVersion: "1.11.6"}).insecure()
}

func TestRule02MalformedResponses(t *testing.T) {
	for name, spoil := range map[string]func(*siderolink.ProvisionResponse){
		"no endpoint": func(r *siderolink.ProvisionResponse) { r.ServerEndpoint = nil },
		"bare node address": func(r *siderolink.ProvisionResponse) {
			r.NodeAddressPrefix, _, _ = strings.Cut(r.NodeAddressPrefix, "/")
		},
		"server prefix": func(r *siderolink.ProvisionResponse) { r.ServerAddress += "/64" },
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t)
			l.with(func() { l.answer = func(r *siderolink.ProvisionResponse) error { spoil(r); return nil } })
			n := l.fresh(sim.Options{})
			l.awaitProvisions(3)
			require.False(t, n.State().LinkAddress.IsValid())
		})
	}
}

func TestRule02TriesTheLastEndpointFirst(t *testing.T) {
	l := newLab(t)
	silent := must(net.ListenPacket("udp", "127.0.0.1:0"))
	defer silent.Close()
	l.with(func() {
		l.answer = func(r *siderolink.ProvisionResponse) error {
			r.ServerEndpoint = append([]string{silent.LocalAddr().String()}, r.ServerEndpoint...)
			return nil
		}
	})
	// With timers this slow it would never move on to a second endpoint.
	l.fresh(sim.Options{TimerSpeed: 0.01}).insecure()
}

func TestRule03AddressClass(t *testing.T) {
	t.Run("node outside", func(t *testing.T) {
		t.Parallel()
		l := labAround(newHub(t, linkServer, "fdae:41e4:649b:9399::/64"))
		n := l.fresh(sim.Options{})
		l.eventually("an event", func() bool { return len(l.sunk()) > 0 })
		require.ErrorContains(t, errorOf(n.dial(l.ctx, 50000)), "refused")
	})
	for version, refusal := range map[string]codes.Code{"1.12.6": codes.Unimplemented, "1.13.9": codes.PermissionDenied} {
		t.Run("server outside "+version, func(t *testing.T) {
			t.Parallel()
			l := labAround(newHub(t, "fdae:41e4:649b:9399::1", linkNodes))
			c := l.fresh(sim.Options{TalosVersion: version}).insecure()
			require.NotEmpty(t, c.ids(res.NamespaceRuntime, res.TypeDisk))
			requireCode(t, refusal, errorOf(c.MetaWrite(l.ctx, &pb.MetaWriteRequest{Key: 0x0c})))
			requireCode(t, codes.PermissionDenied, c.get(res.NamespaceConfig, res.TypeMachineConfig, res.IDActiveConfig, &res.MachineConfigSpec{}))
		})
	}
}

func TestRule04OnlyTheServerAtMTU1280(t *testing.T) {
	l := newLab(t)
	n := l.fresh(sim.Options{})
	must(drain(n.insecure().state().List(l.ctx, &cosi.ListRequest{Namespace: res.NamespaceMeta, Type: res.TypeResourceDefinition})))
	require.InDelta(t, 1260, l.stack.largest.Load(), 20, "TCP leaves up to 40 bytes for options")

	ctx, cancel := context.WithTimeout(l.ctx, quietPeriod)
	defer cancel()
	require.ErrorIs(t, errorOf(l.stack.dialFrom(ctx, l.server.Next(), netip.AddrPortFrom(n.State().LinkAddress, 50000))), context.DeadlineExceeded)
}

func TestRule05ProvisionsOnlyForAReason(t *testing.T) {
	l := newLab(t)
	l.with(func() { l.answer = func(*siderolink.ProvisionResponse) error { return errors.New("refused") } })
	n := l.fresh(sim.Options{TimerSpeed: 2})
	for _, request := range l.awaitProvisions(3) {
		require.Equal(t, "to+ken", request.GetJoinToken())
	}
	l.with(func() { l.answer = nil })
	c, calls := n.insecure(), len(l.provisions())

	require.NoError(t, c.apply(l.trustDocument(), pb.ApplyConfigurationRequest_AUTO))
	must(c.MetaWrite(l.ctx, &pb.MetaWriteRequest{Key: 0x0c, Value: []byte("label")}))
	l.never("it provisioned for no reason", func() bool { return len(l.provisions()) > calls })

	must(c.MetaWrite(l.ctx, &pb.MetaWriteRequest{Key: res.MetaUniqueToken, Value: []byte("unique")}))
	require.Equal(t, "unique", l.awaitProvisions(calls + 1)[calls].GetNodeUniqueToken())
	override := uuid.NewString()
	must(c.MetaWrite(l.ctx, &pb.MetaWriteRequest{Key: res.MetaUUIDOverride, Value: []byte(override)}))
	require.Equal(t, override, l.awaitProvisions(calls + 2)[calls+1].GetNodeUuid())
	require.Equal(t, override, n.UUID())
}

func TestRule05NoticesADeadServerLate(t *testing.T) {
	l := newLab(t)
	n := l.fresh(sim.Options{TimerSpeed: 100})
	n.insecure()
	calls := len(l.provisions())
	require.NoError(t, l.device.IpcSet("replace_peers=true\n"))
	l.with(func() { clear(l.addresses) })
	l.never("it noticed at the first check", func() bool { return len(l.provisions()) > calls })
	require.Equal(t, l.provisions()[0].GetNodePublicKey(), l.awaitProvisions(calls + 1)[calls].GetNodePublicKey())
	n.insecure()
}

func TestRule06Tunnel(t *testing.T) {
	t.Run("asked for", func(t *testing.T) {
		l := newLab(t)
		n := l.fresh(sim.Options{KernelArgs: l.args("&grpc_tunnel=true")})
		require.Contains(t, n.insecure().ids(res.NamespaceNetwork, res.TypeLinkStatus), "siderolinktun")
		l.with(func() { require.Equal(t, []string{tunnelAddress(n.State().LinkAddress)}, l.headers) })
	})
	t.Run("imposed", func(t *testing.T) {
		l := newLab(t)
		l.with(func() {
			l.answer = func(r *siderolink.ProvisionResponse) error {
				r.GrpcPeerAddrPort = "[fdae:41e4:649b:9304::7]:50888"
				return nil
			}
		})
		l.fresh(sim.Options{}).insecure()
		l.with(func() { require.Equal(t, []string{"[fdae:41e4:649b:9304::7]:50888"}, l.headers) })
	})
}

func TestRule07META(t *testing.T) {
	l := newLab(t)
	n := l.fresh(sim.Options{UUID: uuid.Nil.String()})
	write := func() {
		must(n.insecure().MetaWrite(l.ctx, &pb.MetaWriteRequest{Key: res.MetaUniqueToken, Value: []byte("unique")}))
	}
	tokenInBoot := func(number int) string {
		n.awaitBoot(number, sim.StageMaintenance)
		n.insecure()
		return l.lastProvision().GetNodeUniqueToken()
	}
	write()
	n.Reboot()
	require.Empty(t, tokenInBoot(2), "before installation META is in memory")

	write()
	n.configure(spec{})
	n.reset(false)
	require.Equal(t, "unique", tokenInBoot(4), "the installer saves it and a reset keeps it")

	must(n.insecure().Reset(l.ctx, &pb.ResetRequest{Reboot: true}))
	n.await("the wipe", func(s sim.State) bool { return s.InstalledDisk == nil })
	n.PowerOff()
	n.PowerOn()
	require.Empty(t, tokenInBoot(5), "a whole-disk wipe loses it")
	require.Equal(t, uuid.Nil.String(), l.lastProvision().GetNodeUuid())

	c := n.insecure()
	requireCode(t, codes.InvalidArgument, errorOf(c.MetaWrite(l.ctx, &pb.MetaWriteRequest{Key: 256})))
	requireCode(t, codes.ResourceExhausted, errorOf(c.MetaWrite(l.ctx, &pb.MetaWriteRequest{Key: 1, Value: make([]byte, 300<<10)})))
	requireCode(t, codes.NotFound, errorOf(c.MetaDelete(l.ctx, &pb.MetaDeleteRequest{Key: 1})))
}

func TestRule08Events(t *testing.T) {
	l := newLab(t)
	l.with(func() { l.refuseSink = true })
	n := l.fresh(sim.Options{TalosVersion: "1.13.9"})
	l.eventually("three attempts", func() bool { return len(l.sunk()) >= 3 })
	l.with(func() { l.refuseSink = false })
	l.eventually("the stage", func() bool { return slices.Contains(l.stages(), sim.StageMaintenance) })
	events := l.sunk()
	for _, e := range events {
		require.True(t, e.acknowledged || e.GetId() == events[0].GetId(), "a later event overtook a refused one")
		require.Contains(t, e.GetData().GetTypeUrl(), "type.googleapis.com/machine.")
	}

	stream := must(n.insecure().Events(l.ctx, &pb.EventsRequest{TailEvents: -1}))
	require.Nil(t, must(stream.Recv()).GetData())
	first := must(stream.Recv())
	require.Equal(t, events[0].GetId(), first.GetId())
	require.Contains(t, first.GetData().GetTypeUrl(), "talos/runtime/machine.")

	n.LoseEvents(true)
	must(n.insecure().Reboot(l.ctx, &pb.RebootRequest{}))
	n.awaitBoot(2, sim.StageMaintenance)
	require.NotContains(t, l.stages(), sim.StageRebooting)
}

func TestKernelLogReachesTheSink(t *testing.T) {
	l := newLab(t)
	l.fresh(sim.Options{})
	var lines []string
	l.eventually("two lines", func() bool {
		l.with(func() { lines = slices.Clone(l.logs) })
		return len(lines) >= 2
	})
	var record struct {
		Msg  string
		Seq  int
		Time time.Time `json:"talos-time"`
	}
	require.NoError(t, json.Unmarshal([]byte(lines[1]), &record))
	require.Contains(t, record.Msg, "jointoken=")
	require.Equal(t, 1, record.Seq)
	require.NotZero(t, record.Time)
}

func TestRule11LinkGoesWithItsLastSource(t *testing.T) {
	l := newLab(t)
	partial := l.trustDocument() + "---\napiVersion: v1alpha1\nkind: SideroLinkConfig\napiUrl: https://" + l.api + "\n"
	byDocument := l.fresh(sim.Options{KernelArgs: "talos.config.inline=" + pack(partial)})
	c := byDocument.insecure()
	go func() { _ = c.apply(l.trustDocument(), pb.ApplyConfigurationRequest_AUTO) }() // the reply may go with the link
	byDocument.await("the link to go", func(s sim.State) bool { return s.Applies == 1 && !s.LinkAddress.IsValid() })

	byArgument := l.configured(1, sim.Options{}, spec{noLink: true})[0]
	require.True(t, byArgument.State().LinkAddress.IsValid())
}

func TestWrongGatewayCutsTheLinkUntilTryModeReverts(t *testing.T) {
	for name, s := range map[string]spec{
		"v1alpha1":   {machine: "network: {interfaces: [{interface: eth0, routes: [{network: 0.0.0.0/0, gateway: 203.0.113.1}]}]}"},
		"LinkConfig": {documents: "apiVersion: v1alpha1\nkind: LinkConfig\nname: eth0\nroutes: [{gateway: 203.0.113.1}]"},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t)
			n := l.configured(1, sim.Options{}, spec{})[0]
			c, good, bad := n.admin(), l.config(spec{}), l.config(s)
			try := func(timeout time.Duration) {
				_, _ = c.ApplyConfiguration(l.ctx, &pb.ApplyConfigurationRequest{
					Data: []byte(bad), Mode: pb.ApplyConfigurationRequest_TRY, TryModeTimeout: durationpb.New(timeout),
				})
			}
			try(100 * time.Millisecond)
			n.await("the revert", func(s sim.State) bool { return string(s.ActiveConfig) == good })
			require.NoError(t, n.admin().apply(strings.ReplaceAll(bad, "203.0.113.1", "172.24.0.1"), pb.ApplyConfigurationRequest_AUTO))

			go try(time.Hour)
			n.await("the bad config", func(s sim.State) bool { return string(s.ActiveConfig) == bad })
			l.eventually("the link to be cut", func() bool { return !n.reachable(50000) })
		})
	}
}

func TestFirewallCutsOffOnlyTheTunnel(t *testing.T) {
	const block = "apiVersion: v1alpha1\nkind: NetworkDefaultActionConfig\ningress: block\n"
	const admit = "---\napiVersion: v1alpha1\nkind: NetworkRuleConfig\nname: api\nportSelector: {ports: [50000], protocol: tcp}\ningress: [{subnet: " + linkServer + "/128}]"
	l := newLab(t)
	l.configured(1, sim.Options{}, spec{documents: block})
	n := l.configured(1, sim.Options{KernelArgs: l.args("&grpc_tunnel=true")}, spec{noLink: true, documents: block + admit})[0]
	c := n.admin()
	require.NoError(t, c.apply(l.config(spec{noLink: true, documents: block}), pb.ApplyConfigurationRequest_AUTO))
	require.False(t, n.reachable(50000))
	require.NoError(t, errorOf(c.Version(l.ctx, empty)), "an established connection hides the damage")
}

func TestProxyVariablesArePerMachine(t *testing.T) {
	l := newLab(t)
	proxy := must(net.Listen("tcp", "127.0.0.1:0"))
	defer proxy.Close()
	var tunnels atomic.Int64
	go serveEach(proxy, func(c net.Conn) {
		request, err := http.ReadRequest(bufio.NewReader(c))
		if err != nil || request.Host != "roost.test:443" || request.Header.Get("Proxy-Authorization") != "Basic dXNlcjpwYXNz" {
			return
		}
		if upstream, err := net.Dial("tcp", l.api); err == nil {
			tunnels.Add(1)
			_, _ = fmt.Fprint(c, "HTTP/1.1 200 OK\r\n\r\n")
			splice(c, upstream)
		}
	})
	args := strings.Replace(l.args("&grpc_tunnel=true"), l.api, "roost.test", 1) + " talos.environment=https_proxy=http://user:pass@" + proxy.Addr().String()
	l.fresh(sim.Options{KernelArgs: args}).insecure()
	require.EqualValues(t, 2, tunnels.Load(), "one for Provision and one for the stream")
	l.never("events arrived although no_proxy does not cover the link", func() bool { return len(l.sunk()) > 0 })

	l.fresh(sim.Options{KernelArgs: args + " talos.environment=no_proxy=" + linkNodes})
	l.eventually("events", func() bool { return len(l.sunk()) > 0 })
}

func TestRule22VanishesWithoutClosing(t *testing.T) {
	l := newLab(t)
	n := l.fresh(sim.Options{TalosVersion: "1.13.9"})
	c := n.insecure()
	conn := tls.Client(must(n.dial(l.ctx, 50000)), &tls.Config{InsecureSkipVerify: true, NextProtos: []string{"h2"}})
	defer conn.NetConn().Close()
	require.NoError(t, errorOf(conn.Read(make([]byte, 1024))), "the server's settings")

	require.NotEmpty(t, must(c.Reboot(l.ctx, &pb.RebootRequest{})).GetMessages()[0].GetActorId())
	n.awaitBoot(2, sim.StageMaintenance)
	require.NoError(t, conn.SetReadDeadline(time.Now().Add(quietPeriod)))
	require.ErrorContains(t, errorOf(conn.Read(make([]byte, 1024))), "timeout")
}
