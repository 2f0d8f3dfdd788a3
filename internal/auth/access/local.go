package access

import (
	"context"
	"crypto/rand"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

// ticketHeader carries a random value that is good for one call, and never leaves the process.
const ticketHeader = "roost-ticket"

// DialOptions makes an in-process connection act for the caller that each call's context has.
func (g *Guard) DialOptions() []grpc.DialOption {
	return []grpc.DialOption{
		grpc.WithChainUnaryInterceptor(func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, next grpc.UnaryInvoker, options ...grpc.CallOption) error {
			ctx, void := g.withTicket(ctx)
			defer void()
			return next(ctx, method, request, reply, conn, options...)
		}),
		grpc.WithChainStreamInterceptor(func(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, next grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
			ctx, void := g.withTicket(ctx)
			return next(ctx, desc, conn, method, append(options, grpc.OnFinish(func(error) { void() }))...)
		}),
	}
}

func (g *Guard) withTicket(ctx context.Context) (_ context.Context, void func()) {
	ticket := rand.Text()
	g.tickets.Store(ticket, callOf(ctx))
	return metadata.AppendToOutgoingContext(ctx, ticketHeader, ticket), func() { g.tickets.Delete(ticket) }
}
