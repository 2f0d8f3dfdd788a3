package limit

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/internal/util/tasks"
)

// DropStalled ends a stream of these methods when its client has taken nothing for so long. Only
// leaving the handler interrupts a blocked send, so the handler runs beside the interceptor.
func DropStalled(after time.Duration, methods ...string) grpc.ServerOption {
	return grpc.ChainStreamInterceptor(func(server any, stream grpc.ServerStream, call *grpc.StreamServerInfo, next grpc.StreamHandler) error {
		if !slices.Contains(methods, call.FullMethod) {
			return next(server, stream)
		}
		ctx, cancel := context.WithCancel(stream.Context())
		defer cancel()
		timed := &timedStream{ServerStream: stream, ctx: ctx, patience: after, stalled: time.NewTimer(after)}
		timed.stalled.Stop()
		ended := make(chan error, 1)
		go func() { ended <- tasks.Try(call.FullMethod, func() error { return next(server, timed) }) }()
		select {
		case err := <-ended:
			return err
		case <-timed.stalled.C:
			return status.Errorf(codes.Unavailable, "the watch was dropped, as its client read nothing for %v; start it again", after)
		}
	})
}

type timedStream struct {
	grpc.ServerStream
	ctx      context.Context
	patience time.Duration
	stalled  *time.Timer
}

func (s *timedStream) Context() context.Context { return s.ctx }

func (s *timedStream) SendMsg(message any) error {
	s.stalled.Reset(s.patience)
	defer s.stalled.Stop()
	return s.ServerStream.SendMsg(message)
}
