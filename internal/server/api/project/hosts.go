package project

import (
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/engine/hosts"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/server/api/view"
	"github.com/roostmetal/roost/internal/state/store"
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

// markHostMachines marks the machines whose labels a change of hosts may have changed.
func markHostMachines(commit store.Commit, machines map[string]bool) {
	for change := range store.Hosts.Changes(commit) {
		for _, host := range []*fleet.Host{change.Before, change.After} {
			if host != nil && host.Machine != "" {
				machines[host.Machine] = true
			}
		}
	}
}
