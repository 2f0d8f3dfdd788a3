package project

import (
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/engine/hosts"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/server/api/view"
)

// HostStatuses returns the function that shows hosts' statuses in a view.
func HostStatuses(resources *view.View) func(name string, status *hosts.Status) {
	table := resources.Table(resource.HostStatuses.Type)
	return func(name string, status *hosts.Status) {
		if status == nil {
			table.Mirror(name, nil)
			return
		}
		if status.Wait.Code != "" {
			status.Spec.Wait = Waits([]fleet.Wait{status.Wait})[0]
		}
		r := resource.HostStatuses.New(name, status.Spec)
		r.Labels = status.Labels
		table.Publish(r)
	}
}
