package api

import (
	"context"
	"errors"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
)

// forecast foresees the cluster that a request names, or else the one that its changes affect.
func (b *Backend) forecast(ctx context.Context, sandbox *store.Tx, named string, changes []intent.Change) (plan.Forecast, error) {
	if named != "" {
		return b.Engine.Forecast(ctx, sandbox, named)
	}
	affected := []string{""}
	for _, change := range changes {
		for _, r := range []*resource.Resource{change.Before, change.After} {
			if r != nil {
				affected = append(affected, intent.ClusterAffectedBy(sandbox, r))
			}
		}
	}
	slices.Sort(affected)
	switch affected = slices.Compact(affected)[1:]; {
	case len(changes) > 0 && len(affected) != 1:
		return plan.Forecast{}, status.Errorf(codes.InvalidArgument, "a plan is for one cluster, and this request changes %d", len(affected))
	case len(affected) == 0:
		return plan.Forecast{}, nil
	}
	if err := access.RequireResource(ctx, access.Read, resource.Clusters.New(affected[0], nil)); err != nil {
		return plan.Forecast{}, err
	}
	forecast, err := b.Engine.Forecast(ctx, sandbox, affected[0])
	if errors.Is(err, intent.ErrNotFound) {
		return plan.Forecast{}, nil // a cluster without machines goes at once
	}
	return forecast, err
}
