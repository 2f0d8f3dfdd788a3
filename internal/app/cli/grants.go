package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/internal/app/cli/output"
	"github.com/roostmetal/roost/internal/model/describe"
)

func (a *app) grantsCommand() *cobra.Command {
	return group("grants", "Pass on what the AccessPolicy gave to a user, service account or cluster that was deleted",
		&cobra.Command{
			Use: "list", Aliases: []string{"l"}, Short: "List the names whose grants have lapsed", Args: arguments(0, 0),
			RunE: a.connected(a.listLapsedGrants),
		},
		a.renewGrantsCommand())
}

func (a *app) listLapsedGrants(ctx context.Context, c *client.Client, _ []string) error {
	all, err := c.LapsedGrants(ctx, "")
	if err != nil {
		return err
	}
	table := output.NewTable(a.stdout, "NAME", "HOLDER", "LAPSED GRANTS")
	for _, lapsed := range all {
		holder := "none"
		if lapsed.HasHolder {
			holder = "new"
		}
		table.Add(lapsed.Name, holder, strings.Join(lapsed.Rules, "; "))
	}
	return table.Flush()
}

func (a *app) renewGrantsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "renew NAME", Short: "Give a name's lapsed grants to its present holder, or else to the next", Args: arguments(1, 1),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			found, err := c.LapsedGrants(ctx, args[0])
			if err != nil {
				return err
			}
			if len(found) == 0 {
				return fmt.Errorf("%q has no lapsed grants; `roost grants list` shows the names that have", args[0])
			}
			lapsed, holder := found[0], "next"
			if lapsed.HasHolder {
				holder = "present"
			}
			a.notef("These rules will hold for the %s %s:", holder, lapsed.Name)
			for _, rule := range lapsed.Rules {
				a.notef("  %s", describe.OneLine(rule))
			}
			if err := a.confirm(ctx); err != nil {
				return err
			}
			if err := c.RenewGrants(ctx, lapsed); err != nil {
				return err
			}
			return a.printf("renewed the grants of %s\n", lapsed.Name)
		}),
	}
	a.sureFlag(cmd, "do not ask")
	return cmd
}

// warnOfLapsedGrants follows a creation that has succeeded, so it does not fail.
func (a *app) warnOfLapsedGrants(ctx context.Context, c *client.Client, address string) {
	if lapsed, err := c.LapsedGrants(ctx, address); err == nil && len(lapsed) > 0 {
		a.warnf("the AccessPolicy's grants to an earlier %s do not pass on; `roost grants renew %[1]s` passes them on", lapsed[0].Name)
	}
}
