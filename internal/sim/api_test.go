package sim_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/sim/pki"
	"github.com/roostmetal/roost/proto/cosi"
	pb "github.com/roostmetal/roost/proto/talos/machine"
	res "github.com/roostmetal/roost/proto/talos/resources"
)

const (
	reboot   = pb.ApplyConfigurationRequest_REBOOT
	auto     = pb.ApplyConfigurationRequest_AUTO
	noReboot = pb.ApplyConfigurationRequest_NO_REBOOT
	staged   = pb.ApplyConfigurationRequest_STAGED
	try      = pb.ApplyConfigurationRequest_TRY
)

func TestRule09MaintenanceAPI(t *testing.T) {
	for version, want := range map[string]codes.Code{"1.9.6": codes.Unimplemented, "1.12.6": codes.Unimplemented, "1.13.9": codes.OK, "1.14.0": codes.OK} {
		t.Run(version, func(t *testing.T) {
			l := newLab(t)
			c := l.fresh(sim.Options{TalosVersion: version}).insecure()
			requireCode(t, want, c.apply(l.trustDocument(), noReboot))
			requireCode(t, want, errorOf(c.ServiceList(l.ctx, empty)))
			requireCode(t, want, errorOf(drain(c.Dmesg(l.ctx, &pb.DmesgRequest{}))))
			requireCode(t, codes.FailedPrecondition, errorOf(c.Upgrade(l.ctx, &pb.UpgradeRequest{Image: l.installer("v1.12.6")})), "no disk holds Talos")
			require.Error(t, errorOf(c.Bootstrap(l.ctx, &pb.BootstrapRequest{})))
			requireCode(t, want, errorOf(c.Reboot(l.ctx, &pb.RebootRequest{})))
		})
	}
}

func TestRule10PartialConfigsReplaceEachOther(t *testing.T) {
	l := newLab(t)
	n := l.fresh(sim.Options{})
	c := n.insecure()
	require.NoError(t, c.apply("apiVersion: v1alpha1\nkind: HostnameConfig\nhostname: first\n", auto))
	require.Equal(t, "first", n.State().Hostname)
	require.NoError(t, c.apply(l.trustDocument(), reboot))
	state := n.State()
	require.NotEqual(t, "first", state.Hostname)
	require.Equal(t, l.trustDocument(), string(state.ActiveConfig))
	l.never("it left maintenance", func() bool { return n.State().Stage != sim.StageMaintenance })
}

func TestRule12RefusesBadConfigs(t *testing.T) {
	l := newLab(t)
	maintenance := l.fresh(sim.Options{TalosVersion: "1.11.6"}).insecure()
	running := l.configured(1, sim.Options{TalosVersion: "1.11.6"}, spec{})[0].admin()
	for want, tt := range map[string]struct {
		spec
		inMaintenance codes.Code
	}{
		"keys are unknown":      {spec{install: "disk: /dev/sda, grubUseUKICmdline: true"}, codes.Unknown},
		"not registered":        {spec{documents: "apiVersion: v1alpha1\nkind: HostnameConfig\nauto: stable"}, codes.Unknown},
		"duplicate document":    {spec{documents: l.trustDocument()}, codes.Unknown},
		"a worker may not have": {spec{worker: true, cluster: "etcd: {}"}, codes.InvalidArgument},
		"too new":               {spec{kubernetes: "v1.35.0"}, codes.InvalidArgument},
		"too old":               {spec{kubernetes: "v1.28.0"}, codes.InvalidArgument},
	} {
		requireCode(t, tt.inMaintenance, maintenance.apply(l.config(tt.spec), auto), want)
		requireCode(t, codes.InvalidArgument, running.apply(l.config(tt.spec), auto), want)
	}
	requireCode(t, codes.InvalidArgument, maintenance.apply(l.config(spec{install: "diskSelector: {serial: absent}"}), auto), "fits no disk")
	requireCode(t, codes.InvalidArgument, running.apply(l.trustDocument(), auto), "v1alpha1")
}

func TestRule13LeavingMaintenance(t *testing.T) {
	l := newLab(t)
	n := l.fresh(sim.Options{Hardware: sim.Hardware{Installed: true}})
	watch := must(n.insecure().state().Watch(l.ctx, &cosi.WatchRequest{Namespace: res.NamespaceRuntime, Type: res.TypeDisk, Options: &cosi.WatchOptions{}}))
	must(watch.Recv())
	n.configure(spec{machine: "network: {hostname: one.example.com}"})
	requireCode(t, codes.Unavailable, errorOf(drain(watch, nil)))

	var server peer.Peer
	must(n.admin().Version(l.ctx, empty, grpc.Peer(&server)))
	cert := server.AuthInfo.(credentials.TLSInfo).State.PeerCertificates[0]
	require.Equal(t, "one.example.com", cert.Subject.CommonName)
	for _, name := range []string{"one", "one.example.com", "127.0.0.1", n.State().Address.String(), n.State().LinkAddress.String()} {
		require.NoError(t, cert.VerifyHostname(name))
	}

	admin := pki.Subject{Organizations: []string{"os:admin"}, Usage: pki.Client}
	foreign := must(must(pki.LoadAuthority(l.root.Cert, l.root.Key)).IssueTLS(admin))
	admin.Usage = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth}
	for _, c := range []client{
		n.connect(&tls.Config{InsecureSkipVerify: true}),
		n.connect(&tls.Config{InsecureSkipVerify: true, GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &foreign, nil }}),
		n.connectAs(admin),
	} {
		requireCode(t, codes.Unavailable, errorOf(c.Version(l.ctx, empty)))
	}
}

func TestRule14Roles(t *testing.T) {
	l := newLab(t)
	n := l.configured(1, sim.Options{}, spec{})[0]
	write := func(ctx context.Context, c client) error {
		return errorOf(c.MetaWrite(ctx, &pb.MetaWriteRequest{Key: 0x0c}))
	}
	as := func(role string) context.Context { return metadata.AppendToOutgoingContext(l.ctx, "talos-role", role) }
	reader := n.as("os:reader")

	require.NoError(t, errorOf(reader.ServiceList(l.ctx, empty)))
	requireCode(t, codes.PermissionDenied, errorOf(reader.Reboot(l.ctx, &pb.RebootRequest{})), "not authorized")
	requireCode(t, codes.PermissionDenied, reader.get(res.NamespaceConfig, res.TypeMachineConfig, res.IDActiveConfig, &res.MachineConfigSpec{}))
	requireCode(t, codes.PermissionDenied, write(as("os:admin"), reader))
	requireCode(t, codes.PermissionDenied, write(l.ctx, n.as("os:operator")))
	require.NoError(t, errorOf(n.as("os:operator").ServiceRestart(l.ctx, &pb.ServiceRestartRequest{Id: "kubelet"})))
	require.NoError(t, write(as("os:reader"), n.as("os:admin")), "a plain admin cannot step down")
	requireCode(t, codes.PermissionDenied, write(as("os:reader"), n.admin()))

	old := l.fresh(sim.Options{TalosVersion: "1.11.6", Hardware: sim.Hardware{Installed: true}})
	require.NoError(t, old.insecure().apply(strings.Replace(l.config(spec{}), "rbac: true", "rbac: false", 1), auto))
	require.NoError(t, write(l.ctx, old.as("os:reader")))
}

func TestRule15WorkerNeedsTrustd(t *testing.T) {
	l := newLab(t)
	l.cluster(1, sim.Options{})
	l.refuseTrustd.Store(true)
	n := l.fresh(sim.Options{Hardware: sim.Hardware{Installed: true}})
	n.configure(spec{worker: true})
	l.eventually("a second request", func() bool { return l.trustdCalls.Load() >= 2 })
	require.ErrorContains(t, errorOf(n.dial(l.ctx, 50000)), "refused")
	require.Equal(t, sim.StageBooting, n.State().Stage)
	l.refuseTrustd.Store(false)
	n.admin()
	n.awaitReady()
}

func TestRule16Routing(t *testing.T) {
	l := newLab(t)
	// With an endpoint off the link, the worker's certificate comes from the control plane.
	const endpoint = `controlPlane: {endpoint: "https://172.24.0.2:6443"}`
	plane, worker := l.configured(1, sim.Options{}, spec{cluster: endpoint})[0], l.configured(1, sim.Options{}, spec{worker: true, cluster: endpoint})[0]
	require.Zero(t, l.trustdCalls.Load())
	p, w, c := plane.State(), worker.State(), plane.admin()
	to := func(key string, targets ...string) context.Context {
		return metadata.NewOutgoingContext(l.ctx, metadata.MD{key: targets})
	}
	require.Nil(t, must(c.Hostname(l.ctx, empty)).GetMessages()[0].GetMetadata())
	one := must(c.Hostname(to("node", w.Address.String()), empty)).GetMessages()[0]
	require.Equal(t, w.Hostname, one.GetHostname())
	require.Nil(t, one.GetMetadata())

	many := must(c.Hostname(to("nodes", p.Hostname, w.Address.String(), w.LinkAddress.String()), empty)).GetMessages()
	require.Equal(t, []string{p.Hostname, w.Hostname, ""}, []string{many[0].GetHostname(), many[1].GetHostname(), many[2].GetHostname()})
	require.Equal(t, w.Address.String(), many[1].GetMetadata().GetHostname())
	require.Contains(t, many[2].GetMetadata().GetError(), "no route")

	var sources []string
	for _, chunk := range must(drain(c.Dmesg(to("nodes", p.Hostname, w.Hostname), &pb.DmesgRequest{}))) {
		require.Empty(t, chunk.GetMetadata().GetError())
		sources = append(sources, chunk.GetMetadata().GetHostname())
	}
	require.ElementsMatch(t, []string{p.Hostname, w.Hostname}, slices.Compact(slices.Sorted(slices.Values(sources))))

	requireCode(t, codes.PermissionDenied, errorOf(plane.as("os:reader").Reboot(to("node", w.Hostname), &pb.RebootRequest{})))
	requireCode(t, codes.InvalidArgument, errorOf(c.Version(to("node", "a", "b"), empty)))
	requireCode(t, codes.InvalidArgument, errorOf(c.state().Get(to("nodes", p.Hostname), &cosi.GetRequest{})))
	requireCode(t, codes.PermissionDenied, errorOf(worker.admin().Version(to("node", p.Hostname), empty)), "a worker forwards no calls")
	require.NoError(t, errorOf(worker.admin().Version(to("nodes", w.Hostname), empty)))
}

func TestRule17ApplyModes(t *testing.T) {
	l := newLab(t)
	n := l.configured(1, sim.Options{}, spec{})[0]
	c := n.admin()
	base, live, cold := l.config(spec{}), l.config(spec{machine: "sysctls: {a: b}"}), l.config(spec{machine: "env: {A: b}"})
	requireConfigs := func(active, persisted string) {
		t.Helper()
		var got [2]res.MachineConfigSpec
		require.NoError(t, c.get(res.NamespaceConfig, res.TypeMachineConfig, res.IDActiveConfig, &got[0]))
		require.NoError(t, c.get(res.NamespaceConfig, res.TypeMachineConfig, res.IDPersistentConfig, &got[1]))
		require.Equal(t, []string{active, persisted}, []string{string(got[0].GetYamlMarshalled()), string(got[1].GetYamlMarshalled())})
	}
	requireCode(t, codes.InvalidArgument, c.apply(cold, noReboot), "immediate mode")
	requireCode(t, codes.InvalidArgument, c.apply(cold, try), "immediate mode")
	dry := must(c.ApplyConfiguration(l.ctx, &pb.ApplyConfigurationRequest{Data: []byte(cold), Mode: auto, DryRun: true})).GetMessages()[0]
	require.Equal(t, reboot, dry.GetMode())
	require.Contains(t, dry.GetModeDetails(), "env: {A: b}")
	require.NoError(t, c.apply(cold, staged))
	requireConfigs(base, cold)
	require.NoError(t, c.apply(live, auto))
	requireConfigs(live, live)

	must(c.ApplyConfiguration(l.ctx, &pb.ApplyConfigurationRequest{Data: []byte(live)}))
	n.awaitBoot(2, sim.StageBooting)

	newest := l.configured(1, sim.Options{TalosVersion: "1.14.0"}, spec{})[0].admin()
	requireCode(t, codes.Unimplemented, newest.apply(base, reboot))
	require.NoError(t, newest.apply(cold, noReboot))
}

func TestRule17TryMode(t *testing.T) {
	l := newLab(t)
	n := l.configured(1, sim.Options{}, spec{})[0]
	c := n.admin()
	base, first, second := l.config(spec{}), l.config(spec{machine: "sysctls: {a: b}"}), l.config(spec{machine: "sysctls: {a: c}"})
	tryFor := func(config string, timeout time.Duration) {
		must(c.ApplyConfiguration(l.ctx, &pb.ApplyConfigurationRequest{Data: []byte(config), Mode: try, TryModeTimeout: durationpb.New(timeout)}))
	}
	tryFor(first, time.Hour)
	tryFor(second, time.Millisecond)
	n.await("a revert to the first try", func(s sim.State) bool { return string(s.ActiveConfig) == first })
	require.Equal(t, base, string(n.State().PersistedConfig))

	// The dry run must arrive before the revert, which takes several attempts on a busy machine.
	l.eventually("a dry run in time", func() bool {
		tryFor(second, quietPeriod/2)
		require.Error(t, errorOf(c.ApplyConfiguration(l.ctx, &pb.ApplyConfigurationRequest{Data: []byte("nonsense"), Mode: auto, DryRun: true})))
		return string(n.State().ActiveConfig) == second
	})
	l.never("it reverted", func() bool { return string(n.State().ActiveConfig) != second })
}

func TestRule25COSI(t *testing.T) {
	l := newLab(t)
	n := l.fresh(sim.Options{TalosVersion: "1.10.9"})
	c := n.insecure()
	requireCode(t, codes.PermissionDenied, c.get(res.NamespaceRuntime, "Nothings.talos.dev", "x", empty))
	requireCode(t, codes.PermissionDenied, c.get("nowhere", res.TypeDisk, "sda", empty))
	requireCode(t, codes.PermissionDenied, c.get(res.NamespaceRuntime, res.TypeKernelCmdline, res.IDKernelCmdline, empty))
	requireCode(t, codes.NotFound, c.get(res.NamespaceRuntime, res.TypeSystemDisk, res.IDSystemDisk, empty))
	requireCode(t, codes.PermissionDenied, errorOf(c.state().Destroy(l.ctx, &cosi.DestroyRequest{})))

	watch := func(id *string, options *cosi.WatchOptions, version int32) grpc.ServerStreamingClient[cosi.WatchResponse] {
		return must(c.state().Watch(l.ctx, &cosi.WatchRequest{Namespace: res.NamespaceRuntime, Type: res.TypeMetaKey, Id: id, Options: options, ApiVersion: version}))
	}
	contents := &cosi.WatchOptions{BootstrapContents: true}
	requireCode(t, codes.Internal, errorOf(watch(nil, nil, 1).Recv()))
	requireCode(t, codes.Unimplemented, errorOf(watch(new("0x0c"), contents, 1).Recv()))

	streams := []grpc.ServerStreamingClient[cosi.WatchResponse]{watch(nil, contents, 1), watch(new("0x0c"), &cosi.WatchOptions{}, 1), watch(nil, contents, 0)}
	expect := func(want ...cosi.EventType) {
		t.Helper()
		for i, kind := range want {
			require.Equal(t, kind, must(streams[i].Recv()).GetEvent()[0].GetEventType())
		}
	}
	for _, stream := range streams {
		require.Empty(t, must(stream.Recv()).GetEvent())
	}
	expect(cosi.EventType_BOOTSTRAPPED, cosi.EventType_DESTROYED)
	for _, kind := range []cosi.EventType{cosi.EventType_CREATED, cosi.EventType_UPDATED} {
		must(c.MetaWrite(l.ctx, &pb.MetaWriteRequest{Key: 0x0c, Value: []byte(kind.String())}))
		expect(kind, kind, kind)
	}
	must(c.MetaDelete(l.ctx, &pb.MetaDeleteRequest{Key: 0x0c}))
	expect(cosi.EventType_DESTROYED, cosi.EventType_DESTROYED, cosi.EventType_DESTROYED)
}

func (c client) kubeconfig() []byte {
	archive := tar.NewReader(must(gzip.NewReader(bytes.NewReader(joined(must(drain(c.Kubeconfig(c.l.ctx, empty))))))))
	require.Equal(c.l.t, "kubeconfig", must(archive.Next()).Name)
	return must(io.ReadAll(archive))
}

func TestRule26Streams(t *testing.T) {
	l := newLab(t)
	n := l.cluster(1, sim.Options{})[0]
	c := n.admin()
	require.Contains(t, string(c.kubeconfig()), "https://["+linkServer+"]:10000")

	logs := func(tail int32) []byte {
		return joined(must(drain(c.Logs(l.ctx, &pb.LogsRequest{Namespace: "system", Id: "machined", TailLines: tail}))))
	}
	require.Empty(t, logs(0))
	require.Equal(t, 2, bytes.Count(logs(2), []byte("\n")))
	require.Contains(t, string(logs(-1)), "is starting")
	l.eventually("a chunk that ends inside a line", func() bool {
		chunks := must(drain(c.Logs(l.ctx, &pb.LogsRequest{Namespace: "system", Id: "machined", TailLines: -1})))
		return !bytes.HasSuffix(chunks[0].GetBytes(), []byte("\n"))
	})

	n.TruncateNextSnapshot()
	require.False(t, intact(c.snapshot()))
	require.True(t, intact(c.snapshot()))
}

func TestRule27Hardware(t *testing.T) {
	l := newLab(t)
	c := l.fresh(sim.Options{Memory: 64 << 30}).insecure()
	require.Equal(t, []string{"loop0", "sda", "sr0"}, c.ids(res.NamespaceRuntime, res.TypeDisk))
	var cdrom res.DiskSpec
	var memory res.MemoryModuleSpec
	var schematic res.ExtensionStatusSpec
	require.NoError(t, c.get(res.NamespaceRuntime, res.TypeDisk, "sr0", &cdrom))
	require.NoError(t, c.get(res.NamespaceHardware, res.TypeMemoryModule, "DIMM-0", &memory))
	require.NoError(t, c.get(res.NamespaceRuntime, res.TypeExtensionStatus, "0", &schematic))
	require.True(t, cdrom.GetCdrom())
	require.EqualValues(t, 65536, memory.GetSize())
	require.Equal(t, l.schematic, schematic.GetMetadata().GetVersion())

	bare := l.fresh(sim.Options{Hardware: sim.Hardware{NoSMBIOS: true, NoSchematic: true}}).insecure()
	require.Empty(t, bare.ids(res.NamespaceHardware, res.TypeMemoryModule))
	require.Empty(t, bare.ids(res.NamespaceHardware, res.TypeProcessor))
	require.Empty(t, bare.ids(res.NamespaceRuntime, res.TypeExtensionStatus))
}
