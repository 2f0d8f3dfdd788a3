package server

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/roostmetal/roost/internal/state/intent"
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
	bootImagesDir = "boot-images"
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

// wasInUse reports whether a Roost has run from the data directory. Starting afresh there would
// lock every machine out, and overwrite the files that the old installation's clients use.
func (c *Config) wasInUse() bool {
	return exists(filepath.Join(c.DataDir, AdminEnvFile)) || exists(filepath.Join(c.DataDir, CAFile)) || c.hasLocalBackups()
}

// placeFlags are the flags that say where the data directory and its master key are.
func (c *Config) placeFlags() string {
	flags := "--data-dir " + quoteForShell(c.DataDir)
	if c.MasterKeyFile != "" {
		flags += " --master-key-file " + quoteForShell(c.MasterKeyFile)
	}
	return flags
}

// wayBack is the command that brings a lost or damaged database back.
func (c *Config) wayBack() string {
	if c.Etcd.external() {
		return "empty etcd's /roost/ prefix and run `roost backup restore BACKUP` with this server's --etcd flags"
	}
	source := "BACKUP"
	if c.hasLocalBackups() {
		source = quoteForShell(c.backupsPath())
	}
	return fmt.Sprintf("run `roost backup restore %s`", source+" "+c.placeFlags())
}

func (c *Config) errNoDatabase() error {
	return fmt.Errorf("the database %s is missing or empty, and a new one would lock every machine out; mount its volume, "+
		"give --etcd-endpoints if that is where it is, or %s (to start afresh, empty %s)", filepath.Join(c.DataDir, databaseDir), c.wayBack(), c.DataDir)
}

// setAsideBadRows lets the server start without the rows that it cannot read.
func (s *Server) setAsideBadRows(ctx context.Context, rows []store.BadRow) error {
	s.metrics.Gauge("roost_store_rows_set_aside", "Damaged rows that this start went on without.", func() float64 { return float64(len(rows)) })
	if len(rows) == 0 {
		return nil
	}
	var held int
	if err := s.store.SetAside(ctx, rows, func(tx *store.Tx) { held = intent.HoldForLostRows(tx, rows, time.Now()) }); err != nil {
		return fmt.Errorf("set aside %d damaged rows: %w; %s", len(rows), err, s.config.wayBack())
	}
	for _, row := range rows {
		s.config.Logger.Error("a stored row is damaged, and was set aside", "table", row.Table, "error", row.Cause)
	}
	s.config.Logger.Error("Roost goes on without the damaged rows", "clusters-on-hold", held,
		"fix", "write them again, or stop Roost, move its database aside and "+s.config.wayBack())
	return nil
}
