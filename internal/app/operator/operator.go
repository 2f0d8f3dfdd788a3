// Package operator reconciles OmniClusters into Roost, through the SDK alone.
//
// It keeps no state: every pass reads Kubernetes and Roost again, and any pass may be cut short and
// repeated. It decides nothing about machines. Each set becomes a machine class and a size, so
// Roost allocates, orders removals and guards etcd's quorum.
package operator

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	kube "sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/app/operator/v1alpha1"
	"github.com/roostmetal/roost/internal/util/tasks"
)

const (
	programName = "roost-operator"
	prefix      = "omni.gitops.dev/"
	finalizer   = prefix + "cluster"
	// labelCluster names the cluster on what the operator makes, in Kubernetes and in Roost.
	labelCluster = prefix + "cluster"
	// annotationAdopt lets an OmniCluster take over a cluster that it did not make.
	annotationAdopt = prefix + "adopt"
	// annotationOrphaned, on a Cluster in Roost, says that its OmniCluster is gone.
	annotationOrphaned = prefix + "orphaned"
	labelManagedBy     = "app.kubernetes.io/managed-by"
)

// Options are the operator's settings.
type Options struct {
	// WatchNamespaces is empty for all of them.
	WatchNamespaces     []string
	KubeconfigNamespace string
	// KubeconfigLifetime is that of a token. It is renewed after two thirds.
	KubeconfigLifetime time.Duration
	ArgoCDClusters     bool
	ArgoCDNamespace    string

	LeaderElect bool
	// LeaseNamespace may be empty in a pod, for the pod's own.
	LeaseNamespace string
	LeaseDuration  time.Duration
	// HealthAddress and MetricsAddress are "0" for none.
	HealthAddress, MetricsAddress string
}

// Run reconciles until ctx ends or the leader's lease is lost. The process must then exit, since
// the lease is given up at once.
func Run(ctx context.Context, config *rest.Config, roost *client.Client, options Options) error {
	switch {
	case options.KubeconfigLifetime < 10*time.Second || options.KubeconfigLifetime > 3650*24*time.Hour:
		return errors.New("--kubeconfig-ttl is out of range; give a time from 10s to 87600h")
	case options.LeaseDuration < time.Second:
		return errors.New("--leader-elect-lease-duration is too short; give 1s or more")
	case options.KubeconfigNamespace == "" || options.ArgoCDNamespace == "":
		return errors.New("--kubeconfig-namespace or --argocd-namespace is empty; name a namespace, or leave the flag out")
	}
	mgr, err := newManager(config, options)
	if err != nil {
		return err
	}
	alive := func(*http.Request) error { return nil }
	r := &reconciler{Options: options, kube: mgr.GetClient(), live: mgr.GetAPIReader(), roost: roost, events: mgr.GetEventRecorder(programName)}
	err = errors.Join(
		mgr.AddHealthzCheck("alive", alive), mgr.AddReadyzCheck("alive", alive),
		mgr.GetFieldIndexer().IndexField(ctx, &v1alpha1.OmniCluster{}, byName, func(o kube.Object) []string { return []string{o.GetName()} }),
		mgr.GetFieldIndexer().IndexField(ctx, &v1alpha1.Machine{}, byCluster, func(o kube.Object) []string { return []string{o.GetLabels()[labelCluster]} }),
		builder.ControllerManagedBy(mgr).For(&v1alpha1.OmniCluster{}).Owns(&v1alpha1.Machine{}).
			WatchesMetadata(&corev1.Secret{}, handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, secret kube.Object) []reconcile.Request {
				return r.requestsFor(ctx, secret.GetLabels()[labelCluster])
			})).
			WatchesRawSource(source.Func(r.watchRoost)).
			WithOptions(controller.Options{
				MaxConcurrentReconciles: 4, ReconciliationTimeout: 2 * time.Minute,
				RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](100*time.Millisecond, 30*time.Second),
			}).Complete(r),
	)
	if err != nil {
		return err
	}
	return mgr.Start(ctx)
}

func newManager(config *rest.Config, options Options) (manager.Manager, error) {
	scheme := runtime.NewScheme()
	v1alpha1.AddToScheme(scheme)
	if err := corev1.AddToScheme(scheme); err != nil {
		return nil, err
	}
	secretNamespaces := []string{options.KubeconfigNamespace}
	if options.ArgoCDClusters {
		secretNamespaces = append(secretNamespaces, options.ArgoCDNamespace)
	}
	return manager.New(config, manager.Options{
		Scheme: scheme,
		Cache: cache.Options{
			DefaultNamespaces: namespaces(options.WatchNamespaces),
			ByObject: map[kube.Object]cache.ByObject{&corev1.Secret{}: {
				Namespaces: namespaces(secretNamespaces), Label: labels.SelectorFromSet(labels.Set{labelManagedBy: programName}),
			}},
		},
		LeaderElection: options.LeaderElect, LeaderElectionID: programName, LeaderElectionNamespace: options.LeaseNamespace,
		LeaderElectionReleaseOnCancel: true,
		LeaseDuration:                 &options.LeaseDuration, RenewDeadline: new(options.LeaseDuration * 2 / 3), RetryPeriod: new(options.LeaseDuration / 8),
		HealthProbeBindAddress: options.HealthAddress, Metrics: metrics.Options{BindAddress: options.MetricsAddress},
	})
}

func namespaces(names []string) map[string]cache.Config {
	if len(names) == 0 {
		return nil
	}
	configs := map[string]cache.Config{}
	for _, name := range names {
		configs[name] = cache.Config{}
	}
	return configs
}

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
