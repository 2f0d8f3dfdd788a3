package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/app/cli/output"
	"github.com/roostmetal/roost/internal/model/joinargs"
	"github.com/roostmetal/roost/proto/omni"
)

func (a *app) joinTokenCommand() *cobra.Command {
	return group("jointoken jt", "Manage join tokens, and show what a machine needs to join",
		a.kernelArgsCommand(), a.joinDocumentsCommand(), a.joinEndpointCommand(),
		a.createTokenCommand(), a.renewTokenCommand(), a.revokeTokenCommand(), a.unrevokeTokenCommand(),
		a.defaultTokenCommand(), a.deleteTokenCommand(),
		&cobra.Command{
			Use: "list", Aliases: []string{"l"}, Short: "List the join tokens", Args: arguments(0, 0),
			RunE: a.connected(a.listJoinTokens),
		})
}

// joinToken is a token as the server lists it. Messages use its name, since its ID is the secret.
type joinToken struct {
	id string
	// exposed means that a cluster's pods can read it.
	exposed bool
	*omni.JoinTokenStatusSpec
}

func joinTokens(ctx context.Context, c *client.Client) (tokens []joinToken, err error) {
	statuses, err := c.Resources().List(ctx, client.Query{Type: resource.JoinTokenStatuses.Type})
	for _, status := range statuses {
		tokens = append(tokens, joinToken{status.ID, status.Labels.Has(resource.LabelExposedToken), resource.JoinTokenStatuses.Spec(status)})
	}
	return tokens, err
}

// findToken returns the first token that matches.
func findToken(ctx context.Context, c *client.Client, matches func(joinToken) bool) (joinToken, error) {
	tokens, err := joinTokens(ctx, c)
	if at := slices.IndexFunc(tokens, matches); at >= 0 {
		return tokens[at], nil
	}
	return joinToken{}, cmp.Or(err, errors.New("there is no such join token; `roost jointoken list` shows them"))
}

// tokenFlags pick a join token. With neither set they mean the default one.
type tokenFlags struct {
	id, name string
}

func (f *tokenFlags) register(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.id, "token-id", "", "join token to use, by ID (default: the default token)")
	cmd.Flags().StringVar(&f.name, "token-name", "", "join token to use, by name")
	cmd.Args = cobra.MatchAll(cmd.Args, func(cmd *cobra.Command, _ []string) error { return refuseEmpty(cmd, "token-id", "token-name") })
}

// resolve returns the ID of a token with which a machine can join now.
func (f tokenFlags) resolve(ctx context.Context, c *client.Client) (string, error) {
	if f.id != "" && f.name != "" {
		return "", errors.New("--token-id and --token-name exclude each other; give one")
	}
	token, err := findToken(ctx, c, func(t joinToken) bool {
		byName := f.name != "" && t.Name == f.name
		byDefault := f == (tokenFlags{}) && t.IsDefault
		return t.id == f.id || byName || byDefault
	})
	if err != nil {
		return "", err
	}
	if token.State == omni.JoinTokenStatusSpec_REVOKED || token.State == omni.JoinTokenStatusSpec_EXPIRED {
		return "", fmt.Errorf("join token %q is %s, so no machine can join with it; `roost jointoken list` shows the others",
			token.Name, strings.ToLower(token.State.String()))
	}
	return token.id, nil
}

// joinFlags say how a machine is to join.
type joinFlags struct {
	token   tokenFlags
	tunnel  bool
	proxy   string
	subnets []string
}

func (f *joinFlags) register(cmd *cobra.Command, proxyNote string) {
	f.token.register(cmd)
	cmd.Flags().BoolVar(&f.tunnel, "use-grpc-tunnel", false, "carry WireGuard over the TLS port, for networks that block UDP")
	cmd.Flags().StringVar(&f.proxy, "proxy", "", "`URL` of the proxy through which machines reach Roost; implies the tunnel"+proxyNote)
	cmd.Flags().StringSliceVar(&f.subnets, "machine-subnets", nil, "`CIDRs` of the machines' own addresses, which bypass the proxy"+proxyNote)
}

func (f *joinFlags) proxied(cmd *cobra.Command) bool {
	return cmd.Flags().Changed("proxy") || len(f.subnets) > 0
}

func (f *joinFlags) fetch(ctx context.Context, c *client.Client) (_ client.JoinConfig, err error) {
	options := client.JoinOptions{GRPCTunnel: f.tunnel || f.proxy != ""}
	if f.token != (tokenFlags{}) {
		if options.Token, err = f.token.resolve(ctx, c); err != nil {
			return client.JoinConfig{}, err
		}
	}
	return c.Management().JoinConfig(ctx, options)
}

// checkJoinArgs warns on standard error, so that standard output can be used as it is.
func (a *app) checkJoinArgs(args []string) error {
	warnings, err := joinargs.Check(args)
	a.warnOfEach(warnings)
	return err
}

func (a *app) kernelArgsCommand() *cobra.Command {
	var flags joinFlags
	var proxyArgs []string
	cmd := &cobra.Command{
		Use: "kernel-args", Aliases: []string{"ka"}, Short: "Print the kernel arguments that make a machine join", Args: arguments(0, 0),
		PreRunE: func(cmd *cobra.Command, _ []string) (err error) {
			if flags.proxy != "" && cmd.Flags().Changed("use-grpc-tunnel") && !flags.tunnel {
				return errors.New("--proxy and --use-grpc-tunnel=false contradict each other: a proxy cannot carry UDP")
			}
			if flags.proxied(cmd) {
				proxyArgs, err = joinargs.ProxyArgs(flags.proxy, flags.subnets)
			}
			return err
		},
		RunE: a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
			join, err := flags.fetch(ctx, c)
			if err != nil {
				return err
			}
			args := slices.Concat(join.KernelArgs, proxyArgs)
			if err := a.checkJoinArgs(args); err != nil {
				return err
			}
			return a.printf("%s\n", strings.Join(args, " "))
		}),
	}
	flags.register(cmd, "")
	return cmd
}

func (a *app) joinDocumentsCommand() *cobra.Command {
	var flags joinFlags
	cmd := &cobra.Command{
		Use: "machine-config", Aliases: []string{"mc"}, Short: "Print the Talos config documents that make a machine join", Args: arguments(0, 0),
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if flags.proxied(cmd) {
				return errors.New("a partial config cannot carry a proxy: Talos has no document for one before 1.13, and Roost keeps a proxy " +
					"through install and reset only from the kernel command line; boot with `roost jointoken kernel-args --proxy URL`, " +
					"or with media from a preset that has --proxy")
			}
			return nil
		},
		RunE: a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
			join, err := flags.fetch(ctx, c)
			if err == nil {
				err = a.checkJoinArgs(join.KernelArgs) // the machine gets these when Talos is installed
			}
			if err != nil {
				return err
			}
			return a.printf("%s\n", strings.TrimSuffix(join.MachineConfig, "\n"))
		}),
	}
	flags.register(cmd, " (refused here: use kernel-args)")
	return cmd
}

func (a *app) joinEndpointCommand() *cobra.Command {
	var token tokenFlags
	cmd := &cobra.Command{
		Use: "omni-endpoint", Aliases: []string{"oe"}, Short: "Print the URL that machines join, with its token", Args: arguments(0, 0),
		RunE: a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
			id, err := token.resolve(ctx, c)
			if err != nil {
				return err
			}
			// The server decides who may see a token; for others the list holds a stand-in.
			if _, err := c.Management().JoinConfig(ctx, client.JoinOptions{Token: id}); err != nil {
				return err
			}
			config, err := c.Resources().Get(ctx, resource.SiderolinkAPIConfigs.Ref(resource.SiderolinkConfigID))
			if err != nil {
				return err
			}
			base, separator := resource.SiderolinkAPIConfigs.Spec(config).MachineApiAdvertisedUrl, "?"
			if strings.Contains(base, "?") {
				separator = "&"
			}
			return a.printf("%s%sjointoken=%s\n", base, separator, url.QueryEscape(id))
		}),
	}
	token.register(cmd)
	return cmd
}

func (a *app) listJoinTokens(ctx context.Context, c *client.Client, _ []string) error {
	tokens, err := joinTokens(ctx, c)
	if err != nil {
		return err
	}
	table := output.NewTable(a.stdout, "ID", "NAME", "STATE", "EXPIRATION", "USE COUNT", "DEFAULT")
	for _, t := range tokens {
		if t.exposed && t.State == omni.JoinTokenStatusSpec_ACTIVE {
			a.warnf("a cluster's pods can read join token %q, so no class makes its new machines control planes until they are approved; "+
				"replace it with `roost jointoken create`, `make-default` and `revoke`", t.Name)
		}
		table.Add(t.id, t.Name, t.State.String(), timeOr(t.ExpirationTime, "never"), strconv.FormatUint(t.UseCount, 10), starIf(t.IsDefault))
	}
	return table.Flush()
}
