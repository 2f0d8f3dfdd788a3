package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/app/cli/output"
	"github.com/roostmetal/roost/internal/model/describe"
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
	var shown string
	var status *roost.HostStatusSpec
	for event, err := range c.Resources().Watch(ctx, client.Query{Type: resource.HostStatuses.Type, ID: name}) {
		if err != nil {
			return fmt.Errorf("%w; the request stands, and `roost metal resume %s` calls it off", err, name)
		}
		if event.Resource != nil {
			status = resource.HostStatuses.Spec(event.Resource)
		}
		wait := status.GetWait()
		switch {
		case event.Type == client.Destroyed || event.Type == client.Synced && status == nil:
			return fmt.Errorf("host %s was removed before its wipe ended", name)
		case status == nil:
		case status.Phase != "wiping":
			return a.reportWipe(name, status)
		case wait != nil && wait.Message != shown:
			if shown = wait.Message; wait.Remedy != "" {
				a.notef("host %s: %s; %s", name, describe.OneLine(shown), wait.Remedy)
			} else {
				a.notef("host %s: %s", name, describe.OneLine(shown))
			}
		}
	}
	return nil
}

func (a *app) reportWipe(name string, status *roost.HostStatusSpec) error {
	if len(status.Wipe) == 0 {
		return fmt.Errorf("no disk of host %s was wiped; see `roost explain host %[1]s`", name)
	}
	table := output.NewTable(a.stdout, "DISK", "SERIAL", "SIZE", "RESULT")
	unfinished := false
	for _, disk := range status.Wipe {
		result := disk.Result
		if unfinished = unfinished || result == "failed" || result == "pending"; disk.Detail != "" {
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
