package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/internal/app/cli/output"
	"github.com/roostmetal/roost/proto/roost"
)

func (a *app) clusterSecretCommand() *cobra.Command {
	return group("secret", "Work with a cluster's own secrets", group("rotate", "Replace a cluster's CAs while it runs",
		a.rotateCommand("talos-ca", "Replace the CA of the Talos API", "talos"),
		a.rotateCommand("kubernetes-ca", "Replace the CA of the Kubernetes API", "kubernetes"),
		a.rotateCommand("status", "Show a cluster's CAs, and follow a rotation", "")))
}

// rotateCommand starts the rotation of a CA, unless that is "", and shows how things stand.
func (a *app) rotateCommand(use, short, ca string) *cobra.Command {
	var name string
	var wait bool
	var timeout time.Duration
	cmd := &cobra.Command{
		Use: use + " -n CLUSTER", Short: short, Args: arguments(0, 1),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			if names := slices.Compact(slices.DeleteFunc(append(args, name), func(s string) bool { return s == "" })); len(names) == 1 {
				name = names[0]
			} else {
				return errors.New("name one cluster, with --name; `roost get clusters` lists them")
			}
			if _, err := getCluster(ctx, c, name); err != nil {
				return err
			}
			if timeout <= 0 {
				return errWaitTimeout
			}
			if ca != "" {
				if _, err := c.RotateCA(ctx, name, ca); err != nil {
					return err
				}
				a.notef("rotating the %s CA; exports, break-glass configs and backups of Roost from before will not open this cluster", ca)
			}
			return a.showRotation(ctx, c, name, wait, timeout)
		}),
	}
	flags := cmd.Flags()
	flags.StringVarP(&name, "name", "n", "", "cluster to work with")
	flags.BoolVarP(&wait, "wait", "w", true, "return only when no rotation is under way")
	flags.DurationVarP(&timeout, "wait-timeout", "t", 5*time.Minute, "how long to wait; the rotation goes on afterwards")
	return cmd
}

func (a *app) showRotation(ctx context.Context, c *client.Client, name string, wait bool, timeout time.Duration) error {
	var status *roost.RotationStatus
	err := a.poll(ctx, timeout, fmt.Sprintf("the rotation goes on, and `roost cluster secret rotate status -n %s` follows it", name),
		func(ctx context.Context) (done bool, message string, err error) {
			status, err = c.Rotation(ctx, name)
			for _, ca := range status.GetCas() {
				if ca.Stage != "" {
					return !wait, ca.Message, err
				}
			}
			return true, "", err
		})
	if err != nil {
		return err
	}
	table := output.NewTable(a.stdout, "CA", "SHA-256", "EXPIRES", "ROTATION")
	for _, ca := range status.Cas {
		table.Add(ca.Name, fmt.Sprintf("%.16s", ca.Fingerprint), ca.Expires.AsTime().Format(time.DateOnly), cmp.Or(ca.Stage, "-"))
	}
	return table.Flush()
}
