package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/internal/app/cli/output"
	"github.com/roostmetal/roost/internal/model/describe"
)

func (a *app) userCommand() *cobra.Command {
	return group("user u", "Manage the people who may sign in",
		a.userCreateCommand(), a.userSetRoleCommand(),
		&cobra.Command{Use: "list", Aliases: []string{"l"}, Short: "List the users", Args: arguments(0, 0), RunE: a.connected(a.listUsers)},
		&cobra.Command{
			Use: "delete EMAIL...", Aliases: []string{"d"}, Short: "Delete users with their sessions and keys", Args: arguments(1, 1000),
			RunE: a.connected(a.deleteUsers),
		},
		&cobra.Command{
			Use: "reset EMAIL", Short: "End a user's password, second factor, sessions and keys, and print a new link for them", Args: arguments(1, 1),
			RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error { return a.invite(ctx, c, args[0]) }),
		})
}

func roleFlag(cmd *cobra.Command, role *string) {
	cmd.Flags().StringVarP(role, "role", "r", "", "None, Reader, Auditor, Operator or Admin")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if *role == "" {
			return errors.New("no role is named; give --role Reader, Operator or Admin")
		}
		return nil
	}
}

func (a *app) userCreateCommand() *cobra.Command {
	var role string
	var noLink bool
	cmd := &cobra.Command{
		Use: "create EMAIL", Aliases: []string{"c"}, Short: "Create a user, and print the link at which they choose a password", Args: arguments(1, 1),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			if _, err := c.Users().Create(ctx, args[0], role); err != nil {
				return err
			}
			a.notef("Created user %s with role %s.", args[0], role)
			a.warnOfLapsedGrants(ctx, c, args[0])
			if noLink {
				return nil
			}
			if err := a.invite(ctx, c, args[0]); err != nil {
				return fmt.Errorf("no link was made: %w; `roost user reset %s` makes one", err, args[0])
			}
			return nil
		}),
	}
	roleFlag(cmd, &role)
	cmd.Flags().BoolVar(&noLink, "no-link", false, "make no link, for someone who signs in at the identity provider")
	return cmd
}

func (a *app) invite(ctx context.Context, c *client.Client, email string) error {
	link, err := c.Users().Reset(ctx, email)
	if err != nil {
		return err
	}
	if link.URL == "" {
		a.notef("This Roost takes no passwords; %s signs in at the identity provider.", email)
		return nil
	}
	a.notef("Send this link to %s alone. It lets them choose a password, once, until %s.", email, link.Expires.Format(time.RFC3339))
	return a.printf("%s\n", link.URL)
}

func (a *app) userSetRoleCommand() *cobra.Command {
	var role string
	cmd := &cobra.Command{
		Use: "set-role EMAIL", Aliases: []string{"sr"}, Short: "Change a user's role, at once", Args: arguments(1, 1),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			if err := c.Users().SetRole(ctx, args[0], role); err != nil {
				return err
			}
			return a.printf("user %s has role %s\n", args[0], role)
		}),
	}
	roleFlag(cmd, &role)
	return cmd
}

func (a *app) listUsers(ctx context.Context, c *client.Client, _ []string) error {
	users, err := c.Users().List(ctx)
	if err != nil {
		return err
	}
	table := output.NewTable(a.stdout, "ID", "EMAIL", "ROLE", "LAST LOGIN", "LABELS")
	for _, user := range users {
		table.Add(user.Id, user.Email, user.Role, cmp.Or(user.LastActive, "never"), strings.Join(slices.Sorted(maps.Keys(user.SamlLabels)), ","))
	}
	return table.Flush()
}

// deleteUsers deletes nobody if one of the addresses is wrong.
func (a *app) deleteUsers(ctx context.Context, c *client.Client, args []string) error {
	var emails []string
	for _, arg := range args {
		user, err := c.Users().Get(ctx, arg)
		if err != nil {
			return err
		}
		if !slices.Contains(emails, user.Email) {
			emails = append(emails, user.Email)
		}
	}
	for _, email := range emails {
		if err := c.Users().Delete(ctx, email); err != nil {
			return fmt.Errorf("delete %s: %w", email, err)
		}
		if err := a.printf("deleted user %s\n", email); err != nil {
			return err
		}
	}
	return nil
}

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
