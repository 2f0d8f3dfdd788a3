package intent

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/declare"
	"github.com/roostmetal/roost/internal/state/store"
)

const (
	// finalizer keeps a cluster, set or node in place while it holds machines.
	finalizer = resource.RoostPrefix + "machines"
	// destroyWhenReleased marks a removal that Roost finishes itself. After a plain teardown it
	// is the client that destroys.
	destroyWhenReleased = resource.RoostPrefix + "destroy-when-released"
)

// Create adds a resource, as the State API does.
func (e *Edit) Create(r *resource.Resource, owner string) error {
	e.piecemeal = true
	stored, err := e.get(r.Ref())
	if err != nil {
		return err
	}
	if stored != nil {
		return fmt.Errorf("%s %w", r.Ref(), ErrExists)
	}
	next := e.prepare(stored, r)
	next.Owner, next.Phase = owner, resource.Running
	e.claim(nil, next)
	e.write(nil, next)
	return nil
}

// Update replaces a resource, as the State API does. An empty phase expects any.
func (e *Edit) Update(r *resource.Resource, owner string, expect resource.Phase) error {
	e.piecemeal = true
	stored, err := e.owned(r.Ref(), owner)
	switch {
	case err != nil:
		return err
	case r.Version != stored.Version:
		return staleVersion(r, stored)
	case expect != "" && expect != stored.Phase:
		return fmt.Errorf("%w: %s is %s, not %s", ErrPhase, r.Ref(), stored.Phase, expect)
	}
	next := e.prepare(stored, r)
	next.Owner = stored.Owner
	e.claim(stored, next)
	e.write(stored, next)
	return nil
}

// Put makes a resource's labels, annotations and spec as given, and calls off its removal. It
// changes nothing if they already are. A version, if given, must be the stored one.
func (e *Edit) Put(r *resource.Resource) error {
	stored, err := e.get(r.Ref())
	if err != nil {
		return err
	}
	next := e.prepare(stored, r)
	next.Owner, next.Phase, next.Finalizers = "", resource.Running, nil
	e.claim(stored, next)
	if stored == nil && r.Version != 0 {
		return fmt.Errorf("%w: %s has been deleted since version %d was read; to create it again, send it without a version", ErrConflict, r.Ref(), r.Version)
	}
	if stored != nil {
		switch {
		case stored.Owner != "":
			return wrongOwner(stored)
		case r.Version != 0 && r.Version != stored.Version:
			return staleVersion(r, stored)
		case !leaving(stored) && resource.SameContent(stored, next):
			return nil
		}
		next.Finalizers = stored.Finalizers
	}
	e.write(stored, next)
	return nil
}

// PutAll puts resources, each of which may be given only once.
func (e *Edit) PutAll(wanted []*resource.Resource) error {
	seen := map[resource.Ref]bool{}
	for _, r := range wanted {
		if seen[r.Ref()] {
			e.refuse(r, "is given twice", "remove one of them")
		} else if err := e.Put(r); err != nil {
			return err
		}
		// A small request can decompress to any size, and a preview never meets the store's limits.
		if seen[r.Ref()] = true; e.contentBytes > store.MaxTxBytes || len(seen) > store.MaxTxRows {
			return store.ErrTooLarge
		}
	}
	return nil
}

// Remove takes a resource away as soon as its machines are released.
func (e *Edit) Remove(ref resource.Ref, owner string) error {
	stored, err := e.owned(ref, owner)
	if err == nil {
		e.remove(stored, true)
	}
	return err
}

// Teardown starts a removal that the client finishes with Destroy.
func (e *Edit) Teardown(ref resource.Ref, owner string) error {
	e.piecemeal = true
	stored, err := e.owned(ref, owner)
	if err == nil && !leaving(stored) {
		e.remove(stored, false)
	}
	return err
}

// Destroy deletes a resource that nothing holds.
func (e *Edit) Destroy(ref resource.Ref, owner string) error {
	e.piecemeal = true
	stored, err := e.owned(ref, owner)
	if err != nil {
		return err
	}
	if len(stored.Finalizers) > 0 {
		return fmt.Errorf("%w: %s has finalizers %v; tear it down and wait for them to go", ErrConflict, ref, stored.Finalizers)
	}
	e.claimRemoval(stored)
	destroy(e.tx, stored)
	e.Changes = append(e.Changes, Change{Before: stored})
	return nil
}

// Stored returns the state without the edit's changes.
func (e *Edit) Stored() store.Reader { return e.editor.Store.Snapshot() }

// Piecemeal says that the client may be about to write related resources.
func (e *Edit) Piecemeal() { e.piecemeal = true }

func (e *Edit) remove(stored *resource.Resource, finish bool) {
	e.claimRemoval(stored)
	tearDown(e.tx, stored, finish, e.now)
	e.Changes = append(e.Changes, Change{Before: stored})
}

func (e *Edit) get(ref resource.Ref) (*resource.Resource, error) {
	if _, known := resource.Lookup(ref.Type); !known {
		return nil, fmt.Errorf("%w: this Roost has no type %q; `roost get resourcedefinitions` lists them", ErrReadOnly, ref.Type)
	}
	if !Writable(ref.Type) {
		return nil, fmt.Errorf("%s is %w", ref.Type, ErrReadOnly)
	}
	return store.Resources(ref.Type).Get(e.tx, ref.ID), nil
}

func (e *Edit) owned(ref resource.Ref, owner string) (*resource.Resource, error) {
	stored, err := e.get(ref)
	switch {
	case err != nil:
		return nil, err
	case stored == nil:
		return nil, fmt.Errorf("%s %w", ref, ErrNotFound)
	case stored.Owner != owner:
		return nil, wrongOwner(stored)
	}
	return stored, nil
}

// prepare returns a private copy of what a client sent in place of stored, with compressed content
// made readable and defaults filled.
func (e *Edit) prepare(stored, r *resource.Resource) *resource.Resource {
	next := r.Clone()
	delete(next.Annotations, destroyWhenReleased)
	if prepare := kinds[next.Type].prepare; prepare != nil {
		prepare(e, next)
	}
	size, err := e.editor.Dictionary.expand(next)
	if err != nil {
		e.refuse(next, err.Error(), "")
	}
	e.contentBytes += size
	e.fillDefaults(stored, next)
	return next
}

func (e *Edit) write(stored, next *resource.Resource) {
	next.Finalizers = slices.DeleteFunc(slices.Clone(next.Finalizers), func(name string) bool { return name == finalizer })
	if resource.HoldsMachines(next.Type) {
		next.Finalizers = append(next.Finalizers, finalizer) // Sweep takes it off when nothing is held
	}
	if leaving(stored) && leaving(next) && stored.Annotations.Has(destroyWhenReleased) {
		next.Annotations[destroyWhenReleased] = ""
	}
	if onWrite := kinds[next.Type].onWrite; onWrite != nil {
		onWrite(e, stored, next)
	}
	save(e.tx, stored, next, e.now)
	e.Changes = append(e.Changes, Change{Before: stored, After: next})
}

// save stamps next as the successor of stored, which is nil for a new resource. A removal that
// Roost is to finish ends here once the last finalizer is gone.
func save(tx *store.Tx, stored, next *resource.Resource, now time.Time) {
	next.Version, next.Created, next.Updated = 1, now, now
	if stored != nil {
		next.Version, next.Created = stored.Version+1, stored.Created
	}
	if next.Annotations.Has(destroyWhenReleased) && len(next.Finalizers) == 0 {
		destroy(tx, next)
		return
	}
	store.Resources(next.Type).Put(tx, next.ID, next)
}

func wrongOwner(stored *resource.Resource) error {
	return fmt.Errorf("%w: %s is owned by %q", ErrOwner, stored.Ref(), stored.Owner)
}

func staleVersion(sent, stored *resource.Resource) error {
	return fmt.Errorf("%w: %s is at version %d, not %d; read it again and retry", ErrConflict, sent.Ref(), stored.Version, sent.Version)
}

// fillDefaults completes what a client sent to take the place of stored, which may be nil. A spec or
// labels that mean the same as the stored ones keep the stored spelling. So a resource that was stored
// without its defaults never has to be rewritten, and no manager sees a change that is none.
//
// Omni's clients compare what they read with what they sent, so theirs is stored as it is.
func (e *Edit) fillDefaults(stored, next *resource.Resource) {
	if e.writer.Manager == "" {
		return
	}
	declare.FillDefaults(next)
	if stored == nil {
		return
	}
	was, is := declare.Canonical(stored), declare.Canonical(next)
	if proto.Equal(was.Spec, is.Spec) {
		next.Spec = proto.Clone(stored.Spec)
	}
	if maps.Equal(was.Labels, is.Labels) {
		clear(next.Labels)
		maps.Copy(next.Labels, stored.Labels)
	}
}
