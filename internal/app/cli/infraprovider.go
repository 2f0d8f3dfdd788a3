package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/app/cli/output"
	"github.com/roostmetal/roost/internal/model/describe"
	"github.com/roostmetal/roost/internal/util/tasks"
)

func (a *app) infraProviderCommand() *cobra.Command {
	create := func(c *client.Client) keyIssuer { return c.Providers().Create }
	renew := func(c *client.Client) keyIssuer { return c.Providers().RenewKey }
	return group("infraprovider ip", "Manage infrastructure providers and their keys",
		a.keyCommand("create", "c", "Register a provider and print its key", create,
			"Created provider %q with key %s."),
		a.keyCommand("renewkey", "r", "Add a key to a provider and print it", renew,
			"Provider %q has the new key %s. Its earlier keys work until they expire."),
		&cobra.Command{
			Use: "list", Aliases: []string{"l"}, Short: "List the providers, and count their machines", Args: arguments(0, 0),
			RunE: a.connected(a.listProviders),
		},
		a.providerDeleteCommand(),
		&cobra.Command{
			Use: "discard REQUEST", Short: "Replace a machine that does not come, or forget one that is not being destroyed", Args: arguments(1, 1),
			RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
				leaks, err := c.Providers().Discard(ctx, args[0])
				if err != nil {
					return err
				}
				a.notef("discarded request %s", args[0])
				return a.printLeaks(leaks)
			}),
		})
}

func (a *app) listProviders(ctx context.Context, c *client.Client, _ []string) error {
	providers, err := c.Providers().List(ctx)
	if err != nil {
		return err
	}
	table := output.NewTable(a.stdout, "ID", "STATE", "IN USE", "PENDING", "TO DESTROY")
	for _, provider := range providers {
		state := "not connected"
		if !provider.Registered {
			state = "has no key"
		} else if provider.Connected {
			state = "connected"
		}
		table.Add(provider.Id, state, fmt.Sprint(provider.InUse), fmt.Sprint(provider.Pending), fmt.Sprint(provider.Deleting))
	}
	return table.Flush()
}

func (a *app) providerDeleteCommand() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use: "delete NAME", Aliases: []string{"d"}, Short: "Delete a provider and its keys, and list the machines that it leaves behind", Args: arguments(1, 1),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			leaks, err := c.Providers().Delete(ctx, args[0], force)
			if err != nil {
				return err
			}
			a.notef("deleted provider %s", args[0])
			return a.printLeaks(leaks)
		}),
	}
	cmd.Flags().BoolVar(&force, "force", false, "keep the machines that clusters use, as ordinary machines")
	return cmd
}

// providerPatience is how long a deletion waits for a provider that is at work.
const providerPatience = 30 * time.Second

// awaitProviders gives providers a moment to destroy the machines of what was removed from a
// cluster, and lists those that are left. Roost keeps asking for them.
func (a *app) awaitProviders(ctx context.Context, c *client.Client, cluster string, removed []*resource.Resource) error {
	for deadline := time.Now().Add(providerPatience); ; tasks.Sleep(ctx, 200*time.Millisecond) {
		left, err := requestsOf(ctx, c, cluster, removed)
		if err != nil || len(left) == 0 {
			return err
		}
		providers, err := c.Providers().List(ctx)
		if err != nil {
			return err
		}
		var lines []string
		underWay := false
		for _, request := range left {
			id, why := request.Labels[resource.LabelProvider], resource.MachineRequestStatuses.Spec(request).GetError()
			switch {
			case request.Phase != resource.TearingDown:
				why, underWay = "is about to be told", true
			case !slices.ContainsFunc(providers, func(p *client.Provider) bool { return p.Id == id && p.Connected }):
				why = "is not connected"
			case why != "":
				why = "failed: " + why
			default:
				why, underWay = "is still at work", true
			}
			lines = append(lines, fmt.Sprintf("%s: provider %q %s", request.ID, id, why))
		}
		if !underWay || time.Now().After(deadline) {
			a.warnf("%s of cluster %q may still exist:\n  %s\nRoost keeps asking for them to be destroyed; `roost get machinerequeststatuses` lists what is left",
				describe.Count(len(left), "provisioned machine"), cluster, strings.Join(lines, "\n  "))
			return nil
		}
	}
}

func requestsOf(ctx context.Context, c *client.Client, cluster string, removed []*resource.Resource) ([]*resource.Resource, error) {
	requests, err := c.Resources().List(ctx, client.Query{Type: resource.MachineRequestStatuses.Type, Selector: resource.LabelCluster + "=" + cluster})
	return slices.DeleteFunc(requests, func(request *resource.Resource) bool {
		holders := []resource.Ref{
			resource.Clusters.Ref(cluster), resource.MachineSets.Ref(request.Labels[resource.LabelMachineSet]),
			resource.MachineSetNodes.Ref(resource.MachineRequestStatuses.Spec(request).GetId()),
		}
		return !slices.ContainsFunc(removed, func(r *resource.Resource) bool { return slices.Contains(holders, r.Ref()) })
	}), err
}

func (a *app) printLeaks(leaks []*client.Leak) error {
	if len(leaks) == 0 {
		return nil
	}
	a.warnf("%s may still exist, and Roost will never ask for them to be destroyed; do that yourself:", describe.Count(len(leaks), "machine"))
	table := output.NewTable(a.stdout, "REQUEST", "CLUSTER", "MACHINE", "STATE")
	for _, leak := range leaks {
		switch {
		case leak.InUse:
			table.Add(leak.RequestId, leak.Cluster, leak.MachineId, "still a member")
		case leak.MachineId == "":
			table.Add(leak.RequestId, leak.Cluster, "-", "never joined")
		default:
			table.Add(leak.RequestId, leak.Cluster, leak.MachineId, "forgotten")
		}
	}
	return table.Flush()
}
