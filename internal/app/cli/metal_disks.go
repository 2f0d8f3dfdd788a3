package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/app/cli/output"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/proto/roost"
)

func (a *app) disksCommand() *cobra.Command {
	return &cobra.Command{
		Use: "disks NAME|MACHINE", Short: "Print what is on a host's disks, and which need consent to be overwritten", Args: arguments(1, 1),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			disks, err := c.Metal().Disks(ctx, args[0])
			if err != nil {
				return err
			}
			return printDisks(a.stdout, disks)
		}),
	}
}

func printDisks(to io.Writer, disks []*client.Disk) error {
	table := output.NewTable(to, "FINGERPRINT", "DISK", "STATE", "CONTENTS")
	for _, disk := range disks {
		contents := cmp.Or(strings.Join(disk.Contents, ", "), "nothing that Talos recognises")
		if disk.Unread {
			contents = "unknown: Talos could not read it"
		}
		table.Add(disk.Fingerprint, disk.Description, strings.ReplaceAll(strings.ToLower(disk.State.String()), "_", "-"), contents)
	}
	return table.Flush()
}

func (a *app) overwriteCommand() *cobra.Command {
	var fingerprints []string
	var withdraw bool
	cmd := &cobra.Command{
		Use: "overwrite NAME|MACHINE", Short: "Consent to Roost overwriting disks that hold something it did not put there", Args: arguments(1, 1),
		Long: "Consent to Roost overwriting disks that hold something it did not put there.\n\n" +
			"The consent is for the disks as Roost last saw them. It is used once, and lapses after a week.\n" +
			"Without --disk, this shows every disk that needs consent, and asks about them all.",
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) (err error) {
			if withdraw {
				return a.printOutcome(c.Metal().WithdrawOverwrite(ctx, args[0]))
			}
			if len(fingerprints) == 0 {
				if fingerprints, err = a.askAboutDisks(ctx, c, args[0]); err != nil {
					return err
				}
			}
			return a.printOutcome(c.Metal().Overwrite(ctx, args[0], fingerprints...))
		}),
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&fingerprints, "disk", nil, "`FINGERPRINT` of a disk, from its wait or from 'roost metal disks'; may be repeated")
	a.sureFlag(cmd, "do not ask")
	flags.BoolVar(&withdraw, "withdraw", false, "take back the consent that has not been used yet")
	cmd.MarkFlagsMutuallyExclusive("disk", "withdraw")
	return cmd
}

// askAboutDisks shows the disks that need consent, and returns their fingerprints if it is given.
func (a *app) askAboutDisks(ctx context.Context, c *client.Client, name string) (fingerprints []string, err error) {
	disks, err := c.Metal().Disks(ctx, name)
	if err != nil {
		return nil, err
	}
	disks = slices.DeleteFunc(disks, func(d *client.Disk) bool { return d.State != roost.HostDisk_NEEDS_CONSENT })
	if len(disks) == 0 {
		return nil, fmt.Errorf("no disk of %s needs consent; `roost metal disks %[1]s` shows them", name)
	}
	for _, disk := range disks {
		fingerprints = append(fingerprints, disk.Fingerprint)
	}
	a.notef("Everything on these disks may be lost:")
	if err := printDisks(a.stderr, disks); err != nil {
		return fingerprints, err
	}
	return fingerprints, a.confirm(ctx)
}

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
