package client

import (
	"context"

	"github.com/roostmetal/roost/proto/roost"
)

// Deletion is a Kubernetes object that is deleted because no manifest group has it any more.
type Deletion = roost.Deletion

// Deletions lists the objects that have left a cluster's manifests and are yet to be deleted.
func (m Management) Deletions(ctx context.Context, cluster string) ([]*Deletion, error) {
	reply, err := m.roost.ListDeletions(ctx, &roost.ListDeletionsRequest{Cluster: cluster})
	return reply.GetDeletions(), err
}

// Decision names objects as a Deletion does.
type Decision struct {
	// Confirm consents to one deletion of each.
	Confirm []string
	// Keep leaves each in the cluster, and Roost forgets it.
	Keep []string
}

// DecideDeletions decides all of these deletions or none. An object that is not among the
// cluster's Deletions is a conflict, so no consent can be given in advance.
func (m Management) DecideDeletions(ctx context.Context, cluster string, decision Decision) error {
	_, err := m.roost.DecideDeletions(ctx, &roost.DecideDeletionsRequest{Cluster: cluster, Confirm: decision.Confirm, Keep: decision.Keep})
	return err
}
