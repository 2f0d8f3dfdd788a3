package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/omniconfig"
	"github.com/roostmetal/roost/internal/app/cli/configfile"
	"github.com/roostmetal/roost/internal/app/cli/output"
)

func (a *app) configCommand() *cobra.Command {
	return group("config", "Manage the client configuration file (omniconfig)",
		&cobra.Command{
			Use: "url URL", Short: "Set the URL of the current context", Args: arguments(1, 1),
			RunE: func(_ *cobra.Command, args []string) error {
				if _, _, err := client.ParseEndpoint(args[0]); err != nil {
					return err
				}
				return a.updateContext(func(context *omniconfig.Context) { context.URL = args[0] })
			},
		},
		&cobra.Command{
			Use: "identity EMAIL", Short: "Set the identity of the current context", Args: arguments(1, 1),
			RunE: func(_ *cobra.Command, args []string) error {
				return a.updateContext(func(context *omniconfig.Context) { context.Auth.SideroV1.Identity = args[0] })
			},
		},
		&cobra.Command{
			Use: "context NAME", Aliases: []string{"use-context"}, Short: "Choose the current context", Args: arguments(1, 1),
			RunE: func(_ *cobra.Command, args []string) error {
				return a.updateOmniconfig(func(config *omniconfig.Config) error {
					config.Context = args[0]
					_, err := config.Lookup(args[0])
					return err
				})
			},
		},
		&cobra.Command{Use: "contexts", Aliases: []string{"get-contexts"}, Short: "List the contexts", Args: arguments(0, 0), RunE: a.listContexts},
		&cobra.Command{Use: "info", Short: "Show the current context", Args: arguments(0, 0), RunE: a.showContext},
		&cobra.Command{Use: "merge FILE", Short: "Add the contexts of another file", Args: arguments(1, 1), RunE: a.mergeOmniconfig},
		a.addContextCommand(), a.newOmniconfigCommand())
}

func contextFlags(cmd *cobra.Command, context *omniconfig.Context) {
	cmd.Flags().StringVar(&context.URL, "url", omniconfig.DefaultURL, "URL of the server")
	cmd.Flags().StringVar(&context.Auth.SideroV1.Identity, "identity", "", "mail address to sign in with")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		_, _, err := client.ParseEndpoint(context.URL)
		return err
	}
}

func (a *app) addContextCommand() *cobra.Command {
	var context omniconfig.Context
	cmd := &cobra.Command{
		Use: "add NAME", Short: "Add a context", Args: arguments(1, 1),
		RunE: func(_ *cobra.Command, args []string) error {
			return a.updateOmniconfig(func(config *omniconfig.Config) error {
				if config.Contexts[args[0]] != nil {
					return fmt.Errorf("context %q already exists; change it with `roost --context %s config url URL`", args[0], args[0])
				}
				config.Contexts[args[0]] = &context
				config.Context = cmp.Or(config.Context, args[0])
				return nil
			})
		},
	}
	contextFlags(cmd, &context)
	return cmd
}

func (a *app) newOmniconfigCommand() *cobra.Command {
	var given omniconfig.Context
	cmd := &cobra.Command{
		Use: "new [PATH]", Short: "Create a client configuration file", Args: arguments(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				a.omniconfig = args[0]
			}
			// In a file that exists, only what was asked for changes.
			return a.updateContext(func(context *omniconfig.Context) {
				if cmd.Flags().Changed("url") {
					context.URL = given.URL
				}
				if cmd.Flags().Changed("identity") {
					context.Auth.SideroV1 = given.Auth.SideroV1
				}
			})
		},
	}
	contextFlags(cmd, &given)
	return cmd
}

func (a *app) listContexts(*cobra.Command, []string) error {
	config, err := a.loadOmniconfig()
	if err != nil {
		return err
	}
	table := output.NewTable(a.stdout, "CURRENT", "NAME", "URL")
	for _, name := range config.Names() {
		table.Add(starIf(name == config.Context), name, config.Contexts[name].URL)
	}
	return table.Flush()
}

// starIf returns the cell that marks a table's current or default row.
func starIf(chosen bool) string {
	if chosen {
		return "*"
	}
	return ""
}

func (a *app) showContext(*cobra.Command, []string) error {
	config, err := a.loadOmniconfig()
	if err != nil {
		return err
	}
	context, err := config.Lookup(a.context)
	if err != nil {
		return err
	}
	if endpoint := client.ReadEnvironment(a.getenv).Endpoint; endpoint != "" && endpoint != context.URL {
		a.warnf("OMNI_ENDPOINT is set, so commands go to %s", endpoint)
	}
	return a.printf("Current context: %s\nURL:             %s\nIdentity:        %s\n",
		cmp.Or(a.context, config.Context), context.URL, context.Auth.SideroV1.Identity)
}

func (a *app) mergeOmniconfig(_ *cobra.Command, args []string) error {
	other, err := omniconfig.Load(args[0])
	if err != nil {
		return err
	}
	if len(other.Contexts) == 0 {
		return fmt.Errorf("%s holds no contexts, so there is nothing to merge", args[0])
	}
	var renames []omniconfig.Rename
	if err := a.updateOmniconfig(func(config *omniconfig.Config) error {
		renames = config.Merge(other)
		return nil
	}); err != nil {
		return err
	}
	for _, rename := range renames {
		if err := a.printf("renamed omniconfig context %q -> %q\n", rename.From, rename.To); err != nil {
			return err
		}
	}
	return nil
}

// omniconfigPath finds the file, first copying one that an older omnictl left elsewhere.
func (a *app) omniconfigPath() (string, error) {
	if a.omniconfig != "" {
		return a.omniconfig, nil
	}
	path, legacy, err := omniconfig.Paths(a.getenv)
	if err != nil {
		return "", err
	}
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		if old, err := os.ReadFile(legacy); err == nil {
			return path, configfile.Write(path, old)
		}
	}
	return path, nil
}

func (a *app) loadOmniconfig() (*omniconfig.Config, error) {
	path, err := a.omniconfigPath()
	if err != nil {
		return nil, err
	}
	config, err := omniconfig.Load(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("there is no omniconfig at %s; create one with `roost config new --url URL`", path)
	}
	return config, err
}

// updateOmniconfig edits the file, which it creates when it is missing.
func (a *app) updateOmniconfig(edit func(*omniconfig.Config) error) error {
	path, err := a.omniconfigPath()
	if err != nil {
		return err
	}
	return configfile.Update(path, func(old []byte) (_ []byte, err error) {
		config := omniconfig.Default()
		if len(old) > 0 {
			if config, err = omniconfig.Parse(path, old); err != nil {
				return nil, err
			}
		}
		if err := edit(config); err != nil {
			return nil, err
		}
		return config.Marshal()
	})
}

func (a *app) updateContext(edit func(*omniconfig.Context)) error {
	return a.updateOmniconfig(func(config *omniconfig.Config) error {
		context, err := config.Lookup(a.context)
		if err == nil {
			edit(context)
		}
		return err
	})
}
