package server

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/roostmetal/roost/internal/atomicfile"
	"github.com/roostmetal/roost/internal/backup"
	"github.com/roostmetal/roost/internal/backup/shelf"
	"github.com/roostmetal/roost/internal/store"
	"github.com/roostmetal/roost/internal/store/etcd"
)

// restoringSuffix marks a database that a restore has not finished.
const restoringSuffix = ".restoring"

// Restored says what a restore did.
type Restored struct {
	*backup.Found
}

// Restore fills the data directory, or the external etcd, from a backup: a file, or the newest
// whole one in a directory or at an s3:// URL. It writes nothing until all of the backup has been
// checked, and never replaces data.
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
		return restored, restoreExternal(ctx, config.Etcd, found.Checked)
	}
	return restored, restoreEmbedded(ctx, config.DataDir, keys, found.Checked)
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

func restoreEmbedded(ctx context.Context, dir string, keys store.Keys, checked *backup.Checked) error {
	lock, err := lockDataDir(dir)
	if err != nil {
		return err
	}
	defer lock.Close()
	path, keyPath := filepath.Join(dir, databaseDir), filepath.Join(dir, masterKeyFile)
	if exists(path) {
		return fmt.Errorf("cannot restore into %s: %w; move it aside, or choose another with --data-dir", dir, store.ErrNotEmpty)
	}
	if exists(keyPath) {
		present, err := readKeys(keyPath)
		if err != nil {
			return err
		}
		// They may be all that opens some other backup.
		keys = slices.Concat(keys, slices.DeleteFunc(present, func(key store.MasterKey) bool { return slices.Contains(keys, key) }))
	}
	unfinished := path + restoringSuffix
	if err := errors.Join(checkFormat(dir), os.RemoveAll(unfinished)); err != nil {
		return err
	}
	database, err := etcd.Start(ctx, unfinished)
	if err != nil {
		return err
	}
	err = checked.Restore(ctx, database, time.Now())
	if database.Close(); err == nil {
		err = errors.Join(writeFile(keyPath, []byte(keys.Encode()), 0o600), os.RemoveAll(filepath.Join(dir, replicaFile)))
	}
	if err != nil {
		return err
	}
	return atomicfile.Rename(unfinished, path)
}
