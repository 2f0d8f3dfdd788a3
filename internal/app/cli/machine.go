package cli

import (
	"context"
	"errors"
	"math"

	"github.com/google/uuid"
	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/internal/model/describe"
)

// machineID accepts a UUID in upper case too, as firmware screens and BMCs show it.
func machineID(arg string) string {
	if id, err := uuid.Parse(arg); err == nil {
		return id.String()
	}
	return arg
}

func (a *app) machineCommand() *cobra.Command {
	var showSecrets bool
	config := &cobra.Command{
		Use: "config ID", Short: "Print the Talos config that a cluster member should have", Args: arguments(1, 1),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			text, err := c.Management().MachineConfig(ctx, machineID(args[0]), showSecrets)
			if err != nil {
				return err
			}
			return a.printf("%s", text)
		}),
	}
	config.Flags().BoolVar(&showSecrets, "show-secrets", false, "include keys and tokens (Admin only)")
	return group("machine", "Work with one machine", config, a.rebootCommand(), a.releaseDiskKeyCommand(), a.powerOnMachineCommand(), a.shutdownCommand(), a.reinstallCommand(), a.approveCommand(), a.readmitCommand())
}

func (a *app) approveCommand() *cobra.Command {
	return &cobra.Command{
		Use: "approve ID...", Short: "Vouch for machines, so that clusters may take them (Admin only)", Args: arguments(1, math.MaxInt),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			ids, err := knownMachines(ctx, c, args)
			if err != nil {
				return err
			}
			if err := c.Management().ApproveMachines(ctx, ids...); err != nil {
				return err
			}
			return a.printf("approved %s\n", describe.Count(len(ids), "machine"))
		}),
	}
}

func (a *app) machineLogsCommand() *cobra.Command {
	var follow bool
	var tail int
	var formatName string
	cmd := &cobra.Command{
		Use: "machine-logs ID", Aliases: []string{"l"}, Short: "Print a machine's kernel log", Args: arguments(1, 1),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			if tail < client.AllLines {
				return errors.New("--tail is below -1; give a number of lines, or -1 for all")
			}
			format, err := describe.ParseLogFormat(formatName)
			if err != nil {
				return err
			}
			for line, err := range c.Management().MachineLogs(ctx, machineID(args[0]), tail, follow) {
				if follow && errors.Is(err, context.Canceled) {
					break // the usual way to stop following
				}
				if err == nil {
					err = a.printf("%s", format(line))
				}
				if err != nil {
					return err
				}
			}
			return nil
		}),
	}
	flags := cmd.Flags()
	flags.BoolVarP(&follow, "follow", "f", false, "keep printing new lines")
	flags.IntVar(&tail, "tail", client.AllLines, "number of past lines; -1 is all that are kept")
	flags.StringVar(&formatName, "log-format", "raw", "raw, omni or dmesg")
	return cmd
}

func (a *app) reinstallCommand() *cobra.Command {
	return &cobra.Command{
		Use: "reinstall ID", Short: "Allow Roost to wipe a quarantined machine, or a member that came back blank", Args: arguments(1, 1),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			return a.printOutcome(c.Management().Reinstall(ctx, machineID(args[0])))
		}),
	}
}
