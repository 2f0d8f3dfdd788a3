package server

import (
	"context"
	"fmt"
	"path/filepath"
	"time"

	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
)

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
