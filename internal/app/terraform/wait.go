package terraform

import (
	"context"
	"errors"
	"time"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/util/tasks"
)

var errLastControlPlane = errors.New("leaves when its cluster is deleted, or when another control plane has joined")

// remove returns once a resource is gone. Terraform removes a cluster after its parts, and Roost
// keeps the last control plane until then, so that one is not waited for.
func (s *server) remove(ctx context.Context, ref resource.Ref) error {
	resources := s.roost.Resources()
	item, err := resources.Get(ctx, ref)
	if err != nil {
		return err
	}
	cluster := resource.ClusterOf(item)
	waiting, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	if item.Labels.Has(resource.LabelControlPlane) {
		// A set's nodes may all be leaving already, which would end the call before it is stored.
		if ref.Type == resource.MachineSets.Type {
			if _, err := resources.Teardown(ctx, ref); err != nil {
				return err
			}
		}
		go func() {
			if s.awaitNoControlPlane(waiting, cluster) == nil {
				stop(errLastControlPlane)
			}
		}()
	}
	for {
		err = resources.TeardownAndDestroy(waiting, ref)
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return s.stillWaiting(ctx, cluster)
		case waiting.Err() != nil:
			return context.Cause(waiting)
		case !client.IsUnavailable(err):
			return err
		}
		tasks.Sleep(waiting, time.Second) // Roost may be restarting
	}
}

// awaitNoControlPlane returns once all of a cluster's control planes are leaving, and some are still there.
func (s *server) awaitNoControlPlane(ctx context.Context, cluster string) error {
	query := client.Query{Type: resource.MachineSetNodes.Type, Selector: resource.LabelCluster + "=" + cluster + "," + resource.LabelControlPlane}
	return s.roost.Resources().Until(ctx, query, func(nodes map[string]*resource.Resource) bool {
		for _, node := range nodes {
			if node.Phase == resource.Running {
				return false
			}
		}
		return len(nodes) > 0
	})
}

// stillWaiting says what a cluster waited for when ctx ended.
func (s *server) stillWaiting(ctx context.Context, cluster string) error {
	brief, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	report, err := s.roost.Resources().Get(brief, resource.ClusterReports.Ref(cluster))
	if err != nil {
		return errors.Join(ctx.Err(), err)
	}
	return &client.TimeoutError{Cluster: cluster, Report: resource.ClusterReports.Spec(report), Cause: ctx.Err()}
}

// awaitReady passes over a wait for consent to a deletion, which would hold up the run that gives it.
func (s *server) awaitReady(ctx context.Context, cluster string) error {
	return s.roost.WaitReady(ctx, cluster, client.ReadyOptions{SkipConsent: true})
}
