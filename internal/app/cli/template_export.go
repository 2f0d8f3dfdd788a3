package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/template"
)

func (a *app) exportCommand() *cobra.Command {
	var cluster, path string
	var force bool
	var options template.ExportOptions
	cmd := &cobra.Command{
		Use: "export -c CLUSTER", Short: "Write the template of an existing cluster", Args: arguments(0, 1),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			if len(args) > 0 {
				if cluster != "" && cluster != args[0] {
					return fmt.Errorf("two clusters are named, %q and %q; give one", cluster, args[0])
				}
				cluster = args[0]
			}
			if cluster == "" {
				return errors.New("--cluster is missing; `roost get clusters` lists them")
			}
			resources, err := clusterResources(ctx, c, cluster)
			if err != nil {
				return err
			}
			text, err := template.Export(resources, options)
			if err != nil {
				return err
			}
			return a.writeResult(cmp.Or(path, "-"), text, force)
		}),
	}
	flags := cmd.Flags()
	flags.StringVarP(&cluster, "cluster", "c", "", "cluster to export")
	flags.StringVarP(&path, "output", "o", "", "file to write (default: standard output)")
	flags.BoolVarP(&force, "force", "f", false, "replace the file if it exists")
	flags.BoolVar(&options.IncludeKernelArgs, "include-kernel-args", false, "include the kernel arguments of listed machines")
	return cmd
}

// clusterResources returns everything that a cluster's template could say.
func clusterResources(ctx context.Context, c *client.Client, name string) ([]*resource.Resource, error) {
	cluster, err := getCluster(ctx, c, name)
	if err != nil {
		return nil, err
	}
	// Kernel arguments belong to machines and have no cluster label.
	queries := []client.Query{{Type: resource.KernelArgs.Type}}
	for _, def := range resource.ClusterParts() {
		queries = append(queries, client.Query{Type: def.Type, Selector: resource.LabelCluster + "=" + name})
	}
	all := []*resource.Resource{cluster}
	for _, query := range queries {
		list, err := c.Resources().List(ctx, query)
		if err != nil {
			return nil, err
		}
		all = append(all, list...)
	}
	return all, nil
}
