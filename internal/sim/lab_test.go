package sim_test

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/sim/factory"
	"github.com/roostmetal/roost/internal/sim/pki"
	"github.com/roostmetal/roost/internal/testkit/testtool"
	"github.com/roostmetal/roost/proto/cosi"
	"github.com/roostmetal/roost/proto/talos/common"
	pb "github.com/roostmetal/roost/proto/talos/machine"
	"github.com/roostmetal/roost/proto/talos/security"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	patience = 60 * time.Second
	// quietPeriod is how long a test watches for something that must not happen.
	quietPeriod = 300 * time.Millisecond
	tick        = 5 * time.Millisecond
)

var empty = &emptypb.Empty{}

// lab is a hub, a factory, a node network and the secrets of one cluster.
type lab struct {
	*hub
	security.UnimplementedSecurityServiceServer
	ctx       context.Context
	network   *sim.Network
	factory   string
	schematic string
	clusterID string

	os, kubernetes, serviceAccount pki.Pair
	refuseTrustd                   atomic.Bool
	trustdCalls                    atomic.Int64
}

func newLab(t *testing.T) *lab {
	t.Parallel()
	return labAround(newHub(t, linkServer, linkNodes))
}

func labAround(h *hub) *lab {
	ctx, cancel := context.WithTimeout(h.t.Context(), 2*patience)
	h.t.Cleanup(cancel)
	images := httptest.NewServer(factory.New())
	h.t.Cleanup(images.Close)
	l := &lab{
		hub: h, ctx: ctx, network: sim.NewNetwork(), factory: images.Listener.Addr().String(), clusterID: rand.Text(),
		os: must(pki.NewAuthority("talos")), kubernetes: must(pki.NewAuthority("kubernetes")), serviceAccount: must(pki.NewAuthority("unused")),
	}
	l.schematic = l.register(strings.Fields(l.args(""))...)

	cert := must(l.authority().IssueTLS(pki.Subject{Names: []string{h.server.String()}, Usage: pki.Server}))
	trustd := grpc.NewServer(grpc.Creds(credentials.NewServerTLSFromCert(&cert)))
	security.RegisterSecurityServiceServer(trustd, l)
	listener := h.listen(50001)
	go func() { _ = trustd.Serve(listener) }()
	h.t.Cleanup(trustd.Stop)
	return l
}

func (l *lab) authority() *pki.Authority { return must(pki.LoadAuthority(l.os.Cert, l.os.Key)) }

func (l *lab) Certificate(ctx context.Context, r *security.CertificateRequest) (*security.CertificateResponse, error) {
	l.trustdCalls.Add(1)
	if l.refuseTrustd.Load() || !slices.Equal(metadata.ValueFromIncomingContext(ctx, "token"), []string{"machin.e"}) {
		return nil, errors.New("refused")
	}
	cert, err := l.authority().SignRequest(r.GetCsr())
	return &security.CertificateResponse{Ca: l.os.Cert, Crt: cert}, err
}

func (l *lab) register(args ...string) string {
	body := fmt.Sprintf(`{"customization": {"extraKernelArgs": %s}}`, must(json.Marshal(args)))
	response, err := http.Post("http://"+l.factory+"/schematics", "application/yaml", strings.NewReader(body))
	require.NoError(l.t, err)
	defer response.Body.Close()
	var reply struct{ ID string }
	require.NoError(l.t, json.NewDecoder(response.Body).Decode(&reply))
	return reply.ID
}

func (l *lab) installer(version string) string {
	return l.factory + "/metal-installer/" + l.schematic + ":" + version
}

func (l *lab) trustDocument() string {
	return fmt.Sprintf("apiVersion: v1alpha1\nkind: TrustedRootsConfig\nname: hub\ncertificates: %q\n", l.root.Cert)
}

func pack(config string) string {
	encoder := must(zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<12), zstd.WithEncoderLevel(zstd.SpeedFastest)))
	defer encoder.Close()
	return base64.StdEncoding.EncodeToString(encoder.EncodeAll([]byte(config), nil))
}

func (l *lab) args(query string) string {
	return fmt.Sprintf("siderolink.api=https://%s?jointoken=to%%2Bken%s\ntalos.events.sink=[%s]:8090 talos.logging.kernel=tcp://[%[3]s]:8092 talos.config.inline=%s",
		l.api, query, l.server, pack(l.trustDocument()))
}

func (l *lab) fleet(o sim.Options) *sim.Fleet {
	o.KernelArgs, o.Speed, o.TimerSpeed = cmp.Or(o.KernelArgs, l.args("")), cmp.Or(o.Speed, 100), cmp.Or(o.TimerSpeed, 10)
	o.Network, o.Logger = l.network, slog.New(slog.NewTextHandler(l.t.Output(), nil))
	fleet, err := sim.Start(l.ctx, o)
	require.NoError(l.t, err)
	l.t.Cleanup(func() { require.NoError(l.t, fleet.Close()) })
	return fleet
}

func (l *lab) start(o sim.Options) []node {
	var nodes []node
	for _, m := range l.fleet(o).Machines() {
		nodes = append(nodes, node{m, l})
	}
	return nodes
}

// fresh returns one machine in maintenance mode.
func (l *lab) fresh(o sim.Options) node {
	n := l.start(o)[0]
	n.awaitStage(sim.StageMaintenance)
	return n
}

// spec is what differs between the configs of the tests.
type spec struct {
	worker bool
	// version is that of the installer.
	version    string
	kubernetes string
	install    string
	// These are added to their sections, as entries of a flow mapping.
	machine, cluster string
	documents        string
	noLink           bool
}

func (l *lab) config(s spec) string {
	pair := func(p pki.Pair) string {
		if s.worker {
			p.Key = nil
		}
		return fmt.Sprintf("{crt: %q, key: %q}", base64.StdEncoding.EncodeToString(p.Cert), base64.StdEncoding.EncodeToString(p.Key))
	}
	role, tag, secrets := "worker", cmp.Or(s.kubernetes, "v1.32.4"), ""
	if !s.worker {
		role = "controlplane"
		secrets = fmt.Sprintf(`aggregatorCA: %[1]s, etcd: {ca: %[1]s}, serviceAccount: {key: %[2]s}, apiServer: {image: "registry.k8s.io/kube-apiserver:%[3]s"},
  controllerManager: {image: "registry.k8s.io/kube-controller-manager:%[3]s"}, scheduler: {image: "registry.k8s.io/kube-scheduler:%[3]s"},`,
			pair(l.kubernetes), base64.StdEncoding.EncodeToString(l.serviceAccount.Key), tag)
	}
	if !strings.Contains(s.cluster, "network:") {
		secrets += " network: {serviceSubnets: [10.96.0.0/12]},"
	}
	if !strings.Contains(s.cluster, "discovery:") {
		secrets += " discovery: {enabled: true},"
	}
	if !strings.Contains(s.cluster, "controlPlane:") {
		secrets += fmt.Sprintf(` controlPlane: {endpoint: "https://[%s]:10000"},`, l.server)
	}
	text := fmt.Sprintf(`version: v1alpha1
machine: {type: %s, token: machin.e, ca: %s, certSANs: [127.0.0.1], features: {rbac: true},
  kubelet: {image: "ghcr.io/siderolabs/kubelet:%s"}, install: {%s}, %s}
cluster: {id: %s, clusterName: lab, token: cluste.r, ca: %s, proxy: {image: "registry.k8s.io/kube-proxy:%[3]s"}, %[8]s %s}
---
%s`, role, pair(l.os), tag, cmp.Or(s.install, fmt.Sprintf("disk: /dev/sda, image: %q", l.installer(cmp.Or(s.version, "v1.12.6")))), s.machine,
		l.clusterID, pair(l.kubernetes), secrets, s.cluster, l.trustDocument())
	if !s.noLink {
		text += fmt.Sprintf("---\napiVersion: v1alpha1\nkind: SideroLinkConfig\napiUrl: https://%s?jointoken=to%%2Bken\n", l.api)
	}
	return text + "---\n" + s.documents
}

// configured returns machines that have taken a config without an installation, and whose API is up.
func (l *lab) configured(count int, o sim.Options, s spec) []node {
	o.Count, o.Hardware.Installed = count, true
	nodes := l.start(o)
	for _, n := range nodes {
		n.configure(s)
	}
	for _, n := range nodes {
		n.admin()
	}
	return nodes
}

// cluster returns ready control planes.
func (l *lab) cluster(count int, o sim.Options) []node {
	nodes := l.configured(count, o, spec{})
	nodes[0].bootstrap()
	for _, n := range nodes {
		n.awaitReady()
	}
	return nodes
}

func (l *lab) eventually(what string, condition func() bool) {
	l.t.Helper()
	testtool.Await(l.t, what, condition)
}

func (l *lab) never(what string, condition func() bool) {
	l.t.Helper()
	for deadline := time.Now().Add(quietPeriod); time.Now().Before(deadline); time.Sleep(tick) {
		require.False(l.t, condition(), what)
	}
}

func (l *lab) members() []string {
	var names []string
	for _, cluster := range l.network.EtcdClusters() {
		for _, m := range cluster.Members {
			names = append(names, m.Hostname)
		}
	}
	return names
}

type node struct {
	*sim.Machine
	l *lab
}

func (n node) await(what string, condition func(sim.State) bool) {
	n.l.t.Helper()
	n.l.eventually(what, func() bool { return condition(n.State()) })
}

func (n node) awaitStage(stage sim.Stage) {
	n.l.t.Helper()
	n.await(stage.String(), func(s sim.State) bool { return s.Stage == stage })
}

func (n node) awaitReady() {
	n.l.t.Helper()
	n.await("readiness", func(s sim.State) bool { return s.Ready })
}

func (n node) awaitBoot(number int, stage sim.Stage) {
	n.l.t.Helper()
	n.await(fmt.Sprintf("%s in boot %d", stage, number), func(s sim.State) bool { return s.Boots == number && s.Stage == stage })
}

// dial waits for a handshake first, since the hub does not know where the machine is before that.
func (n node) dial(ctx context.Context, port uint16) (net.Conn, error) {
	address := n.State().LinkAddress
	if !strings.Contains(peerOf(must(n.l.device.IpcGet()), address), "endpoint=") {
		return nil, errors.New("no link")
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	return n.l.stack.dial(ctx, netip.AddrPortFrom(address, port))
}

func peerOf(state string, address netip.Addr) string {
	for section := range strings.SplitSeq(state, "public_key=") {
		if strings.Contains(section, "allowed_ip="+address.String()+"/") && !strings.Contains(section, "rx_bytes=148\n") {
			return section
		}
	}
	return ""
}

func (n node) reachable(port uint16) bool {
	ctx, cancel := context.WithTimeout(n.l.ctx, quietPeriod)
	defer cancel()
	conn, err := n.dial(ctx, port)
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

type client struct {
	pb.MachineServiceClient
	conn *grpc.ClientConn
	l    *lab
}

func (n node) connect(config *tls.Config) client {
	conn := must(grpc.NewClient("passthrough:///machine", grpc.WithTransportCredentials(credentials.NewTLS(config)),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return n.dial(ctx, 50000) })))
	n.l.t.Cleanup(func() { _ = conn.Close() })
	return client{pb.NewMachineServiceClient(conn), conn, n.l}
}

func (n node) connectAs(subject pki.Subject) client {
	return n.connect(&tls.Config{
		RootCAs: pki.Pool(n.l.os.Cert), ServerName: n.State().LinkAddress.String(),
		Certificates: []tls.Certificate{must(n.l.authority().IssueTLS(subject))},
	})
}

func (n node) awaitAPI(connect func() client) (c client) {
	n.l.t.Helper()
	n.l.eventually("the API", func() bool {
		c = connect()
		_, err := c.Version(n.l.ctx, empty)
		if status.Code(err) == codes.Unavailable {
			_ = c.conn.Close()
		}
		return status.Code(err) != codes.Unavailable
	})
	return c
}

func (n node) insecure() client {
	return n.awaitAPI(func() client { return n.connect(&tls.Config{InsecureSkipVerify: true}) })
}

func (n node) as(roles ...string) client {
	return n.awaitAPI(func() client { return n.connectAs(pki.Subject{Organizations: roles, Usage: pki.Client}) })
}

func (n node) admin() client { return n.as("os:admin", "os:impersonator") }

func (n node) configure(s spec) {
	n.l.t.Helper()
	require.NoError(n.l.t, n.insecure().apply(n.l.config(s), pb.ApplyConfigurationRequest_AUTO))
}

func (n node) bootstrap() {
	n.l.t.Helper()
	c := n.admin()
	var err error
	n.l.eventually("Bootstrap", func() bool {
		_, err = c.Bootstrap(n.l.ctx, &pb.BootstrapRequest{})
		return status.Code(err) != codes.FailedPrecondition
	})
	require.NoError(n.l.t, err)
}

func (n node) reset(graceful bool) {
	n.l.t.Helper()
	_, err := n.admin().Reset(n.l.ctx, &pb.ResetRequest{Graceful: graceful, Reboot: true, SystemPartitionsToWipe: []*pb.ResetPartitionSpec{
		{Label: "STATE", Wipe: true}, {Label: "EPHEMERAL", Wipe: true},
	}})
	require.NoError(n.l.t, err)
}

// expose relays a port of the machine to loopback, for programs that know nothing of the link.
func (n node) expose(port uint16) string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	n.l.t.Cleanup(func() { _ = listener.Close() })
	go n.relay(listener, port)
	return listener.Addr().String()
}

func (n node) relay(listener net.Listener, port uint16) {
	serveEach(listener, func(c net.Conn) {
		if upstream, err := n.dial(n.l.ctx, port); err == nil {
			splice(c, upstream)
		}
	})
}

func splice(a, b net.Conn) {
	copyThenClose := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go copyThenClose(a, b)
	copyThenClose(b, a)
}

func (c client) apply(config string, mode pb.ApplyConfigurationRequest_Mode) error {
	return errorOf(c.ApplyConfiguration(c.l.ctx, &pb.ApplyConfigurationRequest{Data: []byte(config), Mode: mode}))
}

func (c client) state() cosi.StateClient { return cosi.NewStateClient(c.conn) }

func (c client) get(namespace, kind, id string, spec proto.Message) error {
	response, err := c.state().Get(c.l.ctx, &cosi.GetRequest{Namespace: namespace, Type: kind, Id: id})
	if err != nil {
		return err
	}
	return proto.Unmarshal(response.GetResource().GetSpec().GetProtoSpec(), spec)
}

func (c client) ids(namespace, kind string) (ids []string) {
	for _, r := range must(drain(c.state().List(c.l.ctx, &cosi.ListRequest{Namespace: namespace, Type: kind}))) {
		ids = append(ids, r.GetResource().GetMetadata().GetId())
	}
	return ids
}

func errorOf[T any](_ T, err error) error { return err }

func drain[T any](stream grpc.ServerStreamingClient[T], err error) (all []*T, _ error) {
	for err == nil {
		var message *T
		if message, err = stream.Recv(); err == nil {
			all = append(all, message)
		}
	}
	if errors.Is(err, io.EOF) {
		return all, nil
	}
	return all, err
}

func joined(chunks []*common.Data) []byte {
	var all bytes.Buffer
	for _, chunk := range chunks {
		all.Write(chunk.GetBytes())
	}
	return all.Bytes()
}

func requireCode(t *testing.T, want codes.Code, err error, contains ...string) {
	t.Helper()
	require.Equal(t, want, status.Code(err), "%v", err)
	for _, text := range contains {
		require.ErrorContains(t, err, text)
	}
}

// failures returns the sequence errors that have reached the sink.
func (l *lab) failures(code common.Code) (messages []string) {
	for _, e := range l.sunk() {
		var event pb.SequenceEvent
		if e.GetData().UnmarshalTo(&event) == nil && event.GetError() != nil && event.GetError().GetCode() == code {
			messages = append(messages, event.GetSequence()+": "+event.GetError().GetMessage())
		}
	}
	return messages
}

func (l *lab) awaitFailure(code common.Code, text string) {
	l.t.Helper()
	l.eventually("a sequence error with "+text, func() bool { return strings.Contains(strings.Join(l.failures(code), "\n"), text) })
}

func (l *lab) stages() (stages []sim.Stage) {
	for _, e := range l.sunk() {
		var event pb.MachineStatusEvent
		if e.GetData().UnmarshalTo(&event) == nil {
			stages = append(stages, event.GetStage())
		}
	}
	return slices.Compact(stages)
}
