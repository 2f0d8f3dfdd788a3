package intent

import (
	"fmt"
	"slices"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/declare"
)

// Writer is who makes an edit. Omni's clients do not say, and so are the zero value.
type Writer struct {
	Manager resource.Manager
	// Force overrides other managers.
	Force bool
	// CutsOffMachines lets a join token end although machines need it. Force does not.
	CutsOffMachines bool
	// OperatesByName, if set, reports whether the AccessPolicy gives the writer a cluster by its name.
	OperatesByName func(cluster string) bool
}

// As says who makes the edit. It comes before the first change.
func (e *Edit) As(writer Writer) { e.writer = writer }

var lockAnnotations = []string{resource.AnnotationLocked, resource.AnnotationClusterLocked}

// hasManager is false for what Roost makes, and for what no file declares.
func hasManager(r *resource.Resource) bool {
	return !r.Labels.Has(resource.LabelAllocated) && !kinds[r.Type].unmanaged
}

// claim records the manager of next, and refuses a change to what another manages. A write that
// changes nothing is nobody's business, unless it is forced in order to take over.
func (e *Edit) claim(stored, next *resource.Resource) {
	sent := next.Annotations[resource.AnnotationManager]
	delete(next.Annotations, resource.AnnotationManager)
	if stored != nil && sent != "" && sent != stored.Annotations[resource.AnnotationManager] && sent != string(e.writer.Manager) {
		e.warn(next, "the annotation "+resource.AnnotationManager+" is Roost's to set, and its value is ignored", "a write with --force takes a resource over")
	}
	same := stored != nil && sameBut(stored, next)
	switch {
	case !hasManager(next):
	case stored == nil:
		record(next, e.writer.Manager)
	case e.writer.Manager == "":
		if !same {
			e.mustManage(stored)
		}
		copyAnnotations(stored, next, resource.AnnotationManager)
	case same && !e.writer.Force:
		copyAnnotations(stored, next, resource.ManagerAnnotations...)
	case !same && e.writer.Manager == resource.Person && sameBut(stored, next, lockAnnotations...):
		e.mustOperate(stored)
		copyAnnotations(stored, next, resource.ManagerAnnotations...)
	default:
		e.mustManage(stored)
		record(next, e.writer.Manager)
	}
}

// claimRemoval refuses to begin the removal of what another manages.
func (e *Edit) claimRemoval(stored *resource.Resource) {
	switch {
	case leaving(stored):
	case stored.Type == resource.Clusters.Type, stored.Type == resource.MachineSetNodes.Type:
		e.mustOperate(stored)
	default:
		e.mustManage(stored)
	}
}

// mustOperate is mustManage for locks and for removing a cluster or a machine. A template runs only
// when told to, so people may do these to its cluster; Terraform and the operator would undo them.
func (e *Edit) mustOperate(stored *resource.Resource) {
	if e.writer.Manager != resource.Person || resource.ManagerOf(stored) != resource.Template {
		e.mustManage(stored)
	}
}

var whereToChange = map[resource.Manager]string{
	resource.Person:    "change it with `roost edit` or `roost apply`",
	resource.Template:  "change the template and sync it",
	resource.Terraform: "change it in the Terraform configuration",
	resource.Operator:  "change it in the OmniCluster",
}

func (e *Edit) mustManage(stored *resource.Resource) {
	owner := resource.ManagerOf(stored)
	if e.writer.Manager == "" {
		// Omni's clients cannot be told apart, nor forced. They are kept only from what is certainly
		// not theirs.
		owner = resource.Manager(stored.Annotations[resource.AnnotationManager])
		if owner == resource.Person || owner == resource.Template {
			return
		}
	}
	if owner != "" && !e.writer.Force && !e.writer.is(owner) {
		e.problems = appendOnce(e.problems, Problem{
			Resource: stored.Ref(), Manager: owner, Message: "is managed by " + owner.Describe(),
			Fix: fmt.Sprintf("%s, or take it over with --force", whereToChange[owner.Kind()]),
		})
	}
}

// is lets any instance have what was recorded for the kind alone.
func (w Writer) is(owner resource.Manager) bool {
	return owner == w.Manager || owner == w.Manager.Kind()
}

// prunes reports whether a sync that does not list r removes it. Omni's client marks only the
// cluster: its patches are known by their IDs, and the rest is taken to be the cluster's manager's
// until one is recorded.
func (e *Edit) prunes(r, cluster *resource.Resource) bool {
	switch owner := resource.ManagerOf(r); {
	case owner != "":
		return e.writer.is(owner)
	case r.Type == resource.ConfigPatches.Type:
		return e.writer.Manager == resource.Template && declare.NamedByTemplate(r)
	}
	return cluster != nil && !cluster.Annotations.Has(resource.AnnotationManager)
}

// sameBut compares two resources, apart from their managers and the given annotations.
func sameBut(a, b *resource.Resource, annotations ...string) bool {
	b = b.Clone()
	copyAnnotations(a, b, slices.Concat(resource.ManagerAnnotations, annotations, []string{destroyWhenReleased})...)
	return leaving(a) == leaving(b) && resource.SameContent(a, b)
}

func copyAnnotations(from, to *resource.Resource, keys ...string) {
	for _, key := range keys {
		if delete(to.Annotations, key); from.Annotations.Has(key) {
			to.Annotations[key] = from.Annotations[key]
		}
	}
}

func record(r *resource.Resource, manager resource.Manager) {
	if manager != "" {
		r.Annotations[resource.AnnotationManager] = string(manager)
	}
}
