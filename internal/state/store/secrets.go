package store

import "github.com/roostmetal/roost/internal/model/config"

// SecretsOf returns the secrets of the config that a machine may be running: its cluster's, or
// those of the cluster that it left without a reset. It is nil for a machine in the pool.
func SecretsOf(r Reader, machine string) *config.Secrets {
	if member := Members.Get(r, machine); member != nil {
		if cluster := Clusters.Get(r, member.Cluster); cluster != nil { // its row may have been damaged
			return cluster.Secrets
		}
	}
	if identity := Machines.Get(r, machine); identity != nil && identity.Quarantine != nil {
		return identity.Quarantine.Secrets
	}
	return nil
}
