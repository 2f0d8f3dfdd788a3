package proxy

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/roostmetal/roost/internal/testkit/testtool"
	"github.com/roostmetal/roost/internal/util/redact"
	"github.com/roostmetal/roost/proto/cosi"
	"github.com/roostmetal/roost/proto/talos/common"
	"github.com/roostmetal/roost/proto/talos/machine"
)

const (
	uniqueToken = redact.UniqueTokenPrefix + "0123456789abcdef0123456789abcdef"
	commandLine = "talos ?jointoken=join-secret https_proxy=http://u:proxy-secret@p " + uniqueToken
)

func TestMain(m *testing.M) {
	goleak.VerifyTestMain(m)
}

func connect(t *testing.T, server *grpc.Server) *grpc.ClientConn {
	t.Helper()
	listener := testtool.Listen(t)
	go server.Serve(listener) //nolint:errcheck // ends with the test
	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close(); server.Stop() })
	return conn
}

// fakeMachine enforces nothing, like one in maintenance mode, and remembers every call.
type fakeMachine struct {
	tag string

	mu    sync.Mutex
	calls []metadata.MD
}

func (m *fakeMachine) received() []metadata.MD {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.calls
}

func (m *fakeMachine) answer(_ any, stream grpc.ServerStream) error {
	headers, _ := metadata.FromIncomingContext(stream.Context())
	m.mu.Lock()
	m.calls = append(m.calls, headers)
	m.mu.Unlock()
	request, err := receive(stream)
	if err != nil {
		return err
	}
	stream.SetTrailer(metadata.Pairs("from-machine", "x"))

	switch name, _ := grpc.MethodFromServerStream(stream); {
	case m.tag == "hostile":
		return status.Error(codes.Unauthenticated, commandLine)
	case m.tag == "garbled":
		return stream.SendMsg(wrap(appendField(nil, envelopeField, []byte{0xff})))
	case name == machineService+"Version":
		return stream.SendMsg(&machine.VersionResponse{Messages: []*machine.Version{{
			Metadata: &common.Metadata{Hostname: "a name of its choosing"},
			Version:  &machine.VersionInfo{Tag: m.tag},
		}}})
	case name == machineService+"Dmesg":
		return stream.SendMsg(&common.Data{Bytes: []byte(m.tag + " " + commandLine + " http://h:80")})
	case name == machineService+"Logs": // a byte at a time, and then it follows
		for _, c := range []byte(commandLine + "\n") {
			if err := stream.SendMsg(&common.Data{Bytes: []byte{c}}); err != nil {
				return err
			}
		}
		<-stream.Context().Done()
		return nil
	case strings.HasPrefix(name, stateService):
		return answerResource(stream, request)
	default:
		return stream.SendMsg(&common.EmptyResponse{})
	}
}

func answerResource(stream grpc.ServerStream, request []byte) error {
	var get cosi.GetRequest
	if err := proto.Unmarshal(request, &get); err != nil {
		return err
	}
	spec := &cosi.Spec{YamlSpec: "cmdline: " + commandLine, ProtoSpec: appendField(nil, 1, []byte(commandLine))}
	if get.GetType() == resourceDefinitions {
		definition := &cosi.ResourceDefinitionSpec{ResourceType: get.GetId()}
		switch get.GetId() {
		case "futurekeys.talos.dev":
			definition.Sensitivity = cosi.ResourceDefinitionSpec_SENSITIVE
		case "undefined.talos.dev":
			return status.Error(codes.NotFound, "no such definition")
		}
		spec.ProtoSpec, _ = proto.Marshal(definition)
	}
	return stream.SendMsg(&cosi.GetResponse{Resource: &cosi.Resource{Spec: spec}})
}

// localState is Roost's own State service.
type localState struct{ cosi.UnimplementedStateServer }

func (localState) Get(context.Context, *cosi.GetRequest) (*cosi.GetResponse, error) {
	return &cosi.GetResponse{Resource: &cosi.Resource{Spec: &cosi.Spec{YamlSpec: "local"}}}, nil
}

func (localState) List(_ *cosi.ListRequest, stream cosi.State_ListServer) error {
	return stream.Send(&cosi.ListResponse{Resource: &cosi.Resource{Spec: &cosi.Spec{YamlSpec: "local"}}})
}

// fixture is a proxy in front of the machines a, b, maintenance, hostile, garbled and offline.
type fixture struct {
	conn     *grpc.ClientConn
	machines map[string]*fakeMachine
	conns    map[string]*grpc.ClientConn
	routed   chan Call
}

func (f *fixture) Route(_ context.Context, call Call) ([]Target, error) {
	select {
	case f.routed <- call:
	default:
	}
	if len(call.Nodes) == 0 {
		return []Target{{Name: "a", Conn: f.conns["a"]}}, nil
	}
	var targets []Target
	for _, name := range call.Nodes {
		target := Target{Name: name, Conn: f.conns[name], Maintenance: name == "maintenance"}
		if name == "offline" {
			target.Err = errors.New("it is offline")
		} else if target.Conn == nil {
			return nil, status.Error(codes.NotFound, "no machine "+name)
		}
		targets = append(targets, target)
	}
	return targets, nil
}

type accessKey struct{}

// newServer authenticates in interceptors, as Roost does, so a call that skips them has no access.
func (f *fixture) newServer(access Access) *grpc.Server {
	talos := NewTalos(f)
	talos.Caller = func(ctx context.Context) Access {
		granted, _ := ctx.Value(accessKey{}).(Access)
		return granted
	}
	server := grpc.NewServer(
		grpc.UnknownServiceHandler(talos.Handler()),
		grpc.UnaryInterceptor(func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
			return next(context.WithValue(ctx, accessKey{}, access), request)
		}),
		grpc.StreamInterceptor(func(server any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
			return next(server, authenticatedStream{stream, access})
		}))
	server.RegisterService(talos.Divert(&cosi.State_ServiceDesc), localState{})
	return server
}

type authenticatedStream struct {
	grpc.ServerStream
	access Access
}

func (s authenticatedStream) Context() context.Context {
	return context.WithValue(s.ServerStream.Context(), accessKey{}, s.access)
}

func newFixture(t *testing.T, access Access) *fixture {
	t.Helper()
	f := &fixture{machines: map[string]*fakeMachine{}, conns: map[string]*grpc.ClientConn{}, routed: make(chan Call, 1)}
	for _, name := range []string{"a", "b", "maintenance", "hostile", "garbled"} {
		f.machines[name] = &fakeMachine{tag: name}
		f.conns[name] = connect(t, grpc.NewServer(grpc.UnknownServiceHandler(f.machines[name].answer)))
	}
	f.conn = connect(t, f.newServer(access))
	return f
}

func talosContext(t *testing.T, pairs ...string) context.Context {
	return metadata.AppendToOutgoingContext(t.Context(), append(pairs, "runtime", "Talos")...)
}

// call makes any call on one machine, and returns the first reply.
func (f *fixture) call(t *testing.T, node, fullMethod string, request proto.Message) (string, error) {
	t.Helper()
	stream, err := f.conn.NewStream(talosContext(t, "node", node), &grpc.StreamDesc{ServerStreams: true}, fullMethod)
	require.NoError(t, err)
	_ = stream.SendMsg(request) // a failure shows in the reply
	reply, err := receive(stream)
	return string(reply), err
}
