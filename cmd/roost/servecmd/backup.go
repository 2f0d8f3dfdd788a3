package servecmd

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/roostmetal/roost/internal/model/describe"
	"github.com/roostmetal/roost/internal/server"
	"github.com/roostmetal/roost/internal/state/store"
)

// Backup returns the part of `roost backup` that works on the server's files.
func Backup() *cobra.Command {
	cmd := &cobra.Command{Use: "backup"}
	cmd.AddCommand(restoreCommand(), rotateKeyCommand(), extractCommand())
	return cmd
}

func restoreCommand() *cobra.Command {
	var config server.Config
	cmd := &cobra.Command{
		Use:   "restore FILE|DIRECTORY|s3://BUCKET/PREFIX",
		Short: "Bring Roost's state back from a backup, or from the newest whole one in a place",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := fillFromEnv(cmd.LocalFlags(), os.LookupEnv); err != nil {
				return err
			}
			restored, err := server.Restore(cmd.Context(), config, args[0])
			if err != nil {
				return err
			}
			for _, reason := range restored.PassedOver {
				fmt.Fprintln(cmd.ErrOrStderr(), "warning: passed over", reason)
			}
			_, err = io.WriteString(cmd.OutOrStdout(), describeRestore(restored))
			return err
		},
	}
	addKeyFlags(cmd.Flags(), &config)
	addEtcdFlags(cmd.Flags(), &config.Etcd)
	return cmd
}

func describeRestore(r *server.Restored) string {
	text := fmt.Sprintf("restored %s and %s as of %s, from %s\n", describe.Count(len(store.Clusters.All(r.Rows)), "cluster"),
		describe.Count(len(store.Machines.All(r.Rows)), "machine"), r.Taken.Format(time.RFC3339), r.File)
	if r.Aside != "" {
		text += fmt.Sprintf("moved the damaged database to %s\n", r.Aside)
	}
	if r.KeyCopy != "" {
		text += fmt.Sprintf("copied the master key to %s; delete that if you serve with --master-key-file\n", r.KeyCopy)
	}
	return text + fmt.Sprintf("now run `roost serve` with %s, at the address that the machines know\n", r.ServeFlags)
}

func rotateKeyCommand() *cobra.Command {
	var config server.Config
	cmd := &cobra.Command{
		Use:   "rotate-key",
		Short: "Add a new master key to the key file, for the next start to move the data to",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := fillFromEnv(cmd.LocalFlags(), os.LookupEnv); err != nil {
				return err
			}
			path, keys, err := server.RotateMasterKey(config)
			if err != nil {
				return err
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s now starts with the key %s; the lines below it open older backups\n"+
				"copy the file to where you keep it, and to every replica; then restart Roost, standbys first\n", path, keys[0].ID())
			return err
		},
	}
	addKeyFlags(cmd.Flags(), &config)
	return cmd
}

func addKeyFlags(flags *pflag.FlagSet, c *server.Config) {
	flags.StringVar(&c.DataDir, "data-dir", defaultDataDir(), "`directory` for all of Roost's state")
	flags.StringVar(&c.MasterKeyFile, "master-key-file", "", "`file` with the key that encrypts the store (default: master.key in the data directory)")
}

func addEtcdFlags(flags *pflag.FlagSet, e *server.Etcd) {
	flags.StringVar(&e.Endpoints, "etcd-endpoints", "", "`URLs` of an external etcd that replicas share, with commas between them (default: an embedded one)")
	flags.StringVar(&e.CA, "etcd-ca", "", "PEM `file` with the CA of that etcd")
	flags.StringVar(&e.Cert, "etcd-cert", "", "PEM `file` with Roost's client certificate for it")
	flags.StringVar(&e.Key, "etcd-key", "", "PEM `file` with that certificate's key")
}

func addLocalBackupFlags(flags *pflag.FlagSet, local *server.LocalBackups) {
	flags.BoolVar(&local.Off, "no-local-backups", false, "keep no backups in the data directory")
	flags.Func("local-backups-max-size", "`size` at which the data directory's older backups go early (default 1GiB)", func(text string) error {
		size, err := humanize.ParseBytes(text)
		if local.MaxBytes = int64(size); err != nil || local.MaxBytes < humanize.MiByte {
			return errors.New("give a size of at least 1MiB; --no-local-backups turns them off")
		}
		return nil
	})
}

func addBackupFlags(flags *pflag.FlagSet, b *server.Backups) {
	flags.StringVar(&b.To, "backup-to", "", "`place` for backups beside the local ones: a directory, or s3://BUCKET/PREFIX?endpoint=URL")
	flags.DurationVar(&b.Interval, "backup-interval", server.DefaultBackups.Interval, "longest time between backups to --backup-to")
	flags.IntVar(&b.Keep, "backup-keep", server.DefaultBackups.Keep, "of how many such intervals to keep a backup")
}
