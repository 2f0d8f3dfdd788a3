package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"go.yaml.in/yaml/v3"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/backup/shelf"
	"github.com/roostmetal/roost/internal/state/snapshot"
	"github.com/roostmetal/roost/internal/util/atomicfile"
)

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
