package etcd

import (
	"context"
	"fmt"
	"path/filepath"
	"time"

	"github.com/dustin/go-humanize"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/roostmetal/roost/internal/state/store"
)

const (
	defragmentAbove = 64 << 20
	walSegment      = 16 << 20
	// reserve is the room that etcd may need at any moment: a new segment of its log, and one step
	// of the database file's growth. It ends the process when a write fails, so none may.
	reserve = walSegment + 16<<20
)

func init() { wal.SegmentSizeBytes = walSegment }

// Start opens or creates an embedded database in dir. It defragments a file that is mostly free,
// and refuses damaged files with store.ErrDamaged.
func Start(ctx context.Context, dir string) (*Backend, error) {
	if err := checkRoom(filepath.Dir(dir), walSegment/2); err != nil {
		return nil, err
	}
	if err := verify(dir); err != nil {
		return nil, fmt.Errorf("%s: %w", dir, err)
	}
	cfg := embed.NewConfig()
	cfg.Dir = dir
	cfg.ListenPeerUrls, cfg.ListenClientUrls, cfg.AdvertiseClientUrls = nil, nil, nil
	// A lone member elects itself after one timeout, which is all of the start-up time.
	cfg.TickMs, cfg.ElectionMs = 50, 250
	cfg.MaxRequestBytes = 2 * store.MaxTxBytes
	cfg.QuotaBackendBytes = 8 << 30
	cfg.SnapshotCount, cfg.SnapshotCatchUpEntries = 2000, 100
	logging := zap.NewProductionConfig()
	logging.Level = zap.NewAtomicLevelAt(zapcore.PanicLevel) // lesser faults come back as errors
	logger, err := logging.Build()
	if err != nil {
		return nil, err
	}
	cfg.ZapLoggerBuilder = embed.NewZapLoggerBuilder(logger)

	server, err := embed.StartEtcd(cfg)
	if err != nil {
		return nil, fmt.Errorf("start the database in %s: %w", dir, err)
	}
	select {
	case <-server.Server.ReadyNotify():
	case <-ctx.Done():
		server.Close()
		return nil, ctx.Err()
	case <-time.After(5 * time.Minute):
		server.Close()
		return nil, fmt.Errorf("the database in %s did not become ready", dir)
	}
	b := newBackend(v3client.New(server.Server))
	b.server, b.dir = server, dir
	db := server.Server.Backend()
	mostlyFree := db.Size() > defragmentAbove && db.Size() > 2*db.SizeInUse()
	if mostlyFree || len(server.Server.Alarms()) > 0 {
		if err := b.Scrub(ctx); err != nil {
			b.Close()
			return nil, fmt.Errorf("defragment the database in %s: %w", dir, err)
		}
	}
	b.running.Go(b.compact)
	return b, nil
}

// Scrub drops all history and, in an embedded database with the room for it, the free pages.
func (b *Backend) Scrub(ctx context.Context) error {
	reply, err := b.client.Get(ctx, sequenceKey)
	if err != nil {
		return err
	}
	_, _ = b.client.Compact(ctx, reply.Header.Revision, clientv3.WithCompactPhysical()) // fails if there is no history
	if b.server == nil || b.checkRoom(int(b.server.Server.Backend().SizeInUse()/2)) != nil {
		return nil //nolint:nilerr // it works as it is
	}
	if err := b.server.Server.Defragment(); err != nil {
		return err
	}
	for _, alarm := range b.server.Server.Alarms() {
		if alarm.Alarm == etcdserverpb.AlarmType_NOSPACE {
			_, err = b.client.AlarmDisarm(ctx, &clientv3.AlarmMember{MemberID: alarm.MemberID, Alarm: alarm.Alarm})
		}
	}
	return err
}

// Writable returns why a write would be refused now, if it would.
func (b *Backend) Writable() error { return b.checkRoom(0) }

func (b *Backend) checkRoom(size int) error {
	if b.server == nil {
		return nil
	}
	return checkRoom(b.dir, size)
}

// checkRoom counts size twice: etcd writes to its log and to its file.
func checkRoom(dir string, size int) error {
	need := uint64(reserve + 2*size)
	if free, known := FreeSpace(dir); known && free < need {
		return fmt.Errorf("the disk of %s is full, with %s free where %s is needed; make room, and Roost carries on by itself",
			dir, humanize.IBytes(free), humanize.IBytes(need))
	}
	return nil
}
