package store

import "github.com/roostmetal/roost/internal/model/fleet"

// MachineRequests are indexed by JoinToken, InCluster and OfProvider.
var MachineRequests = jsonTable("machine-requests", func(r *fleet.MachineRequest) []string {
	return []string{JoinToken(r.JoinToken), InCluster(r.Cluster), OfProvider(r.Provider)}
})

// OfProvider is the index key of a provider's requests.
func OfProvider(id string) string { return "provider/" + id }
