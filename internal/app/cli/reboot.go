package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/proto/roost"
)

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
