package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"filippo.io/age"
	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/internal/app/cli/support"
	"github.com/roostmetal/roost/internal/model/describe"
	"github.com/roostmetal/roost/internal/util/atomicfile"
)

type supportOptions struct {
	cluster, path  string
	recipients     []string
	verbose, plain bool
}

func (a *app) supportCommand() *cobra.Command {
	var o supportOptions
	cmd := &cobra.Command{
		Use: "support [PATH]", Short: "Write a redacted bundle of a cluster's state and logs", Args: arguments(0, 1),
		Long: `Write a redacted bundle of a cluster's state and logs.

It has no keys, tokens, patches or manifests, and configs are redacted. Host names,
addresses, serial numbers and whatever programs have logged remain, so read it before
you share it. It is encrypted only for the recipients that you name.`,
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			if len(args) > 0 {
				o.path = args[0]
			}
			return a.writeSupportBundle(ctx, c, o)
		}),
	}
	flags := cmd.Flags()
	flags.StringVarP(&o.cluster, "cluster", "c", "", "the cluster (required)")
	flags.StringVarP(&o.path, "output", "O", "support.zip", "`file` to write")
	flags.BoolVarP(&o.verbose, "verbose", "v", false, "list what could not be collected")
	flags.StringSliceVar(&o.recipients, "encryption-recipients", nil, "encrypt the bundle for these age public `keys`")
	flags.BoolVar(&o.plain, "no-encryption", false, "do not encrypt, which is the default")
	flags.Bool("encryption-no-default-recipients", false, "encrypt for nobody else, which is always so")
	return cmd
}

func (a *app) writeSupportBundle(ctx context.Context, c *client.Client, o supportOptions) (err error) {
	var recipients []age.Recipient
	switch {
	case o.cluster == "":
		return errors.New("name the cluster with --cluster")
	case o.plain && len(o.recipients) > 0:
		return errors.New("--no-encryption and --encryption-recipients contradict each other")
	case len(o.recipients) > 0:
		if recipients, err = age.ParseRecipients(strings.NewReader(strings.Join(o.recipients, "\n"))); err != nil {
			return fmt.Errorf("--encryption-recipients takes keys that start with age1: %w", err)
		}
	}
	if _, err := getCluster(ctx, c, o.cluster); err != nil {
		return err
	}
	return a.saveBundle(ctx, c, o, recipients)
}

// saveBundle does not need the cluster to exist still.
func (a *app) saveBundle(ctx context.Context, c *client.Client, o supportOptions, recipients []age.Recipient, more ...support.File) error {
	var gaps []string
	err := atomicfile.Stream(o.path, 0o600, func(w io.Writer) (err error) {
		finish := func() error { return nil }
		if recipients != nil {
			encrypted, err := age.Encrypt(w, recipients...)
			if err != nil {
				return err
			}
			w, finish = encrypted, encrypted.Close
		}
		gaps, err = support.Write(ctx, w, c, o.cluster, more...)
		return errors.Join(err, finish())
	})
	if err != nil {
		return err
	}
	if o.verbose && len(gaps) > 0 {
		a.notef("%s", strings.Join(gaps, "\n"))
	} else if len(gaps) > 0 {
		a.notef("%s could not be collected; %s in the bundle says why", describe.Count(len(gaps), "part"), support.GapsFile)
	}
	return a.printf("wrote %s\n", o.path)
}
