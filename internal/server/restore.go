package server

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/roostmetal/roost/internal/state/backup"
	"github.com/roostmetal/roost/internal/state/backup/shelf"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/state/store/etcd"
	"github.com/roostmetal/roost/internal/util/atomicfile"
)

// Folders of the database's directory. A restore works inside that, since it may be a mount point.
const (
	// memberDir is all that etcd keeps there.
	memberDir = "member"
	// restoringDir holds a database that a restore has not finished.
	restoringDir = "restoring"
)

// Restored says what a restore did.
type Restored struct {
	*backup.Found
	// Aside is where a damaged database was moved to, if there was one.
	Aside string
	// KeyCopy is the file that was made with a copy of the master key, if one was.
	KeyCopy string
	// ServeFlags are those that `roost serve` needs to find what was restored.
	ServeFlags string
}

// Restore fills the data directory, or the external etcd, from a backup: a file, or the newest
// whole one in a directory or at an s3:// URL. It writes nothing until all of the backup has been
// checked, replaces no database that opens, and deletes none.
func Restore(ctx context.Context, config Config, location string) (*Restored, error) {
	if err := config.Etcd.check(); err != nil {
		return nil, err
	}
	keys, err := readKeys(config.keyPath())
	if err != nil {
		return nil, fmt.Errorf("%w; name the key that the backup was made with in --master-key-file", err)
	}
	source, err := shelf.Open(location)
	if err != nil {
		return nil, err
	}
	found, err := backup.Find(ctx, source, keys)
	switch {
	case errors.Is(err, store.ErrWrongKey):
		return nil, fmt.Errorf("%w; name the right file with --master-key-file (nothing was written)", err)
	case errors.Is(err, backup.ErrDamaged):
		return nil, fmt.Errorf("%w; use another copy (nothing was written)", err)
	case err != nil:
		return nil, err
	}
	defer found.Close()
	restored := &Restored{Found: found}
	if config.Etcd.external() {
		restored.ServeFlags = "--etcd-endpoints " + config.Etcd.Endpoints
		return restored, restoreExternal(ctx, config.Etcd, found.Checked)
	}
	return restored, restored.fill(ctx, config, keys)
}

func restoreExternal(ctx context.Context, settings Etcd, checked *backup.Checked) error {
	database, err := settings.connect(ctx)
	if err != nil {
		return err
	}
	defer database.Close()
	if err := database.Seize(ctx, "roost backup restore"); err != nil {
		return err
	}
	if err = checked.Restore(ctx, database, time.Now()); errors.Is(err, store.ErrNotEmpty) {
		return fmt.Errorf("cannot restore into etcd: %w; if that data is of no use, run `etcdctl del --prefix /roost/` first", err)
	}
	return err
}

// fill restores into the embedded database of a data directory.
func (r *Restored) fill(ctx context.Context, config Config, keys store.Keys) error {
	dir := config.DataDir
	lock, err := lockDataDir(dir)
	if err != nil {
		return err
	}
	defer lock.Close()
	path, keyPath := filepath.Join(dir, databaseDir), filepath.Join(dir, masterKeyFile)
	if exists(keyPath) {
		present, err := readKeys(keyPath)
		if err != nil {
			return err
		}
		// They may be all that opens some other backup.
		keys = slices.Concat(keys, slices.DeleteFunc(present, func(key store.MasterKey) bool { return slices.Contains(keys, key) }))
	}
	if err := checkFormat(dir); err != nil {
		return err
	}
	if err := checkReplaceable(ctx, path, keys); err != nil {
		return fmt.Errorf("cannot restore into %s: %w", dir, err)
	}
	unfinished := filepath.Join(path, restoringDir)
	if err := r.build(ctx, unfinished); err != nil {
		return err
	}
	// A server that kept its key apart from its data goes on doing so.
	if keptApart := config.wasInUse() && !exists(keyPath); !keptApart {
		if !exists(keyPath) {
			r.KeyCopy = keyPath
		}
		if err := writeFile(keyPath, []byte(keys.Encode()), 0o600); err != nil {
			return err
		}
		config.MasterKeyFile = ""
	}
	r.ServeFlags = config.placeFlags()
	if err := errors.Join(stampFormat(dir), os.RemoveAll(filepath.Join(dir, replicaFile))); err != nil {
		return err
	}
	return r.swapIn(unfinished, path)
}

// checkReplaceable passes a database that is missing, damaged or empty.
func checkReplaceable(ctx context.Context, path string, keys store.Keys) error {
	if !etcd.Exists(path) {
		return nil
	}
	var cache *store.Cache
	database, err := etcd.Start(ctx, path)
	if err == nil {
		defer database.Close()
		cache, err = store.Load(ctx, database, keys)
	}
	switch {
	case errors.Is(err, store.ErrDamaged):
		return nil
	case err != nil && !errors.Is(err, store.ErrWrongKey):
		return err
	case err == nil && store.Installations.Get(cache.Snapshot(), store.InstallationID) == nil:
		return nil
	}
	return fmt.Errorf("%w; to go back in time, move %s aside first, or choose another --data-dir", store.ErrNotEmpty, path)
}

func (r *Restored) build(ctx context.Context, unfinished string) error {
	if err := errors.Join(os.RemoveAll(unfinished), os.MkdirAll(unfinished, 0o700)); err != nil {
		return err
	}
	database, err := etcd.Start(ctx, unfinished)
	if err != nil {
		return err
	}
	defer database.Close()
	return r.Restore(ctx, database, time.Now())
}

func (r *Restored) swapIn(unfinished, path string) error {
	member := filepath.Join(path, memberDir)
	if exists(member) {
		r.Aside = filepath.FromSlash(shelf.Name(path, time.Now(), ".damaged"))
		if err := atomicfile.Rename(member, r.Aside); err != nil {
			return err
		}
	}
	if err := atomicfile.Rename(filepath.Join(unfinished, memberDir), member); err != nil {
		return err
	}
	return os.Remove(unfinished)
}
