package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/omniconfig"
	"github.com/roostmetal/roost/client/resource"
)

type runFunc = func(*cobra.Command, []string) error

// connected gives a command a client for as long as it runs.
func (a *app) connected(run func(ctx context.Context, c *client.Client, args []string) error) runFunc {
	return func(cmd *cobra.Command, args []string) error {
		c, err := a.connect()
		if err != nil {
			return err
		}
		defer c.Close()
		return run(cmd.Context(), c, args)
	}
}

// connect calls as the service account of the environment, or else as the omniconfig's person.
func (a *app) connect(extra ...client.Option) (*client.Client, error) {
	env := client.ReadEnvironment(a.getenv)
	if env.ServiceAccountKey == "" {
		who, err := a.person()
		if err != nil {
			return nil, err
		}
		return a.connectAs(who, extra...)
	}
	switch {
	case env.Endpoint == "":
		_, context, err := a.chooseContext("")
		if err != nil {
			return nil, err
		}
		env.Endpoint = context.URL
	case a.context != "" || a.omniconfig != "":
		a.warnf("--context and --omniconfig have no effect while OMNI_ENDPOINT is set; using %s", env.Endpoint)
	}
	return env.Connect(a.withDefaults(extra)...)
}

func (a *app) connectAs(who *person, extra ...client.Option) (*client.Client, error) {
	options := []client.Option{client.WithPerson(who.Person)}
	if ca := client.ReadEnvironment(a.getenv).CAFile; ca != "" {
		options = append(options, client.WithCAFile(ca))
	}
	return client.New(who.endpoint, a.withDefaults(append(options, extra...))...)
}

func (a *app) withDefaults(options []client.Option) []client.Option {
	options = append([]client.Option{client.WithManager(resource.Person)}, options...)
	if a.skipTLSVerify {
		return append(options, client.WithInsecureSkipTLSVerify())
	}
	return options
}

// chooseContext returns the context that was asked for. Otherwise it prefers one that has a person
// for endpoint to the current one.
func (a *app) chooseContext(endpoint string) (name string, context *omniconfig.Context, err error) {
	chosen := a.context != "" || a.omniconfig != ""
	path, err := a.omniconfigPath()
	if err != nil && !chosen {
		return "", nil, client.ErrNoEndpoint
	} else if err != nil {
		return "", nil, err
	}
	config, err := omniconfig.Load(path)
	if errors.Is(err, fs.ErrNotExist) && !chosen {
		return "", nil, client.ErrNoEndpoint
	} else if err != nil {
		return "", nil, err
	}
	name = cmp.Or(a.context, config.Context)
	for _, other := range append([]string{name}, config.Names()...) {
		if c := config.Contexts[other]; a.context == "" && c != nil && c.Auth.SideroV1.Identity != "" && sameServer(c.URL, endpoint) {
			return other, c, nil
		}
	}
	if context, err = config.Lookup(name); err != nil {
		return "", nil, err
	}
	// The placeholder of a new file is cleartext, which no Roost server speaks.
	if context.URL == omniconfig.DefaultURL && endpoint == "" {
		return "", nil, client.ErrNoEndpoint
	}
	return name, context, nil
}

func sameServer(one, other string) bool {
	first, _, err := client.ParseEndpoint(one)
	second, _, _ := client.ParseEndpoint(other) // "" unless it parses
	return err == nil && first == second
}

// orSignIn adds the way in that a person has.
func orSignIn(err error) error {
	return fmt.Errorf("%w; or sign in as a person with `roost login --url URL --identity EMAIL`", err)
}

// overrideFlag gives a command a --force that overrides other managers. RunE must be set.
func overrideFlag(cmd *cobra.Command) *cobra.Command {
	if cmd.Flags().Lookup("force") == nil {
		cmd.Flags().Bool("force", false, "act even on what a template, Terraform, the operator or a person manages")
	}
	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if force, _ := cmd.Flags().GetBool("force"); force {
			cmd.SetContext(client.Force(cmd.Context()))
		}
		return run(cmd, args)
	}
	return cmd
}
