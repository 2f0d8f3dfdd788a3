package intent

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/manifest"
	"github.com/roostmetal/roost/internal/state/store"
)

func manifestGroups(r store.Reader, cluster string) (groups []fleet.Manifest) {
	for _, group := range manifests.By(r, store.InCluster(cluster)) {
		if active(group) {
			groups = append(groups, manifest.Group(group))
		}
	}
	return groups
}

// Deletions returns the Kubernetes objects that have left a cluster's manifests and are yet to be
// deleted. It parses the manifests, which is too slow for a transaction.
func Deletions(r store.Reader, cluster string) ([]fleet.Deletion, error) {
	stored := store.Clusters.Get(r, cluster)
	if stored == nil || !active(clusters.Get(r, cluster)) || len(stored.Deletions(nil)) == 0 {
		return nil, nil
	}
	groups, err := manifest.Resolve(manifestGroups(r, cluster))
	if err != nil {
		return nil, err
	}
	return stored.Deletions(groups), nil
}

// pick returns the deletions of the objects with these names, and the names that none has.
func pick(deletions []fleet.Deletion, names []string) (picked []fleet.Deletion, unknown []string) {
	found := map[string]bool{}
	for _, name := range names {
		found[name] = false
	}
	for _, deletion := range deletions {
		if _, named := found[deletion.String()]; named {
			found[deletion.String()] = true
			picked = append(picked, deletion)
		}
	}
	return picked, slices.DeleteFunc(slices.Clone(names), func(name string) bool { return found[name] })
}

// DecideDeletions consents to the deletion of some objects, and calls off that of others. Each
// must have left the cluster's manifests, so no consent can be given in advance.
func (e *Editor) DecideDeletions(ctx context.Context, cluster string, confirm, keep []string) error {
	before := e.Store.Snapshot()
	pending, err := Deletions(before, cluster)
	if err != nil {
		return err
	}
	confirmed, unknown := pick(pending, confirm)
	kept, alsoUnknown := pick(pending, keep)
	if unknown = append(unknown, alsoUnknown...); len(unknown) > 0 {
		return fmt.Errorf("%w: %q is not about to be deleted from cluster %q, so nothing was decided; `roost cluster deletions %[3]s` lists what is",
			ErrConflict, unknown[0], cluster)
	}
	if both, _ := pick(confirmed, keep); len(both) > 0 {
		return Problems{{Resource: resource.Clusters.Ref(cluster), Message: both[0].String() + " is to be both deleted and kept", Fix: "choose one"}}
	}
	return e.Store.Update(ctx, func(tx *store.Tx) error {
		stored, was := store.Clusters.Get(tx, cluster), store.Clusters.Get(before, cluster)
		if stored == nil || was == nil || stored.UUID != was.UUID || stored.Generation != was.Generation {
			return fmt.Errorf("%w: cluster %q has just changed, so nothing was decided; try again", ErrConflict, cluster)
		}
		decideDeletions(tx, stored, confirmed, kept, time.Now())
		return nil
	})
}

func decideDeletions(tx *store.Tx, stored *fleet.Cluster, confirmed, kept []fleet.Deletion, now time.Time) {
	next := *stored
	next.Generation++
	next.ConfirmDeletions(confirmed)
	next.KeepObjects(kept)
	store.Clusters.Put(tx, next.Name, &next)
	note := func(event fleet.EventType, text string, deletions []fleet.Deletion) {
		var refs []fleet.ObjectRef
		for _, deletion := range deletions {
			refs = append(refs, deletion.ObjectRef)
		}
		if len(refs) > 0 {
			store.Record(tx, fleet.Event{Type: event, Cluster: next.Name, Text: text + fleet.NameObjects(refs), At: now})
		}
	}
	note(fleet.EventDeletionConfirmed, "confirmed the deletion of ", confirmed)
	note(fleet.EventDeletionCancelled, "called off the deletion of ", kept)
}

func confirmedIn(cluster *resource.Resource) []string {
	if cluster == nil {
		return nil
	}
	return strings.Fields(strings.ReplaceAll(cluster.Annotations[resource.AnnotationConfirmDeletion], ",", " "))
}

// takeConsents stores a consent for each object that the edit adds to a cluster's annotation.
// A name that was there before has been used, and gives none.
func (e *Edit) takeConsents(name string) {
	at := slices.IndexFunc(e.Changes, func(c Change) bool { return c.After != nil && c.After.Ref() == resource.Clusters.Ref(name) })
	stored := store.Clusters.Get(e.tx, name)
	if at < 0 || stored == nil {
		return
	}
	cluster, used := e.Changes[at].After, confirmedIn(e.Changes[at].Before)
	added := slices.DeleteFunc(confirmedIn(cluster), func(object string) bool { return slices.Contains(used, object) })
	if len(added) == 0 {
		return
	}
	recorded, unknown := pick(stored.Deletions(nil), added)
	for _, object := range unknown {
		e.warn(cluster, fmt.Sprintf("%s names %q, which Roost does not keep in this cluster", resource.AnnotationConfirmDeletion, object),
			"write it as the plan does, or take it out")
	}
	if e.thorough {
		pending, err := Deletions(e.tx, name)
		_, notLeaving := pick(pending, added)
		if declared, _ := pick(recorded, notLeaving); err == nil && len(declared) > 0 {
			e.refuse(cluster, fmt.Sprintf("%s names %s, which a manifest group still has", resource.AnnotationConfirmDeletion, declared[0]),
				"take the object out of its group first, or in the same sync")
		}
	}
	decideDeletions(e.tx, stored, recorded, nil, e.now)
}
