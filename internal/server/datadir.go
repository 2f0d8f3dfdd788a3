package server

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/gofrs/flock"

	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/util/atomicfile"
)

// The contents of a data directory.
const (
	CAFile       = "ca.pem"
	AdminEnvFile = "admin.env"

	masterKeyFile = "master.key"
	formatFile    = "format"
	lockFile      = "lock"
	replicaFile   = "replica"
	databaseDir   = "etcd"
	logsDir       = "machine-logs"
)

// lockDataDir makes the directory if need be, and holds it until the process ends or unlocks it.
func lockDataDir(dir string) (*flock.Flock, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("make the data directory: %w; choose another with --data-dir", err)
	}
	lock := flock.New(filepath.Join(dir, lockFile))
	locked, err := lock.TryLock()
	switch {
	case err != nil:
		return nil, fmt.Errorf("lock the data directory: %w; it must be writable by this user", err)
	case !locked:
		return nil, fmt.Errorf("the data directory %s is in use by another Roost process; stop that one, or choose another with --data-dir", dir)
	}
	return lock, nil
}

// checkFormat runs before the database is opened, since even opening it may change it.
func checkFormat(dir string) error {
	path := filepath.Join(dir, formatFile)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	version, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		return fmt.Errorf("%s does not hold a format version; is %s a Roost data directory?", path, dir)
	}
	if err := store.CheckFormat(version); err != nil {
		return fmt.Errorf("%s: %w", dir, err)
	}
	return nil
}

// stampFormat makes an older Roost refuse the directory before it opens the database.
func stampFormat(dir string) error {
	return writeFile(filepath.Join(dir, formatFile), fmt.Appendln(nil, store.FormatVersion), 0o644)
}

// markReplica notes that this directory has seen Roost's data in an external etcd. A standby has
// nothing else to show that an empty etcd, or an embedded one left from earlier, is a mistake.
func (c *Config) markReplica() error {
	if !c.Etcd.external() {
		return nil
	}
	return writeFile(filepath.Join(c.DataDir, replicaFile), []byte("This Roost keeps its data in an external etcd.\n"), 0o644)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// writeFile replaces a file whole and durably, unless it already has this content.
func writeFile(path string, data []byte, mode fs.FileMode) error {
	if current, err := os.ReadFile(path); err == nil && bytes.Equal(current, data) {
		return nil
	}
	return atomicfile.Write(path, data, mode)
}
