package cli

import (
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/internal/app/cli/output"
	"github.com/roostmetal/roost/internal/util/atomicfile"
)

func (a *app) snapshotCommand() *cobra.Command {
	return group("snapshot", "Take and list snapshots of clusters' etcd",
		&cobra.Command{Use: "create NAME", Short: "Take a snapshot of a cluster's etcd now", Args: arguments(1, 1), RunE: a.connected(a.createSnapshot)},
		&cobra.Command{Use: "list [NAME]", Short: "List snapshots, those of deleted clusters too", Args: arguments(0, 1), RunE: a.connected(a.listSnapshots)},
		a.snapshotSkipCommand())
}

func (a *app) createSnapshot(ctx context.Context, c *client.Client, args []string) error {
	s, err := c.TakeSnapshot(ctx, args[0])
	if err != nil {
		return err
	}
	a.notef("stored and read back %s; a new cluster starts from it with this in its ControlPlane:", humanize.IBytes(uint64(s.Size)))
	return a.printf("bootstrapSpec:\n  clusterUUID: %s\n  snapshot: %s\n", s.ClusterUuid, s.Name)
}

func (a *app) listSnapshots(ctx context.Context, c *client.Client, args []string) error {
	list, err := c.ListSnapshots(ctx, strings.Join(args, ""))
	if err != nil {
		return err
	}
	if len(list.Snapshots) == 0 {
		return a.printf("no snapshots in %s; set features.backupConfiguration.interval, or run `roost cluster snapshot create NAME`\n", list.Location)
	}
	a.notef("in %s:", list.Location)
	table := output.NewTable(a.stdout, "CLUSTER", "UUID", "SNAPSHOT", "SIZE", "AGE")
	for _, s := range list.Snapshots {
		name := s.Cluster
		if s.ClusterDeleted {
			name += " (deleted)"
		}
		table.Add(name, s.ClusterUuid, s.Name, humanize.IBytes(uint64(s.Size)), humanize.Time(s.Taken.AsTime()))
	}
	return table.Flush()
}

func (a *app) recoverCommand() *cobra.Command {
	var abort bool
	request := new(client.RecoveryRequest)
	cmd := &cobra.Command{
		Use: "recover NAME", Short: "Rebuild an etcd that has lost its quorum, from a surviving member or a snapshot", Args: arguments(1, 1),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			request.Cluster, request.FromMachine = args[0], machineID(request.FromMachine)
			if !abort {
				return a.recoverCluster(ctx, c, request)
			}
			if err := c.AbortRecovery(ctx, request.Cluster); err != nil {
				return err
			}
			return a.printf("the recovery is aborted, and no machine was changed\n")
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&request.Snapshot, "snapshot", "", "start from the snapshot of this `name`, or from latest")
	flags.StringVar(&request.FromMachine, "from", "", "start from the data of the control plane with this `ID`")
	flags.BoolVar(&request.Force, "force", false, "take a working etcd back to --snapshot, or go on although a survivor's data cannot be saved")
	flags.BoolVar(&request.DeclareDead, "declare-dead", false, "no member of etcd answers, and you know that this is no lost uplink")
	flags.BoolVar(&abort, "abort", false, "call off a recovery that has yet to change a machine")
	flags.BoolVarP(&request.DryRun, "dry-run", "d", false, "only say what would be done")
	a.sureFlag(cmd, "do not ask")
	cmd.MarkFlagsMutuallyExclusive("snapshot", "from", "abort")
	cmd.MarkFlagsMutuallyExclusive("dry-run", "abort")
	return cmd
}

func (a *app) recoverCluster(ctx context.Context, c *client.Client, request *client.RecoveryRequest) error {
	onlyShow := request.DryRun
	request.DryRun = true
	shown, err := c.RecoverCluster(ctx, request)
	if err == nil {
		err = a.printf("%s\n", strings.Join(shown.Consequences, "\n"))
	}
	if err != nil || onlyShow {
		return err
	}
	if err := a.confirm(ctx); err != nil {
		return err
	}
	request.DryRun, request.Shown = false, shown.Digest
	request.Lost, request.FromMachine, request.Snapshot = shown.Lost, shown.FromMachine, shown.Snapshot.GetName()
	stored, err := c.RecoverCluster(ctx, request)
	if err != nil {
		return err
	}
	if stored.NotBefore != nil {
		a.notef("no machine is changed before %s UTC; until one is, `roost cluster recover %s --abort` calls it off",
			stored.NotBefore.AsTime().Format(time.TimeOnly), request.Cluster)
	}
	return a.printf("the recovery is stored, with snapshot %s; `roost cluster status %s` follows it\n", stored.Snapshot.GetName(), request.Cluster)
}

func (a *app) releaseDiskKeyCommand() *cobra.Command {
	var validFor time.Duration
	cmd := &cobra.Command{
		Use: "release-disk-key ID", Short: "Let an encrypted disk be unlocked although its machine is no cluster member that Roost knows", Args: arguments(1, 1),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			if validFor < 0 {
				return errors.New("--for cannot be negative; give a time such as 1h, or 0 to withdraw")
			}
			id := machineID(args[0])
			if err := c.ReleaseDiskKey(ctx, id, validFor); err != nil {
				return err
			}
			if validFor == 0 {
				return a.printf("the key of machine %s is no longer released\n", id)
			}
			return a.printf("for %s, whoever has the disk of machine %s and a link to Roost can unlock it\n", validFor, id)
		}),
	}
	cmd.Flags().DurationVar(&validFor, "for", time.Hour, "how long the release lasts; 0 withdraws it")
	return cmd
}

func (a *app) snapshotSkipCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "skip NAME", Short: "Let the upgrade that waits for a snapshot of etcd begin without one", Args: arguments(1, 1),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			held, err := c.HeldUpgrade(ctx, args[0])
			if err != nil {
				return err
			}
			a.notef("%s\nWithout that snapshot, etcd cannot be taken back to how it was before %s.", held.Reason, held.Upgrade)
			if err := a.confirm(ctx); err != nil {
				return err
			}
			if err := c.SkipUpgradeSnapshot(ctx, args[0], held.Upgrade); err != nil {
				return err
			}
			return a.printf("the upgrade to %s begins without a snapshot; `roost cluster status %s` follows it\n", held.Upgrade, args[0])
		}),
	}
	a.sureFlag(cmd, "do not ask")
	return cmd
}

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
