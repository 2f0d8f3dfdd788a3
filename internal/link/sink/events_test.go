package sink

import (
	"context"
	"net"
	"net/netip"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/roostmetal/roost/proto/siderolink"
	"github.com/roostmetal/roost/proto/talos/machine"
)

func TestMain(m *testing.M) {
	goleak.VerifyTestMain(m)
}

// serve runs a sink on loopback until the test ends, and returns its address.
func serve(t *testing.T, run func(context.Context, net.Listener) error) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	stopped := make(chan error)
	go func() { stopped <- run(t.Context(), listener) }()
	t.Cleanup(func() { assert.NoError(t, <-stopped) })
	return listener.Addr().String()
}

func TestEventsArriveOnceAndAllAreAcknowledged(t *testing.T) {
	events := make(chan proto.Message, 16)
	address := serve(t, func(ctx context.Context, listener net.Listener) error {
		return ServeEvents(ctx, listener, func(source netip.Addr, event proto.Message) {
			assert.Equal(t, "127.0.0.1", source.String())
			events <- event
		})
	})
	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	defer conn.Close()

	pack := func(event proto.Message) *anypb.Any {
		data, err := anypb.New(event)
		require.NoError(t, err)
		return data
	}
	running := &machine.MachineStatusEvent{Stage: machine.MachineStatusEvent_RUNNING}
	failure := pack(&machine.ConfigLoadErrorEvent{Error: "bad URL ?jointoken=abc"})
	failure.TypeUrl = "talos/runtime/machine.ConfigLoadErrorEvent"
	for _, request := range []*siderolink.EventRequest{
		{Id: "1", Data: pack(running)},
		{Id: "1", Data: pack(running)},
		{Id: "2", Data: &anypb.Any{TypeUrl: "type.googleapis.com/machine.FutureEvent"}},
		{Id: "3", Data: &anypb.Any{TypeUrl: pack(running).GetTypeUrl(), Value: []byte{0xff}}},
		{Id: "4"},
		{Id: "5", Data: failure},
	} {
		_, err := siderolink.NewEventSinkServiceClient(conn).Publish(t.Context(), request)
		require.NoError(t, err)
	}
	require.Len(t, events, 2)
	assert.True(t, proto.Equal(running, <-events))
	assert.True(t, proto.Equal(&machine.ConfigLoadErrorEvent{Error: "bad URL ?jointoken=***"}, <-events))
}

func TestFloodingMachineUsesUpOnlyItsOwnAllowance(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		handled := map[string]int{}
		sink := newEventSink(func(source netip.Addr, _ proto.Message) { handled[source.String()]++ })
		publishNow := func(source string, id int) error {
			ctx, cancel := context.WithTimeout(peer.NewContext(t.Context(), &peer.Peer{Addr: &net.TCPAddr{IP: net.ParseIP(source)}}), time.Nanosecond)
			defer cancel()
			_, err := sink.Publish(ctx, &siderolink.EventRequest{Id: strconv.Itoa(id), Data: &anypb.Any{TypeUrl: "machine.TaskEvent"}})
			return err
		}
		for id := range eventBurst {
			require.NoError(t, publishNow("fd00::1", id))
		}
		assert.Equal(t, codes.ResourceExhausted, status.Code(publishNow("fd00::1", eventBurst)))
		require.NoError(t, publishNow("fd00::2", eventBurst-1))
		assert.Equal(t, map[string]int{"fd00::1": eventBurst, "fd00::2": 1}, handled)
	})
}
