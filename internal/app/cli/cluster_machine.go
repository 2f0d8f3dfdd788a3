package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/proto/omni"
)

func (a *app) clusterMachineCommand() *cobra.Command {
	members := lockable{"machine", resource.AnnotationLocked, getMember}
	return group("machine", "Lock, unlock and remove members of a cluster",
		a.lockCommand("lock ID", "Keep a worker from being updated or removed", members, true),
		a.lockCommand("unlock ID", "Allow a worker to be updated and removed again", members, false),
		overrideFlag(a.machineDeleteCommand()))
}

func getMember(ctx context.Context, c *client.Client, id string) (*resource.Resource, error) {
	node, err := c.Resources().Get(ctx, resource.MachineSetNodes.Ref(machineID(id)))
	if client.IsNotFound(err) {
		return nil, fmt.Errorf("machine %q is in no cluster; `roost get machinesetnodes` lists the members", id)
	}
	return node, err
}

func (a *app) machineDeleteCommand() *cobra.Command {
	var force, forceEtcdLeave bool
	var timeout time.Duration
	cmd := &cobra.Command{
		Use: "delete ID", Aliases: []string{"rm", "destroy"}, Short: "Remove a machine from its cluster and wipe it", Args: arguments(1, 1),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			if timeout <= 0 {
				return errors.New("--timeout must be above zero, such as 5m")
			}
			node, err := getMember(ctx, c, args[0])
			if err != nil {
				return err
			}
			// One transaction, so that a refused removal leaves no request to force a later one.
			request := client.ApplyRequest{Remove: []resource.Ref{node.Ref()}}
			if force || forceEtcdLeave {
				if !a.sure {
					a.warnf("a forced removal does not wait for machine %s: it may keep its data and the cluster's secrets, "+
						"and etcd may lose its quorum. Force only a machine that is down for good.", node.ID)
					if err := a.confirm(ctx); err != nil {
						return err
					}
				}
				forced := resource.NodeForceDestroyRequests.New(node.ID, &omni.NodeForceDestroyRequestSpec{})
				forced.Labels[resource.LabelCluster] = node.Labels[resource.LabelCluster]
				request.Resources = []*resource.Resource{forced}
			}
			if _, err := a.change(ctx, c, request, nowhere, changeFlags{}); err != nil {
				return err
			}
			if node.Labels.Has(resource.LabelAllocated) {
				a.notef("set %q keeps its size, and takes a free machine of its class, which may be this one again", node.Labels[resource.LabelMachineSet])
			}
			ctx, cancel := context.WithTimeout(ctx, timeout)
			defer cancel()
			return a.awaitRemoval(ctx, c, node)
		}),
	}
	flags := cmd.Flags()
	flags.BoolVarP(&force, "force", "f", false, "do not wait to wipe a machine that is down, and remove it whoever manages it")
	flags.BoolVar(&forceEtcdLeave, "force-etcd-leave", false, "do not wait for the machine to leave etcd by itself; implies --force")
	a.sureFlag(cmd, "force without asking")
	flags.DurationVarP(&timeout, "timeout", "t", 5*time.Minute, "how long to wait for the machine to be released")
	return cmd
}
