package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/app/cli/output"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/proto/roost"
)

func (a *app) reimageCommand() *cobra.Command {
	return a.wipeCommand("reimage NAME", "Wipe a host's system disk; a member leaves its cluster first, and joins it again", &client.WipeOptions{})
}

func (a *app) decommissionCommand() *cobra.Command {
	options := &client.WipeOptions{Decommission: true}
	cmd := a.wipeCommand("decommission NAME", "Wipe every disk of a host that is not protected, and power it off for good", options)
	cmd.Flags().BoolVar(&options.Quick, "quick", false, "erase only partition tables and signatures, rather than write zeroes")
	return cmd
}

func (a *app) wipeCommand(use, short string, options *client.WipeOptions) *cobra.Command {
	var wait bool
	cmd := &cobra.Command{
		Use: use, Short: short, Args: arguments(1, 1),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			if options.ExpiresIn <= 0 {
				return errors.New("--expires-after must be above zero, such as 1h")
			}
			if err := a.printOutcome(c.Metal().Wipe(ctx, args[0], *options)); err != nil || !wait {
				return err
			}
			return a.awaitWipe(ctx, c, args[0])
		}),
	}
	cmd.Flags().BoolVar(&wait, "wait", true, "return only when the wipe has ended, and print each disk's result")
	cmd.Flags().DurationVar(&options.ExpiresIn, "expires-after", time.Hour, "drop the request if the wipe stands still for this long")
	return cmd
}

func (a *app) awaitWipe(ctx context.Context, c *client.Client, name string) error {
	tell := a.narrator("host " + name + ": ")
	item, err := c.Resources().WaitFor(ctx, resource.HostStatuses.Ref(name), func(item *resource.Resource) bool {
		status := resource.HostStatuses.Spec(item)
		wiping := fleet.HostPhase(status.GetPhase()) == fleet.HostWiping
		if wiping && status.Wait != nil {
			tell(client.DescribeWait(status.Wait))
		}
		return !wiping
	})
	switch {
	case err != nil:
		return fmt.Errorf("%w; the request stands, and `roost metal resume %s` calls it off", err, name)
	case item == nil:
		return fmt.Errorf("host %s was removed before its wipe ended", name)
	}
	return a.reportWipe(name, resource.HostStatuses.Spec(item))
}

func (a *app) reportWipe(name string, status *roost.HostStatusSpec) error {
	if len(status.Wipe) == 0 {
		return fmt.Errorf("no disk of host %s was wiped; see `roost explain host %[1]s`", name)
	}
	table := output.NewTable(a.stdout, "DISK", "SERIAL", "SIZE", "RESULT")
	unfinished := false
	for _, disk := range status.Wipe {
		result := disk.Result
		unfinished = unfinished || slices.Contains([]fleet.WipeResult{fleet.DiskFailed, fleet.DiskPending}, fleet.WipeResult(result))
		if disk.Detail != "" {
			result += ": " + disk.Detail
		}
		table.Add(disk.Path, cmp.Or(disk.Serial, disk.Wwid, "-"), humanize.Bytes(disk.Size), result)
	}
	if err := table.Flush(); err != nil || !unfinished {
		return err
	}
	return fmt.Errorf("host %s is %s, and not every disk was wiped; see `roost explain host %[1]s`", name, status.Phase)
}

func (a *app) resumeHostCommand() *cobra.Command {
	return &cobra.Command{
		Use: "resume NAME", Short: "Call off a host's wipe, or let a parked or decommissioned host be used again", Args: arguments(1, 1),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			return a.printOutcome(c.Metal().Resume(ctx, args[0]))
		}),
	}
}
