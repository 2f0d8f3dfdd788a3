package link

import (
	"context"
	"net"

	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/recovery"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/internal/util/tasks"
	"github.com/roostmetal/roost/proto/roost"
)

// ServeGRPC runs a server for machines until ctx ends, which is not an error, or the
// listener fails. Either way the listener and every connection are closed when it returns.
func ServeGRPC(ctx context.Context, server *grpc.Server, listener net.Listener) error {
	defer server.Stop()
	// Stop waits for connections that have not sent their preface yet, so they go first.
	ctx, closeConns := context.WithCancel(ctx)
	defer closeConns()
	defer context.AfterFunc(ctx, server.Stop)()

	if err := server.Serve(closingListener{listener, ctx}); ctx.Err() == nil {
		return err
	}
	return nil
}

// closingListener closes its connections when a context ends.
type closingListener struct {
	net.Listener
	ctx context.Context
}

func (l closingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &closingConn{Conn: conn, forget: context.AfterFunc(l.ctx, func() { conn.Close() })}, nil
}

type closingConn struct {
	net.Conn
	forget func() bool
}

func (c *closingConn) Close() error {
	c.forget()
	return c.Conn.Close()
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

// NewGRPCServer returns a server for machines, in which a panic costs only its call.
func NewGRPCServer(options ...grpc.ServerOption) *grpc.Server {
	return grpc.NewServer(append(ContainPanics(), options...)...)
}

// Beside runs part of a stream's work on a goroutine of its own, and ends the stream when that
// returns or panics. Only leaving the handler interrupts a blocked Send or Recv, so those run here.
func Beside(subject string, end context.CancelCauseFunc, work func() error) {
	go func() { end(tasks.Contain(subject, func() { end(work()) })) }()
}
