// Package limit bounds what one client of the API can take from the others.
//
// A connection that has proved nothing may send little, and a caller who has may call only so
// often. Each refusal comes at once, and no client waits for another.
package limit

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/internal/util/tasks"
)

// Quota is what one caller may take.
type Quota struct {
	CallsPerSecond, Burst int
	// Streams are those open at once: watches, logs, and calls to machines.
	Streams int
}

// DefaultQuota leaves Streams below what one connection can carry, where gRPC would queue in silence.
var DefaultQuota = Quota{CallsPerSecond: 1000, Burst: 10_000, Streams: 1000}

var errStopping = status.Error(codes.Unavailable, "Roost is shutting down; try again")

// Callers holds each caller to a quota, and lets calls finish before a shutdown.
type Callers struct {
	Quota Quota
	// Name returns who makes a call, or "" for someone whom Strangers limits instead.
	Name func(ctx context.Context) string

	mu       sync.Mutex
	usage    map[string]*usage
	swept    time.Time
	stopping bool
	calls    sync.WaitGroup
}

type usage struct {
	calls   *rate.Limiter
	streams int
}

// ServerOptions must follow the interceptors that find out who calls.
func (c *Callers) ServerOptions() []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.ChainUnaryInterceptor(func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
			end, err := c.begin(c.Name(ctx), false)
			if err != nil {
				return nil, err
			}
			defer end()
			return next(ctx, request)
		}),
		grpc.ChainStreamInterceptor(func(server any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
			end, err := c.begin(c.Name(stream.Context()), true)
			if err != nil {
				return err
			}
			defer end()
			return next(server, stream)
		}),
	}
}

func (c *Callers) begin(name string, stream bool) (end func(), err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopping {
		return nil, errStopping
	}
	if name == "" {
		return func() {}, nil
	}
	used := c.usageOf(name)
	switch {
	case !used.calls.Allow():
		return nil, status.Errorf(codes.ResourceExhausted, "%q has made more than %d calls a second; slow down, or watch instead of polling", name, c.Quota.CallsPerSecond)
	case !stream:
		c.calls.Add(1)
		return c.calls.Done, nil
	case used.streams >= c.Quota.Streams:
		return nil, status.Errorf(codes.ResourceExhausted, "%q has %d watches and streams open, which is the limit; close some, or watch a type instead of each resource", name, used.streams)
	}
	used.streams++
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		used.streams--
	}, nil
}

func (c *Callers) usageOf(name string) *usage {
	if time.Since(c.swept) > time.Minute {
		active := map[string]*usage{}
		for name, used := range c.usage {
			if used.streams > 0 || used.calls.Tokens() < float64(c.Quota.Burst) {
				active[name] = used
			}
		}
		c.usage, c.swept = active, time.Now()
	}
	if c.usage[name] == nil {
		c.usage[name] = &usage{calls: rate.NewLimiter(rate.Limit(c.Quota.CallsPerSecond), c.Quota.Burst)}
	}
	return c.usage[name]
}

// Drain refuses new calls, and returns once those under way have been answered or patience has run
// out. It does not wait for streams, whose clients reconnect.
func (c *Callers) Drain(patience time.Duration) {
	c.mu.Lock()
	c.stopping = true
	c.mu.Unlock()
	answered := make(chan struct{})
	go func() {
		c.calls.Wait()
		time.Sleep(20 * time.Millisecond) // gRPC sends a reply after its handler returns, and does not say when
		close(answered)
	}()
	select {
	case <-answered:
	case <-time.After(patience):
	}
}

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
