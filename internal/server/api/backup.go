package api

import (
	"bufio"
	"bytes"
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/state/backup"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/roost"
)

const backupChunk = 256 << 10

type backupService struct {
	roost.UnimplementedBackupServiceServer
	*Backend
}

// chunkWriter sends each write as one message.
type chunkWriter func(data []byte) error

func (send chunkWriter) Write(p []byte) (int, error) { return len(p), send(bytes.Clone(p)) }

func (s backupService) CreateBackup(_ *roost.CreateBackupRequest, stream grpc.ServerStreamingServer[roost.CreateBackupResponse]) error {
	w := bufio.NewWriterSize(chunkWriter(func(data []byte) error { return stream.Send(&roost.CreateBackupResponse{Data: data}) }), backupChunk)
	if err := backup.Write(stream.Context(), w, s.Store, time.Now()); err != nil {
		return statusOf(err)
	}
	return w.Flush()
}

func (s backupService) ListBackups(ctx context.Context, _ *roost.ListBackupsRequest) (*roost.ListBackupsResponse, error) {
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

func (s backupService) ResumeCluster(ctx context.Context, request *roost.ResumeClusterRequest) (*roost.ResumeClusterResponse, error) {
	if store.Clusters.Get(s.Store.Snapshot(), request.Cluster) == nil {
		return nil, noCluster(request.Cluster)
	}
	return &roost.ResumeClusterResponse{}, statusOf(s.Engine.Resume(ctx, request.Cluster))
}

func (s backupService) SkipUpgradeSnapshot(ctx context.Context, request *roost.SkipUpgradeSnapshotRequest) (*roost.SkipUpgradeSnapshotResponse, error) {
	if store.Clusters.Get(s.Store.Snapshot(), request.Cluster) == nil {
		return nil, noCluster(request.Cluster)
	}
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
