package progress

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/proto/omni"
	"github.com/roostmetal/roost/proto/roost"
)

// state is what is known about one cluster.
type state struct {
	cluster   string
	resources map[resource.Ref]*resource.Resource
}

func newState(cluster string) *state {
	return &state{cluster: cluster, resources: map[resource.Ref]*resource.Resource{}}
}

// queries lists what a state is made of.
func queries(cluster string) []client.Query {
	member := resource.LabelCluster + "=" + cluster
	return []client.Query{
		{Type: resource.Clusters.Type, ID: cluster},
		{Type: resource.ClusterStatuses.Type, ID: cluster},
		{Type: resource.ClusterReports.Type, ID: cluster},
		{Type: resource.ControlPlaneStatuses.Type, Selector: member},
		{Type: resource.MachineSetStatuses.Type, Selector: member},
		{Type: resource.ClusterMachineStatuses.Type, Selector: member},
	}
}

func load(ctx context.Context, reader client.Reader, cluster string) (*state, error) {
	s := newState(cluster)
	for _, query := range queries(cluster) {
		list, err := reader.List(ctx, query)
		if err != nil {
			return nil, err
		}
		for _, item := range list {
			s.resources[item.Ref()] = item
		}
	}
	return s, nil
}

// own returns the resource of a type that has the cluster's ID, or nil.
func (s *state) own(def *resource.Definition) *resource.Resource {
	return s.resources[resource.Ref{Type: def.Type, ID: s.cluster}]
}

func (s *state) all(def *resource.Definition) []*resource.Resource {
	list := slices.DeleteFunc(slices.Collect(maps.Values(s.resources)), func(r *resource.Resource) bool { return r.Type != def.Type })
	slices.SortFunc(list, func(a, b *resource.Resource) int { return strings.Compare(a.ID, b.ID) })
	return list
}

func (s *state) exists() bool { return s.own(resource.Clusters.Definition) != nil }

func (s *state) status() *omni.ClusterStatusSpec {
	return resource.ClusterStatuses.Spec(s.own(resource.ClusterStatuses.Definition))
}

func (s *state) report() *roost.ClusterReportSpec {
	return resource.ClusterReports.Spec(s.own(resource.ClusterReports.Definition))
}

func (s *state) summary() *roost.ClusterSummary { return s.report().GetSummary() }

func (s *state) ready() bool { return s.summary().GetReady() }
