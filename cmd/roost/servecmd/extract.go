package servecmd

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/internal/server"
)

func extractCommand() *cobra.Command {
	var config server.Config
	cmd := &cobra.Command{
		Use:   "extract-snapshot FILE DIR",
		Short: "Decrypt a snapshot of a cluster's etcd, and that cluster's secrets, for use with talosctl",
		Args:  cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := fillFromEnv(cmd.LocalFlags(), os.LookupEnv); err != nil {
				return err
			}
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
