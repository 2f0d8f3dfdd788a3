package cli

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/describe"
	"github.com/roostmetal/roost/proto/roost"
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

func (a *app) rebootCommand() *cobra.Command {
	var wait, cancel bool
	var options client.RebootOptions
	cmd := &cobra.Command{
		Use: "reboot ID", Short: "Drain and reboot a cluster member, once its locks, its set's budget and etcd's quorum allow", Args: arguments(1, 1),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			id := machineID(args[0])
			if cancel {
				if _, err := c.CancelReboot(ctx, id); err != nil {
					return err
				}
				return a.printf("machine %s will not be rebooted\n", id)
			}
			if options.ExpiresAfter <= 0 {
				return errors.New("--expires-after must be above zero, such as 1h")
			}
			status, err := c.Reboot(ctx, id, options)
			if err != nil {
				return err
			}
			if !wait {
				return a.printf("machine %s will be rebooted in its turn; `roost get rebootstatus %[1]s` shows how that stands\n", id)
			}
			return a.awaitReboot(ctx, c, id, status.RequestedAt.AsTime())
		}),
	}
	flags := cmd.Flags()
	flags.BoolVar(&wait, "wait", true, "return only when the machine is back, or the request has expired")
	flags.DurationVar(&options.ExpiresAfter, "expires-after", time.Hour, "drop the request if the reboot cannot start within this time")
	flags.BoolVar(&cancel, "cancel", false, "withdraw a request that is still waiting")
	cmd.MarkFlagsMutuallyExclusive("cancel", "expires-after")
	cmd.MarkFlagsMutuallyExclusive("cancel", "wait")
	return cmd
}

func (a *app) awaitReboot(ctx context.Context, c *client.Client, id string, requested time.Time) error {
	tell := a.narrator("machine " + id + ": ")
	item, err := c.Resources().WaitFor(ctx, resource.RebootStatuses.Ref(id), func(item *resource.Resource) bool {
		status := resource.RebootStatuses.Spec(item)
		dropped := status.GetPhase() == roost.RebootStatusSpec_EXPIRED || status.GetPhase() == roost.RebootStatusSpec_CANCELLED
		if status == nil || dropped || client.Rebooted(status, requested) {
			return true
		}
		tell(status.Message)
		return false
	})
	switch status := resource.RebootStatuses.Spec(item); {
	case err != nil:
		return fmt.Errorf("%w; the request stands, and `roost machine reboot %s --cancel` withdraws it", err, id)
	case status == nil:
		return fmt.Errorf("machine %s left its cluster before it was rebooted", id)
	case !client.Rebooted(status, requested):
		return fmt.Errorf("machine %s was not rebooted: the request is %s; see `roost explain machine %[1]s`", id, strings.ToLower(status.Phase.String()))
	}
	return a.printf("machine %s has rebooted\n", id)
}
