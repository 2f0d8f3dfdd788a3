package operator

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"
	kube "sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/app/operator/v1alpha1"
)

// recheck bounds how long a change that no watch reports, such as a revoked token, goes unnoticed.
const recheck = 5 * time.Minute

type reconciler struct {
	Options
	// kube reads from the cache, and live from the API server.
	kube   kube.Client
	live   kube.Reader
	roost  *client.Client
	events events.EventRecorder
}

// pass is one look at one OmniCluster. It writes the spec to Roost, reads back how the cluster stands,
// and brings the Secrets and Machines up to date. Its steps edit the status of cluster in memory, and
// Reconcile stores that once at the end, even after an error.
type pass struct {
	*reconciler
	cluster *v1alpha1.OmniCluster
	manager resource.Manager
	now     time.Time
	// next is when to look again, if nothing happens before.
	next time.Time
}

func (p *pass) lookAgain(at time.Time) {
	if at.Before(p.next) {
		p.next = at
	}
}

func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	// A stale spec could undo a scale-up or miss an Orphan, and either would wipe machines.
	cluster := new(v1alpha1.OmniCluster)
	if err := r.live.Get(ctx, request.NamespacedName, cluster); err != nil {
		return reconcile.Result{}, kube.IgnoreNotFound(err)
	}
	p := &pass{reconciler: r, cluster: cluster, manager: resource.Operator.Named(request.String()), now: time.Now()}
	p.next = p.now.Add(recheck)
	before := cluster.DeepCopy()
	err := p.run(client.As(ctx, p.manager))
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		return reconcile.Result{RequeueAfter: 200 * time.Millisecond}, nil // the cache is behind
	}
	if err != nil {
		p.reportError(err)
	}
	if cluster.Status.ObservedGeneration = before.Generation; !equality.Semantic.DeepEqual(before.Status, cluster.Status) {
		p.announce(before.Status.Conditions)
		updated := before.DeepCopy()
		updated.Status = cluster.Status
		err = errors.Join(err, kube.IgnoreNotFound(r.kube.Status().Patch(ctx, updated, kube.MergeFrom(before))))
	}
	if err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: max(time.Until(p.next), time.Millisecond)}, nil
}

func (p *pass) run(ctx context.Context) error {
	if !p.cluster.DeletionTimestamp.IsZero() {
		return p.finalize(ctx)
	}
	if err := p.setFinalizer(ctx, controllerutil.AddFinalizer); err != nil {
		return err
	}
	stored, err := p.storedCluster(ctx)
	if err != nil {
		return err
	}
	owned := stored != nil && p.owns(stored)
	if stored != nil && !owned {
		obstacle, err := p.obstacleToAdoption(ctx, stored)
		if err != nil {
			return err
		}
		if obstacle != "" {
			return p.standAside(ctx, &refusal{"ManagedElsewhere", obstacle})
		}
	}
	if p.adopts() {
		ctx = client.Force(ctx)
	}
	refused, err := p.sync(ctx)
	if err != nil {
		return err
	}
	if refused != nil && !owned {
		return p.standAside(ctx, refused)
	}
	if refused == nil {
		if refused, err = p.syncKernelArgs(ctx); err != nil {
			return err
		}
	}
	// A refused edit leaves the cluster running as it was, so its token must still be renewed.
	seen, err := p.observe(ctx, p.cluster.Name)
	if err != nil {
		return err
	}
	err = errors.Join(p.syncSecrets(ctx, seen), p.syncMachines(ctx, seen))
	p.reportCluster(seen, refused)
	return err
}

// standAside is for a cluster that is not this OmniCluster's: it gets no Machines and no credentials.
func (p *pass) standAside(ctx context.Context, why *refusal) error {
	err := p.syncMachines(ctx, &observed{})
	p.reportCluster(&observed{}, why)
	return err
}

func (p *pass) setFinalizer(ctx context.Context, change func(kube.Object, string) bool) error {
	edited := p.cluster.DeepCopy()
	if !change(edited, finalizer) {
		return nil
	}
	return p.kube.Patch(ctx, edited, kube.MergeFromWithOptions(p.cluster, kube.MergeFromWithOptimisticLock{}))
}

// store creates an object that has no UID yet, and updates one that differs from before.
func (p *pass) store(ctx context.Context, before, object kube.Object) error {
	switch {
	case object.GetUID() == "":
		return p.kube.Create(ctx, object)
	case equality.Semantic.DeepEqual(before, object):
		return nil
	}
	return p.kube.Update(ctx, object)
}

// storedCluster returns nil if Roost has no cluster of this name.
func (p *pass) storedCluster(ctx context.Context) (*resource.Resource, error) {
	stored, err := p.roost.Resources().Get(ctx, resource.Clusters.Ref(p.cluster.Name))
	if client.IsNotFound(err) {
		return nil, nil
	}
	return stored, err
}

func (p *pass) owns(r *resource.Resource) bool { return resource.ManagerOf(r) == p.manager }

func (p *pass) adopts() bool { return p.cluster.Annotations[annotationAdopt] == "true" }

// obstacleToAdoption says why a cluster that another made cannot be taken, or returns "".
func (p *pass) obstacleToAdoption(ctx context.Context, stored *resource.Resource) (string, error) {
	owner := resource.ManagerOf(stored)
	taken := fmt.Sprintf("Roost has a cluster %q already, managed by %s; ", stored.ID, owner.Describe())
	if instance, ok := strings.CutPrefix(string(owner), string(resource.Operator.Named(""))); ok && !stored.Annotations.Has(annotationOrphaned) {
		namespace, name, _ := strings.Cut(instance, "/")
		err := p.live.Get(ctx, types.NamespacedName{Namespace: namespace, Name: name}, &v1alpha1.OmniCluster{})
		if err == nil || apierrors.IsForbidden(err) {
			return taken + "choose another name, or delete that OmniCluster with deletionPolicy: Orphan", nil
		} else if !apierrors.IsNotFound(err) {
			return "", err
		}
	}
	if p.adopts() {
		return "", nil
	}
	return taken + adoptionHint, nil
}
