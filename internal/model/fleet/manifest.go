package fleet

import (
	"maps"
	"slices"
)

// The methods here keep a cluster's books on its manifests. The executor and the forecast both use
// them. They replace the maps and lists that they change, so a copy of a stored Cluster may call them.

// mostSeeded bounds Cluster.Seeded. The oldest go first.
const mostSeeded = 20_000

// AppliedManifest records what a manifest group put into a cluster.
type AppliedManifest struct {
	// Name is how the group is found again when its ID changes.
	Name string `json:"name,omitempty"`
	// Revision is empty while an apply is unfinished.
	Revision string `json:"revision,omitempty"`
	// Objects are removed when they leave the group. A one-time group records none.
	Objects []Object `json:"objects,omitempty"`
}

// Due reports whether a group has yet to be applied as it is now.
func (a AppliedManifest) Due(group Manifest) bool {
	appliedOnce := group.Once && len(a.Objects) == 0
	outdated := a.Revision != group.Revision && !appliedOnce
	return a.Revision == "" || outdated
}

// FollowManifests files each record under the ID that its group has now, and reports whether
// any changed. A group that has been renamed is known by its ID, or else by its content.
func (c *Cluster) FollowManifests(groups []Manifest) bool {
	type likeness struct{ id, name, revision string }
	unmatched, followed, changed := maps.Clone(c.Manifests), map[string]AppliedManifest{}, false
	for _, trait := range []func(likeness) likeness{
		func(l likeness) likeness { return likeness{id: l.id, name: l.name} },
		func(l likeness) likeness { return likeness{name: l.name} },
		func(l likeness) likeness { return likeness{id: l.id} },
		func(l likeness) likeness { return likeness{revision: l.revision} },
	} {
		candidates := map[likeness][]string{}
		for _, id := range slices.Sorted(maps.Keys(unmatched)) {
			key := trait(likeness{id, unmatched[id].Name, unmatched[id].Revision})
			candidates[key] = append(candidates[key], id)
		}
		for _, group := range groups {
			key := trait(likeness{group.ID, group.Name, group.Revision})
			if _, matched := followed[group.ID]; matched || key == (likeness{}) || len(candidates[key]) == 0 {
				continue
			}
			id := candidates[key][0]
			record := unmatched[id]
			changed = changed || id != group.ID || record.Name != group.Name
			record.Name = group.Name
			followed[group.ID], candidates[key] = record, candidates[key][1:]
			delete(unmatched, id)
		}
	}
	if !changed {
		return false
	}
	for id, record := range unmatched {
		if _, taken := followed[id]; taken {
			c.leave(record.Name, record.Objects)
		} else {
			followed[id] = record
		}
	}
	c.Manifests = followed
	return true
}

// BeginManifest records a group's objects before they are applied, so that a crash forgets none.
func (c *Cluster) BeginManifest(group Manifest) {
	record := AppliedManifest{Name: group.Name, Objects: c.Manifests[group.ID].Objects}
	declared := refsOf(group.Objects)
	c.ForgetDeletions(declared)
	if !group.Once {
		record.Objects = slices.Concat(group.Objects, without(record.Objects, declared))
		c.Seeded = slices.DeleteFunc(slices.Clone(c.Seeded), declared.Has)
	}
	c.putManifest(group.ID, record)
}

// FinishManifest records that a group is applied. Only now do the objects that it has dropped
// become deletions, so a group that fails costs nothing that was there.
func (c *Cluster) FinishManifest(group Manifest) {
	c.leave(group.Name, without(c.Manifests[group.ID].Objects, refsOf(group.Objects)))
	record := AppliedManifest{Name: group.Name, Revision: group.Revision}
	if group.Once {
		c.Seed(group.Objects)
	} else {
		record.Objects = group.Objects
	}
	c.putManifest(group.ID, record)
}

// RetireManifest ends the record of a group that is gone. Its objects become deletions.
func (c *Cluster) RetireManifest(id string) {
	c.leave(c.Manifests[id].Name, c.Manifests[id].Objects)
	c.Manifests = maps.Clone(c.Manifests)
	delete(c.Manifests, id)
}

// Seed records that a one-time group has applied these objects.
func (c *Cluster) Seed(objects []Object) {
	seeded := slices.Clone(c.Seeded)
	for _, object := range without(objects, NewObjectSet(c.Seeded)) {
		seeded = append(seeded, object.ObjectRef)
	}
	c.Seeded = seeded[max(0, len(seeded)-mostSeeded):]
}

// Deletions returns the objects that Roost keeps in the cluster and that none of these groups has,
// whether or not the groups have been applied yet.
func (c *Cluster) Deletions(groups []Manifest) []Deletion {
	after := *c
	after.FollowManifests(groups)
	candidates := slices.Clone(after.Leaving)
	for _, id := range slices.Sorted(maps.Keys(after.Manifests)) {
		for _, object := range after.Manifests[id].Objects {
			candidates = append(candidates, Deletion{Object: object, From: after.Manifests[id].Name})
		}
	}
	settled := Declared(groups)
	var deletions []Deletion
	for _, candidate := range candidates {
		if !settled[candidate.ObjectRef] {
			settled[candidate.ObjectRef] = true
			deletions = append(deletions, candidate)
		}
	}
	return deletions
}

// ConfirmDeletions consents to deletions, even if their groups have not been applied yet.
func (c *Cluster) ConfirmDeletions(deletions []Deletion) {
	c.KeepObjects(deletions)
	for _, deletion := range deletions {
		deletion.Consented = true
		c.Leaving = append(c.Leaving, deletion)
	}
}

// KeepObjects calls deletions off, and forgets their objects.
func (c *Cluster) KeepObjects(deletions []Deletion) {
	kept := ObjectSet{}
	for _, deletion := range deletions {
		kept[deletion.ObjectRef] = true
	}
	c.ForgetDeletions(kept)
	c.Manifests = maps.Clone(c.Manifests)
	for id, record := range c.Manifests {
		// With no revision the group is recorded anew, even if the objects are put back at once.
		if rest := without(record.Objects, kept); len(rest) < len(record.Objects) {
			c.Manifests[id] = AppliedManifest{Name: record.Name, Objects: rest}
		}
	}
}

// ForgetDeletions ends the deletions of these objects, and with that any consent to them.
func (c *Cluster) ForgetDeletions(objects ObjectSet) {
	c.Leaving = slices.DeleteFunc(slices.Clone(c.Leaving), func(deletion Deletion) bool { return objects[deletion.ObjectRef] })
}

// DropDeletionConsents makes every deletion that had consent wait for it again.
func (c *Cluster) DropDeletionConsents() {
	c.Leaving = slices.Clone(c.Leaving)
	for i := range c.Leaving {
		c.Leaving[i].Consented = false
	}
}

func (c *Cluster) leave(group string, objects []Object) {
	leaving := ObjectSet{}
	for _, deletion := range c.Leaving {
		leaving[deletion.ObjectRef] = true
	}
	c.Leaving = slices.Clone(c.Leaving)
	for _, object := range objects {
		if !leaving[object.ObjectRef] {
			leaving[object.ObjectRef] = true
			c.Leaving = append(c.Leaving, Deletion{Object: object, From: group})
		}
	}
}

func (c *Cluster) putManifest(id string, record AppliedManifest) {
	records := map[string]AppliedManifest{}
	maps.Copy(records, c.Manifests)
	records[id] = record
	c.Manifests = records
}

// Declared returns the objects of all these groups.
func Declared(groups []Manifest) ObjectSet {
	declared := ObjectSet{}
	for _, group := range groups {
		maps.Copy(declared, refsOf(group.Objects))
	}
	return declared
}

func refsOf(objects []Object) ObjectSet {
	refs := ObjectSet{}
	for _, object := range objects {
		refs[object.ObjectRef] = true
	}
	return refs
}

func without(objects []Object, dropped ObjectSet) []Object {
	return slices.DeleteFunc(slices.Clone(objects), func(object Object) bool { return dropped[object.ObjectRef] })
}
