package cli

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/proto/omni"
)

// Values of --siderolink-connection.
const (
	connectUDP    = "udp"
	connectTunnel = "http-tunnel"
	connectAuto   = "auto"
)

func (a *app) configureCommand() *cobra.Command {
	var resetToken bool
	var connection string
	cmd := &cobra.Command{
		Use: "machine ID...", Short: "Change how machines connect to Roost", Args: arguments(1, math.MaxInt),
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			switch {
			case cmd.Flags().Changed("siderolink-connection") && !slices.Contains([]string{connectUDP, connectTunnel, connectAuto}, connection):
				return fmt.Errorf("--siderolink-connection %q is unknown; use udp, http-tunnel or auto", connection)
			case connection == "" && !resetToken:
				return errors.New("there is nothing to change; pass --reset-node-unique-token or --siderolink-connection")
			}
			return nil
		},
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			ids, err := knownMachines(ctx, c, args)
			// The token goes first: it needs the higher role, so a refusal changes nothing.
			if err == nil && resetToken {
				err = a.resetUniqueTokens(ctx, c, ids)
			}
			if err == nil && connection != "" {
				err = a.chooseConnection(ctx, c, ids, connection)
			}
			return err
		}),
	}
	cmd.Flags().BoolVar(&resetToken, "reset-node-unique-token", false, "let a machine that has lost its unique token take up its identity again (Admin only)")
	cmd.Flags().StringVar(&connection, "siderolink-connection", "", "udp, http-tunnel, or auto for what the machine asks; from its next connection attempt")
	return group("configure", "Change settings of machines", cmd)
}

// knownMachines checks every ID before any is acted on, so that a misspelt one changes nothing.
func knownMachines(ctx context.Context, c *client.Client, args []string) (ids []string, err error) {
	for _, arg := range args {
		id := machineID(arg)
		if _, err := c.Resources().Get(ctx, resource.Machines.Ref(id)); client.IsNotFound(err) {
			return nil, fmt.Errorf("there is no machine %q, so nothing was changed; `roost get machines` lists them", arg)
		} else if err != nil {
			return nil, err
		}
		if !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	return ids, nil
}

func (a *app) resetUniqueTokens(ctx context.Context, c *client.Client, ids []string) error {
	for _, id := range ids {
		if err := c.Management().ResetNodeUniqueToken(ctx, id); err != nil {
			return err
		}
		if err := a.printf("machine %s may join again with a new unique token\n", id); err != nil {
			return err
		}
	}
	return nil
}

func (a *app) chooseConnection(ctx context.Context, c *client.Client, ids []string, connection string) error {
	server, err := c.Resources().Get(ctx, resource.SiderolinkAPIConfigs.Ref(resource.SiderolinkConfigID))
	if err != nil {
		return err
	}
	var request client.ApplyRequest
	for _, id := range ids {
		choice := resource.GRPCTunnelConfigs.New(id, &omni.GRPCTunnelConfigSpec{Enabled: connection == connectTunnel})
		if connection != connectAuto {
			request.Resources = append(request.Resources, choice)
		} else if _, err := c.Resources().Get(ctx, choice.Ref()); err == nil {
			request.Remove = append(request.Remove, choice.Ref())
		} else if !client.IsNotFound(err) {
			return err
		}
	}
	if _, err := c.Resources().Apply(ctx, request); err != nil {
		return err
	}
	if connection != connectTunnel && resource.SiderolinkAPIConfigs.Spec(server).EnforceGrpcTunnel {
		a.warnf("this has no effect while the server runs with --siderolink-use-grpc-tunnel, which puts every machine in the tunnel")
	}
	for _, id := range ids {
		if err := a.printf("machine %s: connection set to %s, from its next reboot or loss of the link\n", id, connection); err != nil {
			return err
		}
	}
	return nil
}
