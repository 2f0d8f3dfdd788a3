package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/app/cli/output"
	"github.com/roostmetal/roost/internal/util/yamlfile"
)

// secretReadLimit is well above what the server takes, so that its message is the one shown.
const secretReadLimit = 1 << 20

func (a *app) secretCommand() *cobra.Command {
	return group("secret secrets", "Manage the write-only secrets that patches name as ${secret.NAME}",
		a.secretSetCommand(),
		&cobra.Command{
			Use: "list", Aliases: []string{"l"}, Short: "List the secrets and their clusters", Args: arguments(0, 0),
			RunE: a.connected(a.listSecrets),
		},
		&cobra.Command{
			Use: "delete NAME", Aliases: []string{"d"}, Short: "Delete a secret that no patch names", Args: arguments(1, 1),
			RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
				if err := c.Secrets().Delete(ctx, args[0]); err != nil {
					return err
				}
				return a.printf("deleted secret %s\n", args[0])
			}),
		})
}

func (a *app) secretSetCommand() *cobra.Command {
	var clusters []string
	var file, variable string
	cmd := &cobra.Command{
		Use: "set NAME --cluster CLUSTER", Short: "Store a secret, and roll it out to the machines whose patches name it",
		Long: "Store a secret, and roll it out to the machines whose patches name it.\n" +
			"The value comes from standard input, a file or a variable. One line loses its line end; several are kept as they are.",
		Example: "  roost secret set registry-password --cluster berlin,paris --from-env REGISTRY_PASSWORD",
		Args: func(cmd *cobra.Command, args []string) error {
			nameHasValue := len(args) == 1 && strings.Contains(args[0], "=")
			if len(args) > 1 || nameHasValue {
				return errors.New("a value on the command line would show in the shell's history and the process list; pipe it in, or use --from-file or --from-env")
			}
			return arguments(1, 1)(cmd, args)
		},
	}
	cmd.RunE = a.connected(func(ctx context.Context, c *client.Client, args []string) error {
		if err := refuseEmpty(cmd, "cluster", "from-file", "from-env"); err != nil {
			return err
		}
		value, err := a.secretValue(ctx, file, variable)
		if err != nil {
			return err
		}
		change, err := c.Secrets().Set(ctx, args[0], []byte(value), clusters...)
		if err != nil {
			return err
		}
		a.warnOfEach(change.Warnings)
		switch {
		case !change.Changed:
			return a.printf("secret %s is unchanged\n", args[0])
		case len(change.UsedBy) == 0:
			return a.printf("secret %s is set; a patch names it as ${secret.%[1]s}\n", args[0])
		}
		return a.printf("secret %s is set, and is used by: %s\n", args[0], strings.Join(change.UsedBy, ", "))
	})
	cmd.Flags().StringSliceVarP(&clusters, "cluster", "c", nil, "all the clusters that may use it (default: those that it has)")
	cmd.Flags().StringVar(&file, "from-file", "", "file that holds the value")
	cmd.Flags().StringVar(&variable, "from-env", "", "environment variable that holds the value")
	cmd.MarkFlagsMutuallyExclusive("from-file", "from-env")
	return cmd
}

func (a *app) secretValue(ctx context.Context, file, variable string) (string, error) {
	data, err := a.readSecret(ctx, file, variable)
	if err != nil {
		return "", err
	}
	// Editors and shells add byte order marks and line ends that are no part of a password.
	if text, err := yamlfile.Text(data); err == nil {
		data = text
	}
	if line := strings.TrimRight(string(data), "\r\n"); !strings.Contains(line, "\n") {
		return line, nil
	}
	return string(data), nil
}

func (a *app) readSecret(ctx context.Context, file, variable string) ([]byte, error) {
	from := a.stdin
	switch console, isFile := a.stdin.(*os.File); {
	case variable != "":
		return []byte(a.getenv(variable)), nil
	case file != "" && file != "-":
		opened, err := os.Open(file)
		if err != nil {
			return nil, fmt.Errorf("--from-file: %w", err)
		}
		defer opened.Close()
		from = opened
	case isFile && term.IsTerminal(int(console.Fd())):
		return a.askHidden(ctx, int(console.Fd()), "Value: ")
	}
	return io.ReadAll(io.LimitReader(from, secretReadLimit))
}

func (a *app) listSecrets(ctx context.Context, c *client.Client, _ []string) error {
	secrets, err := c.Resources().List(ctx, client.Query{Type: resource.Secrets.Type})
	if err != nil {
		return err
	}
	table := output.NewTable(a.stdout, "NAME", "UPDATED", "CLUSTERS")
	for _, secret := range secrets {
		table.Add(secret.ID, secret.Updated.Format(time.RFC3339), strings.Join(resource.Secrets.Spec(secret).GetClusters(), ","))
	}
	return table.Flush()
}
