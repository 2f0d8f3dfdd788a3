package client_test

import (
	"context"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/client/siderov1"
	"github.com/roostmetal/roost/proto/cosi"
	"github.com/roostmetal/roost/proto/talos/machine"
)

func newAccount(t *testing.T) (client.Option, *siderov1.PublicKey) {
	t.Helper()
	key, err := siderov1.GenerateKey("ci", siderov1.ServiceAccountIdentity("ci"), time.Hour)
	require.NoError(t, err)
	value, err := siderov1.EncodeServiceAccount("ci", key)
	require.NoError(t, err)
	return client.WithServiceAccountKey(value), key.Public()
}

// refusingServer speaks TLS, accepts nobody, and has a clock that is off by skew.
func refusingServer(t *testing.T, skew time.Duration, refusal string) (url string, trust client.Option) {
	t.Helper()
	refuse := grpc.NewServer(grpc.UnknownServiceHandler(func(any, grpc.ServerStream) error {
		return status.Error(codes.Unauthenticated, refusal)
	}))
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/healthz" {
			w.Header().Set("Date", time.Now().Add(skew).UTC().Format(http.TimeFormat))
			return
		}
		refuse.ServeHTTP(w, r)
	}))
	server.EnableHTTP2, server.Config.ErrorLog = true, log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.URL, client.WithCAPEM(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
}

func TestFailuresNameCauseAndFix(t *testing.T) {
	account, _ := newAccount(t)
	url, trust := refusingServer(t, 0, "invalid signature")
	lateURL, lateTrust := refusingServer(t, time.Hour, "invalid signature")
	cleartext := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(cleartext.Close)
	stopped := httptest.NewServer(http.NotFoundHandler())
	stopped.Close()

	for name, tt := range map[string]struct {
		endpoint string
		opts     []client.Option
		code     codes.Code
		want     string
	}{
		"unknown CA":     {url, nil, codes.Unavailable, "set ROOST_CA_FILE"},
		"wrong name":     {url, []client.Option{trust, client.WithDialOptions(grpc.WithAuthority("roost.test"))}, codes.Unavailable, "--advertise"},
		"nobody listens": {stopped.Listener.Addr().String(), nil, codes.Unavailable, "connection refused; start `roost serve`"},
		"not TLS":        {cleartext.Listener.Addr().String(), nil, codes.Unavailable, "does not speak TLS"},
		"not cleartext":  {strings.Replace(url, "https", "grpc", 1), nil, codes.Unavailable, "start OMNI_ENDPOINT with https://"},
		"no key":         {url, []client.Option{client.WithInsecureSkipTLSVerify()}, codes.Unauthenticated, "admin.env"},
		"unknown key":    {url, []client.Option{trust, account}, codes.Unauthenticated, `does not accept the key of service account "ci"`},
		"wrong clock":    {lateURL, []client.Option{lateTrust, account}, codes.Unauthenticated, "correct the clock"},
	} {
		t.Run(name, func(t *testing.T) {
			resources := connect(t, tt.endpoint, tt.opts...).Resources()
			_, unary := resources.Get(t.Context(), resource.Clusters.Ref("a"))
			_, stream := resources.List(t.Context(), client.Query{Type: resource.Clusters.Type})
			for _, err := range []error{unary, stream} {
				require.ErrorContains(t, err, tt.want)
				require.Equal(t, tt.code, status.Code(err))
			}
		})
	}
}

func TestAPersonIsToldToSignInUnlessTheClockIsWrong(t *testing.T) {
	key, err := siderov1.GenerateKey("roost", "ada@example.com", time.Hour)
	require.NoError(t, err)
	ada := client.WithPerson(client.Person{Email: "ada@example.com", Key: key})
	for skew, want := range map[time.Duration]string{0: "refused; sign in again with `roost login`", time.Hour: "refused"} {
		url, trust := refusingServer(t, skew, "refused")
		resources := connect(t, url, trust, ada).Resources()
		_, unary := resources.Get(t.Context(), resource.Clusters.Ref("a"))
		_, stream := resources.List(t.Context(), client.Query{Type: resource.Clusters.Type})
		require.EqualError(t, unary, want)
		require.EqualError(t, stream, want)
	}
}

func TestEndpointForms(t *testing.T) {
	for endpoint, want := range map[string]string{
		"https://roost.test/": "roost.test:443", "roost.test:8443": "roost.test:8443",
		"https://[::1]:8443": "[::1]:8443", "grpc://roost.test": "roost.test:80",
		"ftp://roost.test": "", "https://": "", "": "",
	} {
		address, _, err := client.ParseEndpoint(endpoint)
		require.Equal(t, want, address, endpoint)
		require.Equal(t, want == "", err != nil, endpoint)
	}
}

func TestEnvironment(t *testing.T) {
	variables := map[string]string{
		"ROOST_ENDPOINT": "\"https://roost.test\"\r", "SIDERO_SERVICE_ACCOUNT_KEY": "first", "OMNI_SERVICE_ACCOUNT_KEY": "second",
	}
	require.Equal(t, client.Environment{Endpoint: "https://roost.test", ServiceAccountKey: "first"},
		client.ReadEnvironment(func(name string) string { return variables[name] }))
	_, err := client.Environment{}.Connect()
	require.ErrorIs(t, err, client.ErrNoEndpoint)
	_, err = client.Environment{Endpoint: "roost.test"}.Connect()
	require.ErrorIs(t, err, client.ErrNoCredentials)
}

// echoMachine answers correctly signed calls with the route that they asked for.
type echoMachine struct {
	machine.UnimplementedMachineServiceServer
	cosi.UnimplementedStateServer
	key *siderov1.PublicKey
}

func (m echoMachine) route(ctx context.Context) (*machine.VersionInfo, error) {
	md, _ := metadata.FromIncomingContext(ctx)
	method, _ := grpc.Method(ctx)
	signature, err := siderov1.ReadSignature(md, method, time.Now())
	if err != nil {
		return nil, err
	}
	var route []string
	for _, key := range []string{"runtime", "context", "node", "nodes"} {
		route = append(route, strings.Join(md.Get(key), ","))
	}
	return &machine.VersionInfo{Tag: strings.Join(route, "/")}, m.key.Verify(signature, time.Now())
}

func (m echoMachine) Version(ctx context.Context, _ *emptypb.Empty) (*machine.VersionResponse, error) {
	route, err := m.route(ctx)
	return &machine.VersionResponse{Messages: []*machine.Version{{Version: route}}}, err
}

func (m echoMachine) List(request *cosi.ListRequest, stream grpc.ServerStreamingServer[cosi.ListResponse]) error {
	route, err := m.route(stream.Context())
	if err != nil {
		return err
	}
	spec, err := proto.Marshal(route)
	if err != nil {
		return err
	}
	meta := resource.Metadata{Namespace: request.Namespace, Type: request.Type, ID: "route"}
	return stream.Send(&cosi.ListResponse{Resource: &cosi.Resource{Metadata: meta.Proto(), Spec: &cosi.Spec{ProtoSpec: spec}}})
}

func TestTalosCallsAreRoutedAndSigned(t *testing.T) {
	account, key := newAccount(t)
	talos := serve(t, func(s *grpc.Server) {
		machine.RegisterMachineServiceServer(s, echoMachine{key: key})
		cosi.RegisterStateServer(s, echoMachine{key: key})
	}, account).Talos()

	reply, err := talos.Cluster("demo").Nodes("a", "b").Machine().Version(t.Context(), &emptypb.Empty{})
	require.NoError(t, err)
	require.Equal(t, "Talos/demo//a,b", reply.Messages[0].Version.Tag)

	list, err := talos.Node("a").State("runtime").List(t.Context(), client.Query{Type: "Versions.runtime.talos.dev"})
	require.NoError(t, err)
	require.Equal(t, "runtime", list[0].Namespace)
	var route machine.VersionInfo
	require.NoError(t, client.DecodeSpec(list[0], &route))
	require.Equal(t, "Talos//a/", route.Tag)
}
