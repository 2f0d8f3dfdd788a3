package sink

import (
	"context"
	"io"
	"net"
	"net/netip"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/roostmetal/roost/proto/siderolink"
	"github.com/roostmetal/roost/proto/talos/machine"
)

func TestAPanicCostsOneEvent(t *testing.T) {
	var handled atomic.Int32
	address := serve(t, func(ctx context.Context, listener net.Listener) error {
		return ServeEvents(ctx, listener, func(netip.Addr, proto.Message) {
			if handled.Add(1) == 1 {
				panic("a bug")
			}
		})
	})
	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	defer conn.Close()
	event, err := anypb.New(&machine.MachineStatusEvent{})
	require.NoError(t, err)
	publish := func(id string) error {
		_, err := siderolink.NewEventSinkServiceClient(conn).Publish(t.Context(), &siderolink.EventRequest{Id: id, Data: event})
		return err
	}

	require.Error(t, publish("first"))
	require.NoError(t, publish("first"), "Talos repeats it, and sends no other until it is acknowledged")
	require.NoError(t, publish("second"))
	require.EqualValues(t, 2, handled.Load())
}

func TestAPanicCostsOneLogConnection(t *testing.T) {
	logs := openLogs(t, t.TempDir())
	var batches atomic.Int32
	address := serve(t, func(ctx context.Context, listener net.Listener) error {
		return logs.Serve(ctx, listener, func(netip.Addr) (string, bool) {
			if batches.Add(1) == 1 {
				panic("a bug")
			}
			return "m", true
		})
	})
	for _, line := range []string{"lost\n", "kept\n"} {
		conn, err := net.Dial("tcp", address)
		require.NoError(t, err)
		defer conn.Close()
		_, err = io.WriteString(conn, line)
		require.NoError(t, err)
		_ = conn.(*net.TCPConn).CloseWrite()
		_, _ = io.ReadAll(conn) // until the sink has had it all
	}
	require.Equal(t, []string{"kept"}, readLines(t, logs, "m", 10))
}
