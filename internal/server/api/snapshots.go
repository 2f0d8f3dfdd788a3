package api

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/engine/execute"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/server/api/project"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/roost"
)

func (s *service) wireSnapshot(stored fleet.Snapshot) *roost.Snapshot {
	if stored.Name == "" {
		return nil
	}
	cluster := store.Clusters.Get(s.Store.Snapshot(), stored.Cluster)
	return &roost.Snapshot{
		Cluster: stored.Cluster, ClusterUuid: stored.ClusterUUID, Name: stored.Name, Taken: timestamppb.New(stored.Taken),
		Size: stored.Size, Rescued: stored.Kind == fleet.SnapshotRescued, ClusterDeleted: cluster == nil || cluster.UUID != stored.ClusterUUID,
	}
}

// unmet reports a machine or a shelf that would not do as asked. Its own code must not pass for Roost's.
func unmet(err error) error {
	if errors.Is(err, store.ErrUnavailable) {
		return statusOf(err)
	}
	return status.Error(codes.FailedPrecondition, err.Error())
}

func (s *service) TakeSnapshot(ctx context.Context, request *roost.TakeSnapshotRequest) (*roost.Snapshot, error) {
	saved, err := s.Engine.TakeSnapshot(ctx, request.Cluster)
	if err != nil {
		return nil, unmet(err)
	}
	return s.wireSnapshot(saved), nil
}

func (s *service) ListSnapshots(ctx context.Context, request *roost.ListSnapshotsRequest) (*roost.ListSnapshotsResponse, error) {
	if request.Cluster != "" {
		if err := access.RequireResource(ctx, access.Read, resource.Clusters.New(request.Cluster, nil)); err != nil {
			return nil, err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	place, err := s.Engine.Snapshots.Shelf()
	if err != nil {
		return nil, unmet(err)
	}
	all, err := s.Engine.Snapshots.List(ctx, func(cluster string) bool {
		asked := request.Cluster == "" || cluster == request.Cluster
		return asked && access.CallerOf(ctx).May(access.Reader, cluster)
	})
	switch {
	case err != nil:
		return nil, unmet(err)
	case len(all) == 0 && request.Cluster != "" && store.Clusters.Get(s.Store.Snapshot(), request.Cluster) == nil:
		return nil, noCluster(request.Cluster)
	}
	reply := &roost.ListSnapshotsResponse{Location: place.String()}
	for _, stored := range all {
		reply.Snapshots = append(reply.Snapshots, s.wireSnapshot(stored))
	}
	return reply, nil
}

func (s *service) RecoverCluster(ctx context.Context, request *roost.RecoverClusterRequest) (*roost.RecoverClusterResponse, error) {
	if request.DryRun {
		access.Describe(ctx, access.Target{Cluster: request.Cluster, Detail: "dry run"})
	}
	recovery, err := s.Engine.Recover(ctx, request.Cluster, execute.RecoveryRequest{
		Snapshot: request.Snapshot, From: request.FromMachine, Lost: request.Lost, Force: request.Force, DryRun: request.DryRun,
		DeclareDead: request.DeclareDead, Shown: request.Shown, By: access.CallerOf(ctx).Name,
	})
	if err != nil {
		return nil, unmet(err)
	}
	reply := &roost.RecoverClusterResponse{
		Snapshot: s.wireSnapshot(recovery.Snapshot), FromMachine: recovery.From, Survivors: recovery.Survivors, Lost: recovery.Lost,
		Consequences: recovery.Consequences, Digest: recovery.Digest, NotBefore: project.Time(recovery.NotBefore),
	}
	for _, rebuilt := range recovery.ControlPlanes {
		if rebuilt.Wipe == fleet.WipeEphemeral {
			reply.WipesEphemeral = append(reply.WipesEphemeral, rebuilt.Machine)
		}
	}
	return reply, nil
}

func (s *service) AbortRecovery(ctx context.Context, request *roost.AbortRecoveryRequest) (*roost.AbortRecoveryResponse, error) {
	if err := s.Engine.AbortRecovery(ctx, request.Cluster, access.CallerOf(ctx).Name); err != nil {
		return nil, unmet(err)
	}
	return &roost.AbortRecoveryResponse{}, nil
}

func (s *service) SkipUpgradeSnapshot(ctx context.Context, request *roost.SkipUpgradeSnapshotRequest) (*roost.SkipUpgradeSnapshotResponse, error) {
	held, err := s.Engine.HeldUpgrade(request.Cluster)
	if err != nil {
		return nil, statusOf(err)
	}
	reply := &roost.SkipUpgradeSnapshotResponse{Upgrade: held.Upgrade.String(), Reason: held.Reason}
	switch request.Upgrade {
	case "":
		access.Describe(ctx, access.Target{Cluster: request.Cluster, Detail: "dry run"})
		return reply, nil
	case reply.Upgrade:
		access.Describe(ctx, access.Target{Cluster: request.Cluster, Detail: "no snapshot before " + reply.Upgrade})
		return reply, statusOf(s.Engine.SkipSnapshot(ctx, request.Cluster, held.Upgrade, access.CallerOf(ctx).Name))
	default:
		return nil, status.Errorf(codes.FailedPrecondition, "the upgrade that waits is to %s, not to %.40q; nothing was changed", reply.Upgrade, request.Upgrade)
	}
}
