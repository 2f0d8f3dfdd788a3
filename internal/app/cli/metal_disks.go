package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/internal/app/cli/output"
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
