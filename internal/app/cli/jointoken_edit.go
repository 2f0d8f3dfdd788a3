package cli

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/proto/omni"
)

// tokenCommand returns a command whose argument is a token's ID or name.
func (a *app) tokenCommand(name string, aliases []string, short string, run func(context.Context, *client.Client, joinToken) error) *cobra.Command {
	return &cobra.Command{
		Use: name + " ID|NAME", Aliases: aliases, Short: short, Args: arguments(1, 1),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			token, err := findToken(ctx, c, func(t joinToken) bool { return t.id == args[0] || t.Name == args[0] })
			if err != nil {
				return err
			}
			return run(ctx, c, token)
		}),
	}
}

func (t joinToken) modify(ctx context.Context, c *client.Client, change func(*omni.JoinTokenSpec)) error {
	_, err := c.Resources().Modify(ctx, resource.JoinTokens.Ref(t.id), func(r *resource.Resource) error {
		change(resource.JoinTokens.Spec(r))
		return nil
	})
	return err
}

func (a *app) createTokenCommand() *cobra.Command {
	var ttl time.Duration
	cmd := &cobra.Command{
		Use: "create NAME", Aliases: []string{"c"}, Short: "Create a join token and print its ID", Args: arguments(1, 1),
		PreRunE: func(*cobra.Command, []string) error {
			if ttl < 0 {
				return errors.New("--ttl is negative; give a time such as 24h, or none for a token that never expires")
			}
			return nil
		},
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			return a.printOutcome(c.Management().CreateJoinToken(ctx, args[0], ttl))
		}),
	}
	cmd.Flags().DurationVarP(&ttl, "ttl", "t", 0, "how long new machines can join with it (default: for ever)")
	return cmd
}

func (a *app) renewTokenCommand() *cobra.Command {
	var ttl time.Duration
	cmd := a.tokenCommand("renew", nil, "Give a join token a new expiry", func(ctx context.Context, c *client.Client, t joinToken) error {
		expiry := timestamppb.New(time.Now().Add(ttl))
		if err := t.modify(ctx, c, func(spec *omni.JoinTokenSpec) { spec.ExpirationTime = expiry }); err != nil {
			return err
		}
		if t.State == omni.JoinTokenStatusSpec_REVOKED {
			a.warnf("it is still revoked; `roost jointoken unrevoke` changes that")
		}
		return a.printf("token %q was renewed until %s\n", t.Name, timeOr(expiry, ""))
	})
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if ttl <= 0 {
			return errors.New("--ttl must be above zero; give the time from now, such as 24h")
		}
		return nil
	}
	cmd.Flags().DurationVarP(&ttl, "ttl", "t", 0, "how long from now new machines can join with it")
	return overrideFlag(cmd)
}

func (a *app) revokeTokenCommand() *cobra.Command {
	var force bool
	cmd := a.tokenCommand("revoke", []string{"r"}, "Stop new machines from joining with a token", func(ctx context.Context, c *client.Client, t joinToken) error {
		if force {
			ctx = client.CutOffMachines(ctx)
		}
		if err := t.modify(ctx, c, func(spec *omni.JoinTokenSpec) { spec.Revoked = true }); err != nil {
			return err
		}
		if t.IsDefault {
			a.warnf("it is the default token; choose another with `roost jointoken make-default`")
		}
		return a.printf("token %q was revoked\n", t.Name)
	})
	cmd.Flags().BoolVarP(&force, "force", "f", false, "revoke it even if machines would be cut off, or another tool manages it")
	return overrideFlag(cmd)
}

func (a *app) unrevokeTokenCommand() *cobra.Command {
	return overrideFlag(a.tokenCommand("unrevoke", []string{"ur"}, "Let machines join with a revoked token again", func(ctx context.Context, c *client.Client, t joinToken) error {
		if err := t.modify(ctx, c, func(spec *omni.JoinTokenSpec) { spec.Revoked = false }); err != nil {
			return err
		}
		if t.ExpirationTime != nil && t.ExpirationTime.AsTime().Before(time.Now()) {
			a.warnf("it has expired; `roost jointoken renew` changes that")
		}
		return a.printf("token %q was unrevoked\n", t.Name)
	}))
}

func (a *app) defaultTokenCommand() *cobra.Command {
	return a.tokenCommand("make-default", []string{"md"}, "Hand out this token unless another is named", func(ctx context.Context, c *client.Client, t joinToken) error {
		if _, err := c.Resources().Modify(ctx, resource.DefaultJoinTokens.Ref(resource.DefaultJoinTokenID), func(r *resource.Resource) error {
			resource.DefaultJoinTokens.Spec(r).TokenId = t.id
			return nil
		}); err != nil {
			return err
		}
		return a.printf("token %q is now the default\n", t.Name)
	})
}

func (a *app) deleteTokenCommand() *cobra.Command {
	var force bool
	cmd := a.tokenCommand("delete", []string{"d"}, "Delete a join token for good", func(ctx context.Context, c *client.Client, t joinToken) error {
		if force {
			ctx = client.CutOffMachines(ctx)
		}
		if err := c.Resources().TeardownAndDestroy(ctx, resource.JoinTokens.Ref(t.id)); err != nil {
			return err
		}
		return a.printf("token %q was deleted\n", t.Name)
	})
	cmd.Flags().BoolVarP(&force, "force", "f", false, "delete it even if machines would be cut off, or another tool manages it")
	return overrideFlag(cmd)
}
