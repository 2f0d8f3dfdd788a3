package terraform

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/proto/omni"
	"github.com/roostmetal/roost/proto/roost"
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
	cluster := item.Labels[resource.LabelCluster]
	if ref.Type == resource.Clusters.Type {
		cluster = ref.ID
	}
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
			if s.awaitNoControlPlane(waiting, cluster) {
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
		select { // Roost may be restarting
		case <-waiting.Done():
		case <-time.After(time.Second):
		}
	}
}

// awaitNoControlPlane reports whether it came to pass that all of a cluster's control planes are
// leaving, and some are still there.
func (s *server) awaitNoControlPlane(ctx context.Context, cluster string) bool {
	phases, synced := map[string]resource.Phase{}, false
	query := client.Query{Type: resource.MachineSetNodes.Type, Selector: resource.LabelCluster + "=" + cluster + "," + resource.LabelControlPlane}
	for event, err := range s.roost.Resources().Watch(ctx, query) {
		if err != nil {
			return false
		}
		if node := event.Resource; event.Type == client.Destroyed {
			delete(phases, node.ID)
		} else if node != nil {
			phases[node.ID] = node.Phase
		}
		synced = synced || event.Type == client.Synced
		if synced && len(phases) > 0 && !slices.Contains(slices.Collect(maps.Values(phases)), resource.Running) {
			return true
		}
	}
	return false
}

// standing is how a cluster is doing.
type standing struct {
	status *omni.ClusterStatusSpec
	report *roost.ClusterReportSpec
}

func (s *server) standing(ctx context.Context, cluster string) (standing, error) {
	status, err := s.roost.Resources().Get(ctx, resource.ClusterStatuses.Ref(cluster))
	if err != nil {
		return standing{}, err
	}
	report, err := s.roost.Resources().Get(ctx, resource.ClusterReports.Ref(cluster))
	return standing{resource.ClusterStatuses.Spec(status), resource.ClusterReports.Spec(report)}, err
}

// ready passes over a wait for consent to a deletion, which would hold up the run that gives it.
func (s standing) ready() bool {
	waits := s.report.GetWaits()
	settled := s.report.GetSettled() || len(waits) == 1 && waits[0].Code == "deletion-consent"
	return s.status.GetReady() && s.status.GetPhase() == omni.ClusterStatusSpec_RUNNING && settled
}

func (s standing) waits() []string {
	return each(s.report.GetWaits(), func(wait *client.Wait) string {
		text := strings.TrimPrefix(cmp.Or(wait.Machine, wait.MachineSet)+": "+wait.Message, ": ")
		return strings.TrimSuffix(text+"; "+wait.Remedy, "; ")
	})
}

// stillWaiting says what a cluster waited for when ctx ended.
func (s *server) stillWaiting(ctx context.Context, cluster string) error {
	brief, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	now, err := s.standing(brief, cluster)
	if err != nil {
		return errors.Join(ctx.Err(), err)
	}
	return fmt.Errorf("%w; cluster %q is %s, and waits for:\n%s", ctx.Err(), cluster, now.status.GetPhase(), strings.Join(now.waits(), "\n"))
}

// awaitReady returns once a cluster is as declared and healthy. A failure that has stopped its
// rollout ends the wait.
func (s *server) awaitReady(ctx context.Context, cluster string) error {
	watching, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	changed := make(chan struct{}, 1)
	for _, resourceType := range []string{resource.ClusterStatuses.Type, resource.ClusterReports.Type} {
		go func() {
			for _, err := range s.roost.Resources().Watch(watching, client.Query{Type: resourceType, ID: cluster}) {
				if err != nil {
					stop(err)
				}
				select {
				case changed <- struct{}{}:
				default:
				}
			}
		}()
	}
	for {
		select {
		case <-changed:
		case <-watching.Done():
			if ctx.Err() != nil {
				return s.stillWaiting(ctx, cluster)
			}
			return context.Cause(watching)
		}
		now, err := s.standing(ctx, cluster)
		if now.ready() || err != nil && ctx.Err() == nil && !client.IsUnavailable(err) {
			return err
		}
		for _, wait := range now.report.GetWaits() {
			if stoppedBy[wait.Code] {
				return fmt.Errorf("a change to cluster %q failed:\n%s", cluster, strings.Join(now.waits(), "\n"))
			}
		}
	}
}

// stoppedBy holds the codes of the waits that stand until somebody acts on a failure.
var stoppedBy = map[string]bool{"install-failed": true, "config-refused": true, "config-reverted": true, "upgrade-failed": true}
