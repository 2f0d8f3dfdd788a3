package proxy

import (
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/roostmetal/roost/internal/server/frontdoor"
	"github.com/roostmetal/roost/internal/testkit/testtool"
	"github.com/roostmetal/roost/internal/util/redact"
	"github.com/roostmetal/roost/proto/cosi"
	"github.com/roostmetal/roost/proto/talos/common"
	"github.com/roostmetal/roost/proto/talos/machine"
)

var empty = &emptypb.Empty{}

func TestMachineGetsNothingOfTheCallersButARole(t *testing.T) {
	f := newFixture(t, Read)
	ctx := talosContext(t, "node", "a", "nodes", "b", "context", "prod", "talos-role", "os:admin", "proxyfrom", "x",
		"authorization", "Bearer x", "x-sidero-signature", "x", "cookie", "x")
	var trailer metadata.MD
	reply, err := machine.NewMachineServiceClient(f.conn).Version(ctx, empty, grpc.Trailer(&trailer))
	require.NoError(t, err)
	assert.Equal(t, "a", reply.GetMessages()[0].GetVersion().GetTag())
	assert.Empty(t, trailer.Get("from-machine"))
	assert.Equal(t, Call{Method: machineService + "Version", Cluster: "prod", Nodes: []string{"a"}, Needs: Read}, <-f.routed)

	headers := f.machines["a"].received()[0]
	assert.Subset(t, []string{":authority", "content-type", "user-agent", "grpc-accept-encoding", "talos-role"}, slices.Collect(maps.Keys(headers)))
	assert.Equal(t, []string{"os:reader"}, headers.Get("talos-role"))
}

func TestAccessDecidesWhatIsSentAndAsWhom(t *testing.T) {
	const denied = ""
	for _, tt := range []struct {
		access  Access
		method  string
		request proto.Message
		role    string
	}{
		{NoAccess, "Version", empty, denied},
		{Read, "Reboot", empty, denied},
		{Read, "EtcdForfeitLeadership", empty, denied},
		{Operate, "Reboot", empty, "os:operator"},
		{Operate, "PacketCapture", empty, denied},
		{Operate, "EtcdForfeitLeadership", empty, "os:admin"},
		{Operate, "MetaWrite", &machine.MetaWriteRequest{Key: 0x0c}, "os:admin"},
		{Operate, "MetaDelete", &machine.MetaDeleteRequest{Key: 0x0e}, "os:admin"},
		{Operate, "Read", wrapperspb.String(bootIDPath), "os:admin"},
		{Administer, "Version", empty, "os:operator"},
		{Administer, "MetaWrite", &machine.MetaWriteRequest{Key: 0x0b}, denied},
		{Administer, "MetaWrite", &machine.MetaWriteRequest{Key: 0x0f}, denied},
		{Administer, "MetaDelete", &machine.MetaDeleteRequest{Key: 0x10}, denied},
		{Administer, "Read", wrapperspb.String("/system/state/config.yaml"), denied},
		{Administer, "AddedNextYear", empty, denied},
	} {
		t.Run(fmt.Sprint(tt.access, " ", tt.method), func(t *testing.T) {
			f := newFixture(t, tt.access)
			_, err := f.call(t, "maintenance", machineService+tt.method, tt.request)
			received := f.machines["maintenance"].received()
			if tt.role == denied {
				assert.Equal(t, codes.PermissionDenied, status.Code(err))
				assert.Empty(t, received)
				return
			}
			require.NoError(t, ignoreEOF(err))
			assert.Equal(t, []string{tt.role}, received[0].Get("talos-role"))
		})
	}
}

func TestEvenAdminsCannotGoBehindRoostsBack(t *testing.T) {
	f := newFixture(t, Administer)
	for prefix, names := range map[string]string{
		machineService: "ApplyConfiguration Bootstrap Reset Upgrade Rollback Kubeconfig GenerateClientConfiguration " +
			"GenerateConfiguration Read Copy EtcdSnapshot EtcdRecover EtcdLeaveCluster EtcdRemoveMemberByID",
		stateService:                 "Create Update Destroy Teardown TeardownAndDestroy",
		imageService:                 "Import",
		"/machine.LifecycleService/": "Install Upgrade",
		"/machine.DebugService/":     "ContainerRun",
	} {
		for name := range strings.FieldsSeq(names) {
			_, err := f.call(t, "maintenance", prefix+name, empty)
			assert.Equal(t, codes.PermissionDenied, status.Code(err), name)
			assert.ErrorContains(t, err, "`roost ", name)
		}
	}
	assert.Empty(t, f.machines["maintenance"].received())
}

func TestSensitiveResourcesAreRefused(t *testing.T) {
	f := newFixture(t, Administer)
	for _, verb := range []string{"Get", "List", "Watch"} {
		for _, tt := range []struct {
			node, resourceType string
			want               codes.Code
		}{
			{"a", "MachineConfigs.config.talos.dev", codes.PermissionDenied},
			{"a", "MACHINECONFIGS.config.TALOS.dev", codes.PermissionDenied},
			{"a", "OSRootSecrets.secrets.talos.dev", codes.PermissionDenied},
			{"a", "", codes.InvalidArgument},
			{"maintenance", "SiderolinkConfigs.siderolink.talos.dev", codes.PermissionDenied},
			{"maintenance", "FutureKeys.talos.dev", codes.PermissionDenied},
			{"maintenance", "Undefined.talos.dev", codes.PermissionDenied},
			{"maintenance", "Disks.block.talos.dev", codes.OK},
		} {
			_, err := f.call(t, tt.node, stateService+verb, &cosi.GetRequest{Type: tt.resourceType})
			assert.Equal(t, tt.want, status.Code(err), "%s %s on %s", verb, tt.resourceType, tt.node)
		}
	}
}

func TestEveryKindOfReplyIsMasked(t *testing.T) {
	for _, access := range []Access{Read, Operate, Administer} {
		f := newFixture(t, access)
		resource, err := f.call(t, "a", stateService+"Get", &cosi.GetRequest{Type: "KernelCmdlines.runtime.talos.dev"})
		require.NoError(t, err)
		dmesg, err := f.call(t, "a", machineService+"Dmesg", empty)
		require.NoError(t, err)
		assert.Contains(t, dmesg, "http://h:80", "a record is never held back")
		_, failure := f.call(t, "hostile", machineService+"Version", empty)
		assert.Equal(t, codes.PermissionDenied, status.Code(failure), "Unauthenticated would start a login")

		logs, err := machine.NewMachineServiceClient(f.conn).Logs(talosContext(t, "nodes", "a"), &machine.LogsRequest{Follow: true})
		require.NoError(t, err)
		var line string
		for !strings.HasSuffix(line, "\n") {
			chunk, err := logs.Recv()
			require.NoError(t, err)
			line += string(chunk.GetBytes())
		}

		for _, text := range []string{resource, dmesg, failure.Error(), line} {
			assert.Contains(t, text, redact.UniqueTokenPrefix+"****")
			assert.NotContains(t, text, uniqueToken)
			assert.Equal(t, access == Administer, strings.Contains(text, "join-secret"), text)
			assert.Equal(t, access == Administer, strings.Contains(text, "proxy-secret"), text)
		}
	}
}

func TestUnaryFanOutNamesEachMachineAndItsFailure(t *testing.T) {
	f := newFixture(t, Read)
	reply, err := machine.NewMachineServiceClient(f.conn).Version(talosContext(t, "nodes", "b, offline,", "nodes", "a,hostile,garbled"), empty)
	require.NoError(t, err)
	var got []string
	for _, message := range reply.GetMessages() {
		about := message.GetMetadata()
		code := codes.Code(about.GetStatus().GetCode())
		assert.Equal(t, code != codes.OK, about.GetError() != "")
		assert.NotContains(t, about.String(), "join-secret")
		got = append(got, fmt.Sprintf("%s=%s %s", about.GetHostname(), message.GetVersion().GetTag(), code))
	}
	assert.Equal(t, []string{"b=b OK", "offline= Unavailable", "a=a OK", "hostile= PermissionDenied", "garbled= Internal"}, got)
}

func TestStreamFanOut(t *testing.T) {
	f := newFixture(t, Read)
	stream, err := machine.NewMachineServiceClient(f.conn).Dmesg(talosContext(t, "nodes", "a,offline,b"), &machine.DmesgRequest{})
	require.NoError(t, err)
	got := map[string]string{}
	for range 3 {
		data, err := stream.Recv()
		require.NoError(t, err)
		first, _, _ := strings.Cut(string(data.GetBytes()), " ")
		got[data.GetMetadata().GetHostname()] = first + data.GetMetadata().GetStatus().GetMessage()
	}
	assert.Equal(t, map[string]string{"a": "a", "b": "b", "offline": "it is offline"}, got)
	_, err = stream.Recv()
	assert.ErrorIs(t, err, io.EOF)
}

func TestTargetHeaders(t *testing.T) {
	f := newFixture(t, Read)
	version, get := machineService+"Version", stateService+"Get"
	for name, tt := range map[string]struct {
		method  string
		headers []string
		want    codes.Code
	}{
		"a cluster alone":          {version, []string{"cluster", "prod"}, codes.OK},
		"an unknown node":          {version, []string{"nodes", "a,nobody"}, codes.NotFound},
		"one offline node":         {version, []string{"node", "offline"}, codes.Unavailable},
		"two values of node":       {version, []string{"node", "a", "node", "b"}, codes.InvalidArgument},
		"too many nodes":           {version, []string{"nodes", strings.Repeat("a,", maxUnaryNodes+1)}, codes.InvalidArgument},
		"too many streams":         {machineService + "Dmesg", []string{"nodes", strings.Repeat("a,", maxStreamNodes+1)}, codes.InvalidArgument},
		"a resource from one node": {get, []string{"nodes", "a"}, codes.OK},
		"a resource from several":  {get, []string{"nodes", "a,b"}, codes.InvalidArgument},
	} {
		err := f.conn.Invoke(talosContext(t, tt.headers...), tt.method, &cosi.GetRequest{Type: "Disks.block.talos.dev"}, &emptypb.Empty{})
		assert.Equal(t, tt.want, status.Code(err), name)
	}
}

func TestOnlyTalosCallsLeaveRoost(t *testing.T) {
	f := newFixture(t, Administer)
	state := cosi.NewStateClient(f.conn)
	for _, ctx := range []context.Context{t.Context(), metadata.AppendToOutgoingContext(t.Context(), "runtime", "Omni", "node", "a")} {
		got, err := state.Get(ctx, &cosi.GetRequest{})
		require.NoError(t, err)
		assert.Equal(t, "local", got.GetResource().GetSpec().GetYamlSpec())
		list, err := state.List(ctx, &cosi.ListRequest{})
		require.NoError(t, err)
		listed, err := list.Recv()
		require.NoError(t, err)
		assert.Equal(t, "local", listed.GetResource().GetSpec().GetYamlSpec())

		_, err = machine.NewMachineServiceClient(f.conn).Version(ctx, empty)
		assert.Equal(t, codes.Unimplemented, status.Code(err))
	}
	_, err := f.call(t, "a", "/management.ManagementService/Kubeconfig", empty)
	assert.Equal(t, codes.Unimplemented, status.Code(err))
	assert.Empty(t, f.machines["a"].received())
}

func TestRealTalosctlReadsTheAnswers(t *testing.T) {
	talosctl := testtool.Program(t, "talosctl")
	listener, authority := testtool.Listen(t), frontdoor.NewAuthority(time.Now())
	server, stopped := newFixture(t, Read).newServer(Read), make(chan error)
	go func() {
		stopped <- frontdoor.Serve(t.Context(), listener, authority.TLSConfig([]string{"127.0.0.1"}), server, http.NotFoundHandler())
	}()
	t.Cleanup(func() { assert.NoError(t, <-stopped) })

	home := t.TempDir()
	config := filepath.Join(home, "talosconfig")
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, "{context: c, contexts: {c: {endpoints: ['https://%s'], ca: %s}}}",
		listener.Addr(), base64.StdEncoding.EncodeToString(authority.CertificatePEM())), 0o600))
	run := func(args string) string {
		command := exec.CommandContext(t.Context(), talosctl, append(strings.Fields(args), "--talosconfig", config)...)
		command.Env = []string{"HOME=" + home}
		output, _ := command.CombinedOutput() // some of these are meant to fail
		return string(output)
	}

	assert.Regexp(t, `(?s)NODE:\s+b\s+Tag:\s+b\s.*NODE:\s+a\s+Tag:\s+a\s`, run("version -n b,a"))
	assert.Contains(t, run("version -n a,offline"), "offline: rpc error: code = Unavailable desc = it is offline")
	assert.Contains(t, run("dmesg -n a,b"), "b: b talos ?jointoken=*********** ")
	assert.Contains(t, run("service kubelet restart -n a"), "ServiceRestart needs the Operator role")
}

func FuzzNameMessages(f *testing.F) {
	f.Add(appendField(nil, envelopeField, metadataField("other", nil)))
	f.Add([]byte{0x0a, 0x01, 0xff})
	f.Fuzz(func(t *testing.T, reply []byte) {
		named, err := nameMessages(reply, "node")
		if err != nil {
			return
		}
		var response common.EmptyResponse
		require.NoError(t, proto.Unmarshal(named, &response))
		for _, message := range response.GetMessages() {
			require.Equal(t, "node", message.GetMetadata().GetHostname())
		}
	})
}
