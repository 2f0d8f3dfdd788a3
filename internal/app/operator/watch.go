package operator

import (
	"cmp"
	"context"
	"time"

	"k8s.io/client-go/util/workqueue"
	kube "sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/app/operator/v1alpha1"
	"github.com/roostmetal/roost/internal/util/tasks"
)

// The cache's indexes: of OmniClusters, and of Machines.
const (
	byName    = "name"
	byCluster = "cluster"
)

// watched is what the operator writes, so that drift is undone, and what it reports.
var watched = []string{
	resource.Clusters.Type, resource.MachineSets.Type, resource.MachineClasses.Type, resource.ConfigPatches.Type,
	resource.ExtensionsConfigurations.Type, resource.KernelArgs.Type, resource.MachineSetNodes.Type,
	resource.ClusterStatuses.Type, resource.ClusterReports.Type, resource.ClusterMachineStatuses.Type, resource.RebootStatuses.Type,
}

type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// watchRoost queues an OmniCluster whenever Roost changes something of its cluster.
func (r *reconciler) watchRoost(ctx context.Context, requests queue) error {
	for _, resourceType := range watched {
		go func() {
			for live := true; live; live = tasks.Sleep(ctx, 5*time.Second) {
				r.follow(ctx, resourceType, requests)
			}
		}()
	}
	return nil
}

// follow returns when a watch could not start, or was refused. It outlives Roost's restarts.
func (r *reconciler) follow(ctx context.Context, resourceType string, requests queue) {
	// A short delay lets one pass cover a burst of events.
	const gather = 50 * time.Millisecond
	for event, err := range r.roost.Resources().Watch(ctx, client.Query{Type: resourceType}) {
		if ctx.Err() != nil {
			return
		}
		var affected []reconcile.Request
		switch item := event.Resource; {
		case err != nil:
			log.FromContext(ctx).Error(err, "cannot watch Roost", "type", resourceType)
			affected = r.requests(ctx)
		case item == nil: // Roost went away or came back
			affected = r.requests(ctx)
		default:
			affected = r.requestsFor(ctx, cmp.Or(resource.ClusterOf(item), item.Labels[labelCluster]))
		}
		for _, request := range affected {
			requests.AddAfter(request, gather)
		}
	}
}

// requestsFor names the OmniClusters, in any namespace, that declare a cluster.
func (r *reconciler) requestsFor(ctx context.Context, cluster string) []reconcile.Request {
	return r.requests(ctx, kube.MatchingFields{byName: cluster})
}

func (r *reconciler) requests(ctx context.Context, options ...kube.ListOption) (requests []reconcile.Request) {
	var clusters v1alpha1.OmniClusterList
	if err := r.kube.List(ctx, &clusters, append(options, kube.UnsafeDisableDeepCopy)...); err != nil {
		log.FromContext(ctx).Error(err, "cannot list OmniClusters")
	}
	for i := range clusters.Items {
		requests = append(requests, reconcile.Request{NamespacedName: kube.ObjectKeyFromObject(&clusters.Items[i])})
	}
	return requests
}
