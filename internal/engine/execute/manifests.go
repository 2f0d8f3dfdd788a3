package execute

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/driver/kube"
	"github.com/roostmetal/roost/internal/engine/reconcile"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/manifest"
	"github.com/roostmetal/roost/internal/state/store"
)

// syncManifests applies one group, or ends the record of one that is gone. It deletes nothing.
func (l *loop) syncManifests(ctx context.Context, in plan.Input, id string, cluster kube.Cluster) error {
	at := slices.IndexFunc(in.Intent.Manifests, func(m fleet.Manifest) bool { return m.ID == id })
	if at < 0 {
		event := fleet.Event{Type: fleet.EventManifestsRetired, Text: fmt.Sprintf("manifest group %q is gone", in.Cluster.Manifests[id].Name)}
		return l.recordManifests(ctx, event, func(c *fleet.Cluster) { c.RetireManifest(id) })
	}
	group := in.Intent.Manifests[at]
	objects, err := manifest.Parse(id, group.Data)
	if err != nil {
		return err
	}
	switch due := in.Cluster.Manifests[id].Due(group); {
	case !due && group.Once:
		return nil
	case !due:
		return cluster.Apply(ctx, objects) // only to undo drift
	}
	group.Objects = manifest.Objects(objects)
	if err := l.recordManifests(ctx, fleet.Event{}, func(c *fleet.Cluster) { c.BeginManifest(group) }); err != nil {
		return err
	}
	if group.Once {
		err = l.seed(ctx, objects, cluster)
	} else {
		err = cluster.Apply(ctx, objects)
	}
	if err != nil {
		return err
	}
	synced := fleet.Event{Type: fleet.EventManifestsSynced, Text: fmt.Sprintf("synced manifest group %q", group.Name)}
	return l.recordManifests(ctx, synced, func(c *fleet.Cluster) { c.FinishManifest(group) })
}

// seed applies a one-time group. An object that such a group has applied before is its users' by
// now, so it is applied only if it is missing.
func (l *loop) seed(ctx context.Context, objects []*unstructured.Unstructured, cluster kube.Cluster) error {
	stored := store.Clusters.Get(l.Store.Snapshot(), l.name)
	if stored == nil {
		return reconcile.ErrStale
	}
	seeded := fleet.NewObjectSet(stored.Seeded)
	var known []fleet.ObjectRef
	for _, object := range objects {
		if ref := manifest.Ref(object); seeded[ref] {
			known = append(known, ref)
		}
	}
	live, err := cluster.Existing(ctx, known)
	if err != nil {
		return err
	}
	objects = slices.DeleteFunc(objects, func(object *unstructured.Unstructured) bool { return live[manifest.Ref(object)] })
	err = cluster.Apply(ctx, objects)
	if partly, ok := errors.AsType[*kube.PartlyApplied](err); ok {
		return errors.Join(err, l.recordManifests(ctx, fleet.Event{}, func(c *fleet.Cluster) { c.Seed(manifest.Objects(partly.Applied)) }))
	}
	return err
}

// deleteObjects deletes what has left its group, is in no other, and needs no consent or has it.
func (l *loop) deleteObjects(ctx context.Context, in plan.Input, cluster kube.Cluster) error {
	groups, err := manifest.Resolve(in.Intent.Manifests)
	if err != nil {
		return err
	}
	declared := fleet.Declared(groups)
	var doomed, held []fleet.ObjectRef
	for _, deletion := range in.Cluster.Leaving {
		switch {
		case declared[deletion.ObjectRef]:
		case deletion.Held():
			held = append(held, deletion.ObjectRef)
		default:
			doomed = append(doomed, deletion.ObjectRef)
		}
	}
	left, err := cluster.Existing(ctx, held)
	if err != nil {
		return err
	}
	// Reading the groups takes time, in which an object may have been put back or kept.
	if stored := store.Clusters.Get(l.Store.Snapshot(), l.name); stored == nil || stored.Generation != in.Cluster.Generation {
		return nil // the new generation has a task of its own
	}
	failed, failure := cluster.Delete(ctx, doomed, declared)
	maps.Copy(left, failed)
	settled := fleet.ObjectSet{}
	for _, deletion := range in.Cluster.Leaving {
		settled[deletion.ObjectRef] = !left[deletion.ObjectRef]
	}
	var event fleet.Event
	if deleted := slices.DeleteFunc(doomed, failed.Has); len(deleted) > 0 {
		event = fleet.Event{Type: fleet.EventDeletionFinished, Text: "deleted " + fleet.NameObjects(deleted)}
	}
	return errors.Join(failure, l.recordManifests(ctx, event, func(c *fleet.Cluster) { c.ForgetDeletions(settled) }))
}

// recordManifests stores a change to the cluster's records, if it is one, and the event, if there is one.
func (l *loop) recordManifests(ctx context.Context, event fleet.Event, change func(*fleet.Cluster)) error {
	return l.Store.Update(ctx, func(tx *store.Tx) error {
		stored := store.Clusters.Get(tx, l.name)
		if stored == nil {
			return reconcile.ErrStale
		}
		next := *stored
		if change(&next); reflect.DeepEqual(&next, stored) {
			return nil // a retry
		}
		if event.Type != "" {
			event.Cluster, event.At = l.name, time.Now()
			store.Record(tx, event)
		}
		store.Clusters.Put(tx, l.name, &next)
		return nil
	})
}
