package api

import (
	"bufio"
	"bytes"
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/roostmetal/roost/internal/state/backup"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/roost"
)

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
