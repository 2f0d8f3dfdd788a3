package api

import (
	"context"

	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/roost"
)

func (s roostService) ListDeletions(_ context.Context, request *roost.ListDeletionsRequest) (*roost.ListDeletionsResponse, error) {
	r := s.Store.Snapshot()
	if store.Clusters.Get(r, request.Cluster) == nil {
		return nil, noCluster(request.Cluster)
	}
	deletions, err := intent.Deletions(r, request.Cluster)
	return &roost.ListDeletionsResponse{Deletions: wireDeletions(request.Cluster, deletions)}, statusOf(err)
}

func (s roostService) DecideDeletions(ctx context.Context, request *roost.DecideDeletionsRequest) (*roost.DecideDeletionsResponse, error) {
	if store.Clusters.Get(s.Store.Snapshot(), request.Cluster) == nil {
		return nil, noCluster(request.Cluster)
	}
	if err := s.Editor.DecideDeletions(ctx, request.Cluster, request.Confirm, request.Keep); err != nil {
		return nil, statusOf(err)
	}
	for _, object := range request.Confirm {
		access.Describe(ctx, access.Target{Cluster: request.Cluster, ID: object, Detail: "deletion confirmed"})
	}
	for _, object := range request.Keep {
		access.Describe(ctx, access.Target{Cluster: request.Cluster, ID: object, Detail: "deletion called off"})
	}
	return &roost.DecideDeletionsResponse{}, nil
}

func wireDeletions(cluster string, deletions []fleet.Deletion) (wire []*roost.Deletion) {
	for _, deletion := range deletions {
		wire = append(wire, &roost.Deletion{
			Cluster: cluster, Object: deletion.String(), ManifestGroup: deletion.From, Loses: deletion.Loses(), NeedsConsent: deletion.Held(),
		})
	}
	return wire
}
