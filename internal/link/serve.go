package link

import (
	"context"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/recovery"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/internal/util/tasks"
	"github.com/roostmetal/roost/proto/roost"
)

// GRPCService is a service that machines reach over the link. Machines are not trusted, so it bounds
// all that one of them can make it hold, and a panic costs only its call.
type GRPCService struct {
	// Name is what an error calls the service.
	Name string
	// Register adds the handlers.
	Register func(grpc.ServiceRegistrar)
	// MaxConns is for each source, and MaxStreams for each connection.
	MaxConns        int
	MaxStreams      uint32
	MaxRequestBytes int
}

// Serve answers until ctx ends, which is not an error, or the listener fails. Either way the listener
// and every connection are closed when it returns. The options take precedence over its own.
func (s GRPCService) Serve(ctx context.Context, listener net.Listener, options ...grpc.ServerOption) error {
	bounds := []grpc.ServerOption{
		grpc.MaxRecvMsgSize(s.MaxRequestBytes),
		grpc.MaxConcurrentStreams(s.MaxStreams),
		grpc.MaxHeaderListSize(8 << 10),
		grpc.ConnectionTimeout(30 * time.Second),
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionIdle: time.Minute}),
	}
	server := grpc.NewServer(slices.Concat(ContainPanics(), bounds, options)...)
	s.Register(server)
	defer server.Stop()
	// Stop waits for connections that have not sent their preface yet, so they go first.
	ctx, closeConns := context.WithCancel(ctx)
	defer closeConns()
	defer context.AfterFunc(ctx, server.Stop)()

	if err := server.Serve(LimitPerSource(ctx, listener, s.MaxConns)); err != nil && ctx.Err() == nil {
		return fmt.Errorf("%s stopped: %w", s.Name, err)
	}
	return nil
}

// ContainPanics fails the one call that meets a bug. Otherwise a caller that repeats it, as Talos
// does, would keep the server down, and every machine's link with it.
func ContainPanics() []grpc.ServerOption {
	report := recovery.WithRecoveryHandlerContext(func(ctx context.Context, cause any) error {
		method, _ := grpc.Method(ctx)
		failure := status.New(codes.Internal, tasks.Recovered(method, cause).Error())
		if unsure, err := failure.WithDetails(&roost.OutcomeUnknown{}); err == nil { // the call may have stored something first
			failure = unsure
		}
		return failure.Err()
	})
	return []grpc.ServerOption{
		grpc.ChainUnaryInterceptor(recovery.UnaryServerInterceptor(report)), grpc.ChainStreamInterceptor(recovery.StreamServerInterceptor(report)),
	}
}

// Beside runs part of a stream's work on a goroutine of its own, and ends the stream when that
// returns or panics. Only leaving the handler interrupts a blocked Send or Recv, so those run here.
func Beside(subject string, end context.CancelCauseFunc, work func() error) {
	go func() { end(tasks.Contain(subject, func() { end(work()) })) }()
}
