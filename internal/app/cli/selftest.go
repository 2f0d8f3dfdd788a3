package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/app/cli/selftest"
	"github.com/roostmetal/roost/internal/app/cli/support"
)

// bundleTimeout keeps a server that has stopped answering from holding up the clean-up.
const bundleTimeout = 5 * time.Minute

type selftestFlags struct {
	selftest.Options
	bundle       string
	keep, dryRun bool
}

func (a *app) selftestCommand() *cobra.Command {
	var f selftestFlags
	cmd := &cobra.Command{
		Use: "selftest --class NAME", Short: "Take free machines through a throwaway cluster, to see that Roost works with them", Args: arguments(0, 0),
		Long: `Take free machines through a throwaway cluster: install, a patch, a change that must
revert itself, reboot, upgrade, snapshot, scale down and delete.

It first lists the disks that it will wipe, and asks. If a stage fails, or after Ctrl-C,
it writes a redacted bundle and deletes the cluster.`,
		PreRunE: func(cmd *cobra.Command, _ []string) error { return f.check(cmd) },
		RunE:    a.connected(func(ctx context.Context, c *client.Client, _ []string) error { return a.selftest(ctx, c, f) }),
	}
	flags := cmd.Flags()
	flags.StringVar(&f.Class, "class", "", "`NAME` of the machine class to take free machines from (required)")
	flags.IntVar(&f.Count, "count", 0, "number of machines (default: those that are free, up to 4)")
	flags.StringVar(&f.DiskSelector, "disk", "", "`SELECTOR` for the disk to wipe, such as 'size<1TB' or 'serial in (A,B)' (default: the only one)")
	flags.StringArrayVar(&f.PatchFiles, "patch", nil, "`FILE` with a config patch that every machine needs here; may be repeated")
	flags.StringVar(&f.Talos, "talos-version", "", "`VERSION` to install (default: what most of the machines run)")
	flags.StringVar(&f.Kubernetes, "kubernetes-version", "", "`VERSION` to install (default: one that suits Talos)")
	flags.StringVar(&f.UpgradeTo, "upgrade-to", "", "Talos `VERSION`, or "+selftest.KernelArgument+" (default: the next patch release, if there is one)")
	flags.DurationVar(&f.Timeout, "timeout", selftest.DefaultTimeout, "how long one machine may take for one stage")
	flags.StringVar(&f.bundle, "bundle", "", "`FILE` to write if a stage fails (default: the cluster's name, with .zip)")
	flags.BoolVar(&f.keep, "keep", false, "leave the cluster as it is if a stage fails")
	flags.BoolVarP(&f.dryRun, "dry-run", "d", false, "list the machines and disks, and stop")
	a.sureFlag(cmd, "do not ask")
	return cmd
}

func (f *selftestFlags) check(cmd *cobra.Command) error {
	if err := refuseEmpty(cmd, "disk", "patch", "talos-version", "kubernetes-version", "upgrade-to", "bundle"); err != nil {
		return err
	}
	switch {
	case f.Class == "":
		return errors.New("name a machine class with --class; `roost get machineclasses` lists them")
	case cmd.Flags().Changed("count") && f.Count < 1:
		return fmt.Errorf("--count must be at least 1, not %d", f.Count)
	case f.Timeout <= 0:
		return errors.New("--timeout must be above zero; give a duration such as 30m")
	}
	if _, err := resource.ParseSelector(f.DiskSelector); err != nil {
		return fmt.Errorf("--disk: %w", err)
	}
	return nil
}

// checkWritable finds out before the test, not after its failure, that a bundle has nowhere to go.
func checkWritable(path string) error {
	probe, err := os.CreateTemp(filepath.Dir(path), ".roost-selftest-")
	if err != nil {
		return fmt.Errorf("a bundle could not be written to %s: %w; choose another place with --bundle", path, errors.Unwrap(err))
	}
	return errors.Join(probe.Close(), os.Remove(probe.Name()))
}

func (a *app) selftest(ctx context.Context, c *client.Client, f selftestFlags) error {
	f.Results, f.Notes = a.stdout, a.stderr
	test, err := selftest.Prepare(ctx, c, f.Options)
	if err != nil {
		return err
	}
	if test.Describe(); f.dryRun {
		return nil
	}
	f.bundle = cmp.Or(f.bundle, test.Cluster()+".zip")
	if err := checkWritable(f.bundle); err != nil {
		return err
	}
	if err := a.confirm(ctx); err != nil {
		return err
	}
	if err := test.Start(ctx); err != nil {
		return err
	}
	failure := test.Run(ctx)
	if failure == nil {
		return nil
	}

	// The bundle comes first, since the clean-up destroys what it is made from.
	a.writeSelftestBundle(ctx, c, test, f.bundle)
	byHand := fmt.Sprintf("`roost cluster delete %s` wipes its machines and frees them, "+
		"and with --destroy-disconnected-machines gives up on those that are offline", test.Cluster())
	if f.keep {
		a.notef("cluster %q is kept; %s", test.Cluster(), byHand)
	} else if err := a.cleanUpSelftest(ctx, test); err != nil {
		a.warnf("cluster %q is not gone yet: %v\n%s", test.Cluster(), err, byHand)
	}
	if marked := test.MarkedMachines(); len(marked) > 0 {
		a.notef("once they are free, use `roost edit kernelargs ID` to take roost.selftest out of the kernel arguments of %s", strings.Join(marked, ", "))
	}
	return failure
}

func (a *app) writeSelftestBundle(ctx context.Context, c *client.Client, test *selftest.Test, path string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), bundleTimeout)
	defer cancel()
	a.notef("collecting a bundle; if this program is stopped now, `roost cluster delete %s` cleans up", test.Cluster())
	transcript := support.File{Name: "selftest.txt", Text: test.Transcript()}
	if err := a.saveBundle(ctx, c, supportOptions{cluster: test.Cluster(), path: path}, nil, transcript); err != nil {
		a.warnf("no bundle was written: %v", err)
	}
}

func (a *app) cleanUpSelftest(ctx context.Context, test *selftest.Test) error {
	if err := test.Discard(context.WithoutCancel(ctx)); err != nil {
		return err
	}
	a.notef("deleting cluster %q; the server goes on with that if you press Ctrl-C", test.Cluster())
	if ctx.Err() != nil {
		ctx = context.WithoutCancel(ctx) // the first Ctrl-C ended the test, and a second ends the program
	}
	if err := test.AwaitRelease(ctx); err != nil {
		return err
	}
	a.notef("the machines are back in the pool")
	return nil
}
