package client

import (
	"context"

	"github.com/roostmetal/roost/proto/roost"
)

// PlanStep is one operation on one machine. Its config diff is redacted.
type PlanStep = roost.PlanStep

// Plan is what an Apply would do to a cluster.
type Plan struct {
	// Apply is what a dry run returns. Its resources are not redacted.
	Apply *ApplyResult
	// Steps are in the order in which they would start, and include those under way.
	Steps []*PlanStep
	// Tasks concern the cluster as a whole, such as a manifest sync.
	Tasks []string
	// Waits would remain after the last step.
	Waits    []*Wait
	Warnings []string
}

// Empty reports whether no resource would change and no work is left. There may still be waits.
func (p *Plan) Empty() bool {
	return len(p.Apply.Changes)+len(p.Apply.Deletions)+len(p.Steps)+len(p.Tasks) == 0
}

// Plan forecasts a request for the cluster that its PruneCluster names, or else for the one that it
// changes. It writes nothing, needs only the Reader role, and refuses what Apply would, with a *RefusedError.
func (r Resources) Plan(ctx context.Context, request ApplyRequest) (*Plan, error) {
	wire, err := request.proto()
	if err != nil {
		return nil, err
	}
	reply, err := r.roost.Plan(ctx, wire)
	if err != nil {
		return nil, refusal(err)
	}
	result, err := resultOf(reply.Apply)
	if err != nil {
		return nil, err
	}
	return &Plan{Apply: result, Steps: reply.Steps, Tasks: reply.Tasks, Waits: reply.Waits, Warnings: reply.Warnings}, nil
}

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
