package servecmd

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/internal/model/describe"
	"github.com/roostmetal/roost/internal/server"
	"github.com/roostmetal/roost/internal/state/store"
)

// Backup returns the part of `roost backup` that works on the server's files.
func Backup() *cobra.Command {
	cmd := &cobra.Command{Use: "backup"}
	cmd.AddCommand(restoreCommand(), rotateKeyCommand(), extractCommand())
	for _, sub := range cmd.Commands() {
		sub.PreRunE = func(sub *cobra.Command, _ []string) error { return fillFromEnv(sub.LocalFlags(), os.LookupEnv) }
	}
	return cmd
}

func restoreCommand() *cobra.Command {
	var config server.Config
	cmd := &cobra.Command{
		Use:   "restore FILE|DIRECTORY|s3://BUCKET/PREFIX",
		Short: "Bring Roost's state back from a backup, or from the newest whole one in a place",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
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

func extractCommand() *cobra.Command {
	var config server.Config
	cmd := &cobra.Command{
		Use:   "extract-snapshot FILE DIR",
		Short: "Decrypt a snapshot of a cluster's etcd, and that cluster's secrets, for use with talosctl",
		Args:  cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			header, err := server.ExtractSnapshot(config, args[0], args[1])
			if err != nil {
				return err
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s has etcd.snapshot and secrets.yaml of cluster %s (Kubernetes %s), unencrypted\n", args[1], header.Cluster, header.Kubernetes)
			return err
		},
	}
	addKeyFlags(cmd.Flags(), &config)
	return cmd
}
