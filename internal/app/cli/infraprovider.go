package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/internal/app/cli/output"
)

func (a *app) infraProviderCommand() *cobra.Command {
	create := func(c *client.Client) keyIssuer { return c.Providers().Create }
	renew := func(c *client.Client) keyIssuer { return c.Providers().RenewKey }
	return group("infraprovider ip", "Manage infrastructure providers and their keys",
		a.keyCommand("create", "c", "Register a provider and print its key", create,
			"Created provider %q with key %s."),
		a.keyCommand("renewkey", "r", "Add a key to a provider and print it", renew,
			"Provider %q has the new key %s. Its earlier keys work until they expire."),
		&cobra.Command{
			Use: "list", Aliases: []string{"l"}, Short: "List the providers, and count their machines", Args: arguments(0, 0),
			RunE: a.connected(a.listProviders),
		},
		a.providerDeleteCommand(),
		&cobra.Command{
			Use: "discard REQUEST", Short: "Replace a machine that does not come, or forget one that is not being destroyed", Args: arguments(1, 1),
			RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
				leaks, err := c.Providers().Discard(ctx, args[0])
				if err != nil {
					return err
				}
				a.notef("discarded request %s", args[0])
				return a.printLeaks(leaks)
			}),
		})
}

func (a *app) listProviders(ctx context.Context, c *client.Client, _ []string) error {
	providers, err := c.Providers().List(ctx)
	if err != nil {
		return err
	}
	table := output.NewTable(a.stdout, "ID", "STATE", "IN USE", "PENDING", "TO DESTROY")
	for _, provider := range providers {
		state := "not connected"
		if !provider.Registered {
			state = "has no key"
		} else if provider.Connected {
			state = "connected"
		}
		table.Add(provider.Id, state, fmt.Sprint(provider.InUse), fmt.Sprint(provider.Pending), fmt.Sprint(provider.Deleting))
	}
	return table.Flush()
}

func (a *app) providerDeleteCommand() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use: "delete NAME", Aliases: []string{"d"}, Short: "Delete a provider and its keys, and list the machines that it leaves behind", Args: arguments(1, 1),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			leaks, err := c.Providers().Delete(ctx, args[0], force)
			if err != nil {
				return err
			}
			a.notef("deleted provider %s", args[0])
			return a.printLeaks(leaks)
		}),
	}
	cmd.Flags().BoolVar(&force, "force", false, "keep the machines that clusters use, as ordinary machines")
	return cmd
}
