package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/internal/model/describe"
)

func (a *app) clusterRetryCommand() *cobra.Command {
	return &cobra.Command{
		Use: "retry NAME", Short: "Let a rollout that a failure stopped try again", Args: arguments(1, 1),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			name := args[0]
			if _, err := getCluster(ctx, c, name); err != nil {
				return err
			}
			machines, err := c.Management().Retry(ctx, name)
			if err != nil {
				return err
			}
			if machines == 0 {
				return a.printf("nothing has failed in cluster %q; `roost explain cluster %[1]s` shows how it stands\n", name)
			}
			return a.printf("trying again on %s; `roost cluster status %s` follows it\n", describe.Count(machines, "machine"), name)
		}),
	}
}

func (a *app) reinstallCommand() *cobra.Command {
	return &cobra.Command{
		Use: "reinstall ID", Short: "Allow Roost to wipe a quarantined machine, or a member that came back blank", Args: arguments(1, 1),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			outcome, err := c.Management().Reinstall(ctx, machineID(args[0]))
			if err != nil {
				return err
			}
			return a.printf("%s\n", outcome)
		}),
	}
}
