package client

import (
	"context"
	"fmt"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/proto/roost"
)

// WithManager makes the client write as a manager. What it creates is recorded as that manager's,
// and its changes to another's resources are refused. Without it the client counts as one of
// Omni's: it records nothing, and is kept only from what Terraform or the operator recorded.
func WithManager(manager resource.Manager) Option {
	return func(s *settings) error {
		if !manager.Valid() {
			return fmt.Errorf("%q is not a manager; use one of package resource's, such as resource.Terraform", manager)
		}
		s.dial = append(s.dial, grpc.WithChainUnaryInterceptor(
			func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
				if sent, _ := metadata.FromOutgoingContext(ctx); len(sent[roost.ManagerHeader]) == 0 {
					ctx = As(ctx, manager)
				}
				return invoke(ctx, method, request, reply, conn, opts...)
			}))
		return nil
	}
}

// As makes the calls under a context write as a manager, in place of the client's own.
func As(ctx context.Context, manager resource.Manager) context.Context {
	return metadata.AppendToOutgoingContext(ctx, roost.ManagerHeader, string(manager))
}

// Force lets the calls under a context remove other managers' resources, and take over those that
// they write, changed or not.
func Force(ctx context.Context) context.Context {
	return metadata.AppendToOutgoingContext(ctx, roost.ForceHeader, "true")
}

// CutOffMachines lets the calls under a context revoke or delete a join token although machines
// could not come back without it. The token's JoinTokenStatus lists them.
func CutOffMachines(ctx context.Context) context.Context {
	return metadata.AppendToOutgoingContext(ctx, roost.CutOffHeader, "true")
}

// ManagedBy returns the manager whose resource a write was refused for, if that is why it was.
func ManagedBy(err error) (resource.Manager, bool) {
	for _, problem := range Problems(err) {
		if problem.Manager != "" {
			return problem.Manager, true
		}
	}
	return "", false
}
