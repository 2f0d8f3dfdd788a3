package limit_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/roostmetal/roost/internal/auth/limit"
	"github.com/roostmetal/roost/internal/util/conns"
	"github.com/roostmetal/roost/proto/cosi"
)

// state answers at once, but takes a second over the ID "slow" and floods a watch of the type "busy".
type state struct{ cosi.UnimplementedStateServer }

func (state) Get(_ context.Context, request *cosi.GetRequest) (*cosi.GetResponse, error) {
	if request.Id == "slow" {
		time.Sleep(time.Second)
	}
	return &cosi.GetResponse{}, nil
}

func (state) Watch(request *cosi.WatchRequest, stream cosi.State_WatchServer) error {
	for first := true; first || request.Type == "busy"; first = false {
		if err := stream.Send(&cosi.WatchResponse{Event: []*cosi.Event{{Bookmark: make([]byte, 8<<10)}}}); err != nil {
			return err
		}
	}
	<-stream.Context().Done()
	return nil
}

func nameIn(ctx context.Context) string {
	return strings.Join(metadata.ValueFromIncomingContext(ctx, "name"), "")
}

func as(t *testing.T, name string) context.Context {
	return metadata.AppendToOutgoingContext(t.Context(), "name", name)
}

type fixture struct {
	t        *testing.T
	callers  *limit.Callers
	server   limit.Server
	listener *bufconn.Listener
}

func start(t *testing.T) fixture {
	strangers := &limit.Strangers{Vouch: func(ctx context.Context, _ string) bool { return nameIn(ctx) != "" }}
	f := fixture{t: t, listener: bufconn.Listen(4 << 10), callers: &limit.Callers{Quota: limit.Quota{CallsPerSecond: 10, Burst: 20, Streams: 2}, Name: nameIn}}
	f.server = strangers.Around(grpc.NewServer(append(f.callers.ServerOptions(), strangers.ServerOption(),
		limit.DropStalled(time.Minute, cosi.State_Watch_FullMethodName))...))
	cosi.RegisterStateServer(f.server, state{})
	go func() { _ = f.server.Serve((&conns.Connections{Max: 2 * conns.MaxStrangers}).Bound(f.listener)) }()
	t.Cleanup(f.server.Stop)
	return f
}

func (f fixture) connect() cosi.StateClient {
	conn, err := grpc.NewClient("passthrough:///roost", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return f.listener.DialContext(ctx) }))
	require.NoError(f.t, err)
	f.t.Cleanup(func() { conn.Close() })
	return cosi.NewStateClient(conn)
}

func get(ctx context.Context, c cosi.StateClient, id string, options ...grpc.CallOption) error {
	_, err := c.Get(ctx, &cosi.GetRequest{Id: id}, options...)
	return err
}

func watch(ctx context.Context, c cosi.StateClient, kind string) (cosi.State_WatchClient, error) {
	stream, err := c.Watch(ctx, &cosi.WatchRequest{Type: kind})
	if err == nil {
		_, err = stream.Recv()
	}
	return stream, err
}

func TestOnlyAKnownCallerSendsMuch(t *testing.T) {
	f := start(t)
	proxied := httptest.NewUnstartedServer(f.server)
	proxied.EnableHTTP2 = true
	proxied.StartTLS()
	defer proxied.Close()
	conn, err := grpc.NewClient(proxied.Listener.Addr().String(),
		grpc.WithTransportCredentials(credentials.NewTLS(proxied.Client().Transport.(*http.Transport).TLSClientConfig)))
	require.NoError(t, err)
	defer conn.Close()

	large := strings.Repeat("x", 2*limit.StrangerBytes)
	for _, c := range []cosi.StateClient{f.connect(), cosi.NewStateClient(conn)} {
		require.NoError(t, get(t.Context(), c, "small"))
		require.Error(t, get(t.Context(), c, large))
		require.NoError(t, get(as(t, "ada"), c, large, grpc.WaitForReady(true)))
	}
	require.ErrorContains(t, get(t.Context(), f.connect(), large+large+large+large, grpc.UseCompressor("gzip")), "grows more than 100 times")
	require.NoError(t, get(t.Context(), f.connect(), large[:100<<10], grpc.UseCompressor("gzip")))
}

func TestAFloodOfStrangersDisplacesOnlyStrangers(t *testing.T) {
	f := start(t)
	known := f.connect()
	require.NoError(t, get(as(t, "ada"), known, ""))
	var flood []net.Conn
	for range conns.MaxStrangers + 1 {
		conn, err := f.listener.Dial()
		require.NoError(t, err)
		defer conn.Close()
		flood = append(flood, conn)
	}
	require.NoError(t, flood[0].SetDeadline(time.Now().Add(time.Minute)))
	_, err := io.Copy(io.Discard, flood[0])
	require.NoError(t, err, "the oldest is closed")
	require.NoError(t, get(t.Context(), known, strings.Repeat("x", 2*limit.StrangerBytes)), "this is still the connection that was vouched for")
	require.NoError(t, get(t.Context(), f.connect(), ""))
}

func TestEachCallerHasAQuotaOfTheirOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := start(t).connect()
		for range 20 {
			require.NoError(t, get(as(t, "ada"), c, ""))
		}
		require.ErrorContains(t, get(as(t, "ada"), c, ""), `"ada" has made more than 10 calls a second`)
		require.NoError(t, get(as(t, "bob"), c, ""))

		time.Sleep(time.Second)
		first, closeFirst := context.WithCancel(as(t, "ada"))
		for _, ctx := range []context.Context{first, as(t, "ada")} {
			_, err := watch(ctx, c, "")
			require.NoError(t, err)
		}
		time.Sleep(time.Hour)
		_, err := watch(as(t, "ada"), c, "")
		require.Equal(t, codes.ResourceExhausted, status.Code(err))
		closeFirst()
		synctest.Wait()
		_, err = watch(as(t, "ada"), c, "")
		require.NoError(t, err)
	})
}

func TestAStalledWatchIsDroppedAndHarmsNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := start(t).connect()
		stalled, err := watch(as(t, "ada"), c, "busy")
		require.NoError(t, err)
		reading, err := watch(as(t, "bob"), c, "busy")
		for i := 0; i < 1000 && err == nil; i++ {
			time.Sleep(100 * time.Millisecond)
			_, err = reading.Recv()
		}
		require.NoError(t, err)
		for err == nil {
			_, err = stalled.Recv()
		}
		require.ErrorContains(t, err, "read nothing for 1m0s")
	})
}

func TestDrainAnswersTheCallsUnderWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := start(t)
		c, slow := f.connect(), make(chan error)
		_, err := watch(as(t, "ada"), c, "")
		require.NoError(t, err)
		go func() { slow <- get(as(t, "ada"), c, "slow") }()
		synctest.Wait()
		go func() { f.callers.Drain(time.Minute); f.server.Stop() }()
		synctest.Wait()
		require.ErrorContains(t, get(as(t, "ada"), c, ""), "shutting down")
		require.NoError(t, <-slow)
		time.Sleep(time.Second)
		require.NotContains(t, get(as(t, "ada"), c, "").Error(), "shutting down", "the watch did not hold up the stop")
	})
}
