package operator

import (
	"context"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/proto/omni"
	"github.com/roostmetal/roost/proto/roost"
)

// observed is how Roost says that a cluster stands. What does not exist yet is nil.
type observed struct {
	status  *omni.ClusterStatusSpec
	report  *roost.ClusterReportSpec
	nodes   []*resource.Resource
	members map[string]*resource.Resource
	reboots map[string]*client.RebootStatus
}

func (r *reconciler) observe(ctx context.Context, cluster string) (*observed, error) {
	o := &observed{members: map[string]*resource.Resource{}, reboots: map[string]*client.RebootStatus{}}
	// The whole comes before its parts, so that a cluster seen ready has its machines seen so.
	for _, kind := range []*resource.Definition{
		resource.ClusterReports.Definition, resource.ClusterStatuses.Definition, resource.MachineSetNodes.Definition,
		resource.ClusterMachineStatuses.Definition, resource.RebootStatuses.Definition,
	} {
		list, err := r.roost.Resources().List(ctx, client.Query{Type: kind.Type, Selector: resource.LabelCluster + "=" + cluster})
		if err != nil {
			return nil, err
		}
		for _, item := range list {
			switch spec := item.Spec.(type) {
			case *omni.ClusterStatusSpec:
				o.status = spec
			case *roost.ClusterReportSpec:
				o.report = spec
			case *omni.MachineSetNodeSpec:
				o.nodes = append(o.nodes, item)
			case *omni.ClusterMachineStatusSpec:
				o.members[item.ID] = item
			case *client.RebootStatus:
				o.reboots[item.ID] = spec
			}
		}
	}
	return o, nil
}

func (o *observed) member(id string) *omni.ClusterMachineStatusSpec {
	return resource.ClusterMachineStatuses.Spec(o.members[id])
}
