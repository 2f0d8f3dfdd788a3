package cli

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/internal/model/describe"
)

func (a *app) deletionsCommand() *cobra.Command {
	var decision client.Decision
	cmd := &cobra.Command{
		Use: "deletions NAME", Short: "List, confirm or call off deletions of Kubernetes objects that left the manifests", Args: arguments(1, 1),
		RunE: a.onCluster(func(ctx context.Context, c *client.Client, name string) error {
			if len(decision.Confirm)+len(decision.Keep) == 0 {
				return a.listDeletions(ctx, c, name)
			}
			if err := c.Management().DecideDeletions(ctx, name, decision); err != nil {
				return err
			}
			for _, object := range decision.Confirm {
				a.notef("%s will be deleted", object)
			}
			for _, object := range decision.Keep {
				a.notef("%s stays, and Roost no longer manages it", object)
			}
			return nil
		}),
	}
	cmd.Flags().StringSliceVar(&decision.Confirm, "confirm", nil, "objects to delete with all that they hold, as in Namespace/apps")
	cmd.Flags().StringSliceVar(&decision.Keep, "keep", nil, "objects to leave in the cluster")
	return cmd
}

func (a *app) listDeletions(ctx context.Context, c *client.Client, cluster string) error {
	deletions, err := c.Management().Deletions(ctx, cluster)
	if err != nil {
		return err
	}
	if len(deletions) == 0 {
		a.notef("nothing is to be deleted from cluster %q", cluster)
	}
	for _, deletion := range deletions {
		if err := a.printf("%s\n", describe.Deletion(deletion)); err != nil {
			return err
		}
	}
	a.noteHeldDeletions(deletions)
	return nil
}

// noteHeldDeletions says, for each cluster that has some, how to decide them.
func (a *app) noteHeldDeletions(deletions []*client.Deletion) {
	var noted []string
	for _, deletion := range deletions {
		if deletion.NeedsConsent && !slices.Contains(noted, deletion.Cluster) {
			noted = append(noted, deletion.Cluster)
			a.notef("what needs consent stays until `roost cluster deletions %s --confirm OBJECT,...`; --keep leaves it for good", deletion.Cluster)
		}
	}
}
