package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/dustin/go-humanize"
	"go.yaml.in/yaml/v3"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/backup"
	"github.com/roostmetal/roost/internal/state/backup/shelf"
	"github.com/roostmetal/roost/internal/state/snapshot"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/state/store/etcd"
	"github.com/roostmetal/roost/internal/util/atomicfile"
)

const (
	// backupsDir is the data directory's folder for local backups.
	backupsDir = "backups"
	// latestKept is how many of the latest backups stay, however close together they were made.
	latestKept = 5
	// defaultLocalBytes has room for all tiers while a backup is under about 25 MiB.
	defaultLocalBytes = 1 << 30
)

// localTiers have the days first, so that those are the last to go when room is short.
var localTiers = []backup.Tier{{Period: 24 * time.Hour, Count: 14}, {Period: time.Hour, Count: 24}, {Count: latestKept}}

// LocalBackups are those in the data directory. The zero value keeps them.
type LocalBackups struct {
	Off bool
	// MaxBytes is zero for the default.
	MaxBytes int64
}

// Backups says where else Roost backs itself up, and how often.
type Backups struct {
	// To is a directory or an s3:// URL. Without it there are only the local backups.
	To       string
	Interval time.Duration
	Keep     int
}

// DefaultBackups keeps two days of hourly backups.
var DefaultBackups = Backups{Interval: time.Hour, Keep: 48}

func (b Backups) open() (shelf.Shelf, error) {
	switch {
	case b.To == "" && b != Backups{} && b != DefaultBackups:
		return nil, errors.New("--backup-interval and --backup-keep need --backup-to")
	case b.To == "":
		return nil, nil
	case b.Interval < time.Second || b.Keep < 1:
		return nil, errors.New("--backup-interval must be at least 1s, and --backup-keep at least 1")
	}
	opened, err := shelf.Open(b.To)
	if err != nil {
		return nil, fmt.Errorf("--backup-to: %w", err)
	}
	return opened, nil
}

func (c *Config) backupsPath() string { return filepath.Join(c.DataDir, backupsDir) }

// hasLocalBackups reports whether a Roost has ever backed itself up into the data directory.
func (c *Config) hasLocalBackups() bool {
	entries, _ := os.ReadDir(c.backupsPath()) // a folder that cannot be read is no way back
	return len(entries) > 0
}

// keepsLocalBackups is false too where --backup-to names their folder, as two schedules would
// delete each other's files.
func (c *Config) keepsLocalBackups() bool {
	local, _ := filepath.Abs(c.backupsPath())
	chosen, _ := filepath.Abs(c.Backups.To)
	return !c.LocalBackups.Off && local != chosen
}

func (s *Server) startBackups(ctx context.Context) (schedules backup.Schedules) {
	start := func(to shelf.Shelf, interval time.Duration, keep backup.Retention) *backup.Schedule {
		schedule := &backup.Schedule{Store: s.store, Shelf: to, Interval: interval, Keep: keep, Logger: s.config.Logger}
		s.keep(ctx, "the backups to "+to.String(), func() { schedule.Run(ctx) })
		return schedule
	}
	if s.config.keepsLocalBackups() {
		keep := backup.Retention{Tiers: localTiers, MaxBytes: cmp.Or(s.config.LocalBackups.MaxBytes, defaultLocalBytes)}
		schedules.Local = start(newLocalShelf(s.config.backupsPath()), time.Hour, keep)
	}
	if chosen := s.config.Backups; s.shelf != nil {
		tiers := []backup.Tier{{Period: chosen.Interval, Count: chosen.Keep}, {Count: min(chosen.Keep, latestKept)}}
		schedules.Chosen = start(s.shelf, chosen.Interval, backup.Retention{Tiers: tiers})
	}
	return schedules
}

// backUpBeforeMigration copies a store of an earlier format as it is, so that the Roost which wrote
// it can restore it. No schedule deletes the file.
func (s *Server) backUpBeforeMigration(ctx context.Context, cache *store.Cache) error {
	if s.config.LocalBackups.Off || !cache.AwaitsMigration() {
		return nil
	}
	local, name := newLocalShelf(s.config.backupsPath()), fmt.Sprintf("format-%d.backup", cache.Format())
	if err := local.Put(ctx, name, func(w io.Writer) error {
		return backup.WriteStored(ctx, w, s.database, cache.Keys()[0], cache.Format(), time.Now())
	}); err != nil {
		return fmt.Errorf("cannot back the store up before its migration: %w; mend that, or go without with --no-local-backups (nothing was changed)", err)
	}
	s.config.Logger.Info("made a backup before migrating the store", "file", shelf.Locate(local, name))
	return nil
}

// storeRoom is twice the free space below which the store refuses writes.
const storeRoom = 64 << 20

// localShelf is a shelf in the data directory. It gives a file up before that takes the store's room.
type localShelf struct {
	shelf.Directory
	keepFree uint64
}

func newLocalShelf(dir string) localShelf { return localShelf{shelf.Directory(dir), storeRoom} }

func (s localShelf) Put(ctx context.Context, name string, write func(io.Writer) error) error {
	return s.Directory.Put(ctx, name, func(file io.Writer) error { return write(sparingWriter{file, s}) })
}

type sparingWriter struct {
	file io.Writer
	on   localShelf
}

func (w sparingWriter) Write(p []byte) (int, error) {
	if free, known := etcd.FreeSpace(w.on.String()); known && free < w.on.keepFree+uint64(len(p)) {
		return 0, fmt.Errorf("its disk is nearly full, and the last %s are kept for Roost's database; make room", humanize.IBytes(w.on.keepFree))
	}
	return w.file.Write(p)
}

// DefaultSnapshotsKept is two days of hourly snapshots.
const DefaultSnapshotsKept = 48

// Snapshots says where the snapshots of clusters' etcd go, and how many of each cluster stay.
type Snapshots struct {
	// To is a directory or an s3:// URL. The default is where backups go, or else the data directory.
	To string
	// Keep is zero to keep all.
	Keep int
	// NotBeforeUpgrades lets upgrades begin without one.
	NotBeforeUpgrades bool
}

// snapshotShelf is nil for a replica with no shared place: its successor could not finish a recovery.
func (c *Config) snapshotShelf() (shelf.Shelf, error) {
	switch to := cmp.Or(c.Snapshots.To, c.Backups.To); {
	case c.Snapshots.Keep < 0:
		return nil, errors.New("--snapshots-keep cannot be negative; 0 keeps all")
	case to != "":
		opened, err := shelf.Open(to)
		if err != nil {
			return nil, fmt.Errorf("--snapshots-to: %w", err)
		}
		return opened, nil
	case c.Etcd.external():
		return nil, nil
	default:
		return newLocalShelf(c.DataDir), nil
	}
}

func (s *Server) openSnapshots(ctx context.Context) *snapshot.Library {
	library := snapshot.NewLibrary(ctx, s.store, s.snapshotShelf, cmp.Or(s.config.Snapshots.Keep, snapshot.KeepAll))
	library.BeforeUpgrades, library.Spare = !s.config.Snapshots.NotBeforeUpgrades, newLocalShelf(s.config.DataDir)
	return library
}

// ExtractSnapshot writes what talosctl needs of a snapshot's file into a new directory.
func ExtractSnapshot(config Config, path, dir string) (header *fleet.SnapshotHeader, err error) {
	keys, err := readKeys(config.keyPath())
	if err != nil {
		return nil, fmt.Errorf("%w; name the key that the snapshot was taken with in --master-key-file", err)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if err := os.Mkdir(dir, 0o700); err != nil {
		return nil, fmt.Errorf("%w; name a new directory", err)
	}
	if err := atomicfile.Stream(filepath.Join(dir, "etcd.snapshot"), 0o600, func(w io.Writer) (err error) {
		header, err = snapshot.Unpack(file, keys, w)
		return err
	}); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot extract %s: %w", path, errors.Unwrap(err)), os.Remove(dir))
	}
	secrets, err := yaml.Marshal(header.Secrets)
	if err != nil {
		return nil, err
	}
	return header, atomicfile.Write(filepath.Join(dir, "secrets.yaml"), secrets, 0o600)
}
