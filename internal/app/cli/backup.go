package cli

import (
	"context"
	"errors"
	"io"
	"os"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/internal/app/cli/output"
	"github.com/roostmetal/roost/internal/util/atomicfile"
)

func (a *app) backupCommand() *cobra.Command {
	return group("backup", "Back up and restore Roost's own state",
		&cobra.Command{
			Use: "create FILE", Short: "Write an encrypted backup of the running server to a file, or to standard output with -",
			Args: arguments(1, 1), RunE: a.connected(a.createBackup),
		},
		&cobra.Command{Use: "list", Short: "List the scheduled backups", Args: arguments(0, 0), RunE: a.connected(a.listBackups)})
}

func (a *app) createBackup(ctx context.Context, c *client.Client, args []string) error {
	path := args[0]
	if path == "-" {
		return c.CreateBackup(ctx, a.stdout)
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return errors.New(path + " is not a plain file; name a file, or - for standard output")
	}
	if err := atomicfile.Stream(path, 0o600, func(w io.Writer) error { return c.CreateBackup(ctx, w) }); err != nil {
		return err
	}
	return a.printf("wrote %s; only the server's master key opens it, so keep a copy of that somewhere else\n", path)
}

func (a *app) listBackups(ctx context.Context, c *client.Client, _ []string) error {
	backups, err := c.ListBackups(ctx)
	if err != nil {
		return err
	}
	if backups.Restored != nil {
		a.notef("restored at %s from a backup of %s", backups.Restored.AsTime().Format(time.RFC3339), backups.RestoredFrom.AsTime().Format(time.RFC3339))
	}
	if backups.Location == "" {
		return a.printf("no backups are scheduled; start `roost serve` without --no-local-backups or with --backup-to, or run `roost backup create FILE`\n")
	}
	if backups.Location == backups.LocalLocation {
		a.notef("these would be lost with the server's disk; give `roost serve` --backup-to for copies elsewhere")
	} else if backups.LocalLocation != "" {
		a.notef("the server also keeps backups in %s", backups.LocalLocation)
	}
	table := output.NewTable(a.stdout, "TAKEN", "SIZE", "FILE")
	for _, b := range backups.Backups {
		table.Add(b.Taken.AsTime().Format(time.RFC3339), humanize.IBytes(uint64(b.Size)), backups.Location+"/"+b.Name)
	}
	if err := table.Flush(); err != nil || backups.Failure == "" {
		return err
	}
	return errors.New("the latest backup failed: " + backups.Failure)
}
