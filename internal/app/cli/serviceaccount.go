package cli

import (
	"context"
	"errors"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/siderov1"
	"github.com/roostmetal/roost/internal/app/cli/output"
)

func (a *app) serviceAccountCommand() *cobra.Command {
	renew := func(c *client.Client) keyIssuer { return c.Management().RenewServiceAccount }
	return group("serviceaccount sa", "Manage service accounts and their keys",
		a.serviceAccountCreateCommand(),
		a.keyCommand("renew", "r", "Add a key to a service account and print it", renew,
			"Added key %[2]s to service account %[1]q. Its earlier keys work until they expire or are revoked."),
		&cobra.Command{
			Use: "list", Aliases: []string{"l"}, Short: "List the service accounts", Args: arguments(0, 0),
			RunE: a.connected(a.listServiceAccounts),
		},
		&cobra.Command{
			Use: "revoke NAME KEY-ID", Short: "End one key of a service account", Args: arguments(2, 2),
			RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
				if err := c.RevokeServiceAccountKey(ctx, args[0], args[1]); err != nil {
					return err
				}
				return a.printf("revoked key %s of service account %s\n", args[1], args[0])
			}),
		},
		&cobra.Command{
			Use: "destroy NAME", Aliases: []string{"d"}, Short: "Delete a service account and its keys", Args: arguments(1, 1),
			RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
				if err := c.Management().DestroyServiceAccount(ctx, args[0]); err != nil {
					return err
				}
				return a.printf("destroyed service account: %s\n", args[0])
			}),
		})
}

func ttlFlag(cmd *cobra.Command, ttl *time.Duration) {
	cmd.Flags().DurationVarP(ttl, "ttl", "t", siderov1.MaxServiceAccountLifetime, "lifetime of the key")
}

func (a *app) serviceAccountCreateCommand() *cobra.Command {
	var options client.ServiceAccountOptions
	cmd := &cobra.Command{
		Use: "create NAME", Aliases: []string{"c"}, Short: "Create a service account and print its key", Args: arguments(1, 1),
		// omnictl ignores --role unless --use-user-role=false is given too, which hands the
		// caller's own role to someone who asked for less.
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			roleGiven := cmd.Flags().Changed("role")
			if !cmd.Flags().Changed("use-user-role") {
				options.UseCallerRole = !roleGiven
			}
			switch {
			case options.UseCallerRole && roleGiven:
				return errors.New("--role and --use-user-role contradict each other; give only one")
			case !options.UseCallerRole && options.Role == "":
				return errors.New("no role is named; give --role Reader, Operator or Admin")
			}
			return nil
		},
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			key, err := c.Management().CreateServiceAccount(ctx, args[0], options)
			if err != nil {
				return err
			}
			role := "role " + options.Role
			if options.UseCallerRole {
				role = "your own role"
			}
			a.notef("Created service account %q with %s and key %s.", args[0], role, key.ID)
			a.warnOfLapsedGrants(ctx, c, siderov1.ServiceAccountIdentity(args[0]))
			return a.printKey(c, key)
		}),
	}
	ttlFlag(cmd, &options.Lifetime)
	cmd.Flags().StringVarP(&options.Role, "role", "r", "", "role of the account, such as Reader, Operator or Admin")
	cmd.Flags().BoolVarP(&options.UseCallerRole, "use-user-role", "u", true, "give the account your own role; --role turns this off")
	return cmd
}

type keyIssuer func(ctx context.Context, holder string, lifetime time.Duration) (client.IssuedKey, error)

// keyCommand returns a command that makes a key and prints it. The note is a format for the
// holder's name and the key's ID.
func (a *app) keyCommand(name, alias, short string, issuer func(*client.Client) keyIssuer, note string) *cobra.Command {
	var ttl time.Duration
	cmd := &cobra.Command{
		Use: name + " NAME", Aliases: []string{alias}, Short: short, Args: arguments(1, 1),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			issue := issuer(c)
			key, err := issue(ctx, args[0], ttl)
			if err != nil {
				return err
			}
			a.notef(note, args[0], key.ID)
			return a.printKey(c, key)
		}),
	}
	ttlFlag(cmd, &ttl)
	return cmd
}

// printKey keeps standard output fit to be saved as an env file.
func (a *app) printKey(c *client.Client, key client.IssuedKey) error {
	a.notef("Store these lines safely; the key cannot be shown again.")
	if ca := client.ReadEnvironment(a.getenv).CAFile; ca != "" {
		a.notef("Whoever uses them also needs ROOST_CA_FILE set to a copy of %s.", ca)
	}
	return a.printf("OMNI_ENDPOINT=%s\nOMNI_SERVICE_ACCOUNT_KEY=%s\n", c.Endpoint(), key.Value)
}

func (a *app) listServiceAccounts(ctx context.Context, c *client.Client, _ []string) error {
	accounts, err := c.Management().ListServiceAccounts(ctx)
	if err != nil {
		return err
	}
	table := output.NewTable(a.stdout, "NAME", "ROLE", "PUBLIC KEY ID", "KEY CREATED", "EXPIRATION")
	for _, account := range accounts {
		if len(account.PgpPublicKeys) == 0 {
			table.Add(account.Name, account.Role)
		}
		for _, key := range account.PgpPublicKeys {
			table.Add(account.Name, account.Role, key.Id, timeOr(key.Created, "unknown"), timeOr(key.Expiration, "never"))
		}
	}
	err = table.Flush()
	for _, account := range accounts {
		a.warnOfExpiry(account)
	}
	return err
}

// warnOfExpiry speaks up in the last tenth of the life of an account's longest-lasting key.
func (a *app) warnOfExpiry(account *client.ServiceAccount) {
	var left, life time.Duration
	for _, key := range account.PgpPublicKeys {
		if until := time.Until(key.Expiration.AsTime()); until > left {
			left, life = until, key.Expiration.AsTime().Sub(key.Created.AsTime())
		}
	}
	if left <= 0 {
		a.warnf("service account %q has no valid key; run `roost serviceaccount renew %[1]s`", account.Name)
	} else if left < life/10 {
		a.warnf("the last key of service account %q expires %s; run `roost serviceaccount renew %[1]s`", account.Name, humanize.Time(time.Now().Add(left)))
	}
}

func timeOr(stamp *timestamppb.Timestamp, unset string) string {
	if stamp == nil {
		return unset
	}
	return stamp.AsTime().Format(time.RFC3339)
}
