package link

import (
	"context"
	"net"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/proto/cosi"
)

type panicking struct{ cosi.UnimplementedStateServer }

func (panicking) Get(context.Context, *cosi.GetRequest) (*cosi.GetResponse, error) {
	panic("in a call")
}

func (panicking) List(*cosi.ListRequest, grpc.ServerStreamingServer[cosi.ListResponse]) error {
	panic("in a stream")
}

func TestAPanicFailsOnlyItsCall(t *testing.T) {
	service := GRPCService{
		MaxConns: 1, MaxStreams: 1, MaxRequestBytes: 1 << 10,
		Register: func(r grpc.ServiceRegistrar) { cosi.RegisterStateServer(r, panicking{}) },
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	stopped := make(chan error)
	go func() { stopped <- service.Serve(t.Context(), listener) }()
	t.Cleanup(func() { require.NoError(t, <-stopped) })
	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	defer conn.Close()

	_, err = cosi.NewStateClient(conn).Get(t.Context(), &cosi.GetRequest{})
	require.Equal(t, codes.Internal, status.Code(err))
	stream, err := cosi.NewStateClient(conn).List(t.Context(), &cosi.ListRequest{})
	require.NoError(t, err)
	_, err = stream.Recv()
	require.Equal(t, codes.Internal, status.Code(err))
}
