package api

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/engine/execute"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/server/api/project"
	"github.com/roostmetal/roost/internal/state/backup"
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

const backupChunk = 256 << 10

// chunkWriter sends each write as one message.
type chunkWriter func(data []byte) error

func (send chunkWriter) Write(p []byte) (int, error) { return len(p), send(bytes.Clone(p)) }

func (s *service) CreateBackup(_ *roost.CreateBackupRequest, stream grpc.ServerStreamingServer[roost.CreateBackupResponse]) error {
	w := bufio.NewWriterSize(chunkWriter(func(data []byte) error { return stream.Send(&roost.CreateBackupResponse{Data: data}) }), backupChunk)
	if err := backup.Write(stream.Context(), w, s.Store, time.Now()); err != nil {
		return statusOf(err)
	}
	return w.Flush()
}

func (s *service) ListBackups(ctx context.Context, _ *roost.ListBackupsRequest) (*roost.ListBackupsResponse, error) {
	reply := &roost.ListBackupsResponse{KeyId: s.Store.Keys()[0].ID()}
	if restored := store.Installations.Get(s.Store.Snapshot(), store.InstallationID).Restored; !restored.At.IsZero() {
		reply.Restored, reply.RestoredFrom = timestamppb.New(restored.At), timestamppb.New(restored.Taken)
	}
	schedule := s.Backups.Main()
	if schedule == nil {
		return reply, nil
	}
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	reply.Location = schedule.Shelf.String()
	if s.Backups.Local != nil {
		reply.LocalLocation = s.Backups.Local.Shelf.String()
	}
	items, err := schedule.List(ctx)
	if err == nil {
		err = s.Backups.Failure()
	}
	if err != nil {
		reply.Failure = err.Error()
	}
	for _, item := range items {
		reply.Backups = append(reply.Backups, &roost.ListBackupsResponse_Backup{Name: item.Name, Size: item.Size, Taken: timestamppb.New(item.Taken)})
	}
	return reply, nil
}
