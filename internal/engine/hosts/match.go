package hosts

import (
	"errors"
	"fmt"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/proto/cosi"
	"github.com/roostmetal/roost/proto/roost"
)

// ErrSelector is a selector that cannot be read.
var ErrSelector = errors.New("a selector is wrong")

// Match returns, for each class, the hosts that Roost would power on and install for a set of it.
func (c *Controller) Match(classes []*roost.MatchHostsRequest_Class) (*roost.MatchHostsResponse, error) {
	type candidate struct {
		host   *roost.MatchHostsResponse_Host
		labels resource.Labels
	}
	var candidates []candidate
	r := c.Store.Snapshot()
	c.eachSleeper(r, func(in input) {
		if _, cluster := namedAs(r, in); cluster == "" {
			host := &roost.MatchHostsResponse_Host{Name: in.Host.Name, Machine: in.Host.Machine, DiskInUse: plan.DiskInUse(in.Machine, "") != nil}
			candidates = append(candidates, candidate{host, expectedLabels(r, in)})
		}
	})
	reply := &roost.MatchHostsResponse{}
	for _, class := range classes {
		var queries []*cosi.LabelQuery
		for _, selector := range class.Selectors {
			query, err := resource.ParseSelector(selector)
			if err != nil {
				return nil, fmt.Errorf("%w: %w", ErrSelector, err)
			}
			queries = append(queries, query)
		}
		matched := &roost.MatchHostsResponse_Class{}
		for _, found := range candidates {
			if len(queries) > 0 && found.labels.MatchesAny(queries) && !found.labels.Has(resource.LabelNoManualAllocation) {
				matched.Hosts = append(matched.Hosts, found.host)
			}
		}
		reply.Classes = append(reply.Classes, matched)
	}
	return reply, nil
}
