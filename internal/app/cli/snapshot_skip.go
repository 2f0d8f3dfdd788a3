package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/client"
)

func (a *app) snapshotSkipCommand() *cobra.Command {
	var sure bool
	cmd := &cobra.Command{
		Use: "skip NAME", Short: "Let the upgrade that waits for a snapshot of etcd begin without one", Args: arguments(1, 1),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			held, err := c.HeldUpgrade(ctx, args[0])
			if err != nil {
				return err
			}
			a.notef("%s\nWithout that snapshot, etcd cannot be taken back to how it was before %s.", held.Reason, held.Upgrade)
			if !sure {
				if err := a.confirm(ctx); err != nil {
					return err
				}
			}
			if err := c.SkipUpgradeSnapshot(ctx, args[0], held.Upgrade); err != nil {
				return err
			}
			return a.printf("the upgrade to %s begins without a snapshot; `roost cluster status %s` follows it\n", held.Upgrade, args[0])
		}),
	}
	cmd.Flags().BoolVarP(&sure, "yes-i-am-really-sure", "y", false, "do not ask")
	return cmd
}
