package intent

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/declare"
	"github.com/roostmetal/roost/internal/state/store"
)

func (e *Edit) checkSet(before, r *resource.Resource) {
	if clusterOf(r) == "" {
		return // refused already
	}
	set := setOf(e.tx, r)
	switch cluster := clusters.Get(e.tx, set.Cluster); {
	case cluster == nil:
		e.refuse(r, fmt.Sprintf("cluster %q does not exist", set.Cluster), "create it first")
	case leaving(cluster) && !leaving(r):
		e.refuse(cluster, "is being deleted", "wait until it is gone")
	}
	switch {
	case set.ControlPlane == r.Labels.Has(resource.LabelWorker):
		e.refuse(r, "needs exactly one role", fmt.Sprintf("add the label %s or %s", resource.LabelControlPlane, resource.LabelWorker))
	case set.ControlPlane != (r.ID == resource.ControlPlanesID(set.Cluster)):
		e.refuse(r, fmt.Sprintf("the ID %q is for the control planes, and for them alone", resource.ControlPlanesID(set.Cluster)), "rename the set")
	case !strings.HasPrefix(r.ID, set.Cluster+"-"):
		e.refuse(r, "the ID does not start with its cluster's name", fmt.Sprintf("call it %s-%s", set.Cluster, r.ID))
	}
	e.checkBootstrapSpec(before, r)
	if declare.ClassOf(r) != nil {
		if class := classes.Get(e.tx, set.Class); class == nil || leaving(class) {
			e.refuse(r, fmt.Sprintf("machine class %q does not exist", set.Class), "create it with `roost apply -f FILE`; `roost get machineclasses` lists them")
		} else if set.Unlimited && resource.MachineClasses.Spec(class).AutoProvision != nil {
			e.refuse(r, fmt.Sprintf("class %q provisions machines, so its size cannot be unlimited", set.Class), "give a number")
		}
		if set.Unlimited && set.ControlPlane {
			e.warn(r, "every machine that matches its class will become a control plane and receive the cluster's CA keys", "give a size")
		}
	} else if set.SpreadBy != "" {
		e.refuse(r, "names its machines, so Roost cannot spread them", "use a machine class, or remove "+resource.AnnotationSpreadBy)
	}
	if before != nil && (declare.ClassOf(before) == nil) != (declare.ClassOf(r) == nil) && e.hasNodes(r, declare.ClassOf(before) != nil) {
		e.refuse(r, "cannot switch between named machines and a class while it has machines", "make a new set, then remove this one")
	}
	e.checkDiskAnnotation(r)
}

// checkSetRemoval keeps a node's lock from being passed by way of its set. Only the deletion of
// the whole cluster overrides it.
func (e *Edit) checkSetRemoval(set *resource.Resource) {
	if leaving(clusters.Get(e.tx, clusterOf(set))) {
		return
	}
	for _, node := range nodes.By(e.tx, store.InCluster(clusterOf(set))) {
		if node.Labels[resource.LabelMachineSet] == set.ID && !leaving(node) {
			e.checkNodeRemoval(node)
		}
	}
}

func (e *Edit) hasNodes(set *resource.Resource, allocated bool) bool {
	return slices.ContainsFunc(nodes.By(e.tx, store.InCluster(clusterOf(set))), func(node *resource.Resource) bool {
		return node.Labels[resource.LabelMachineSet] == set.ID && node.Labels.Has(resource.LabelAllocated) == allocated &&
			store.Members.Get(e.tx, node.ID) != nil
	})
}

func (e *Edit) checkNode(before, r *resource.Resource) {
	if clusterOf(r) == "" {
		return // refused already
	}
	if !isMachineID(r.ID) {
		e.refuse(r, "the ID is not a machine's UUID in lower case", "copy it from `roost get machines`")
	} else if before == nil && store.Machines.Get(e.tx, r.ID) == nil {
		e.warn(r, "this machine has not joined, so the cluster will wait for it", "check the UUID against `roost get machines`")
	}
	e.checkNotProvisioned(before, r)
	setID := r.Labels[resource.LabelMachineSet]
	set := sets.Get(e.tx, setID)
	allocated := r.Labels.Has(resource.LabelAllocated)
	switch {
	case before != nil && clusterOf(before) != clusterOf(r):
		return // reported with the metadata
	case before != nil && before.Labels[resource.LabelMachineSet] != setID && store.Members.Get(e.tx, r.ID) != nil:
		e.refuse(r, fmt.Sprintf("is a member of set %q and cannot move", before.Labels[resource.LabelMachineSet]),
			"remove it from that set, which resets it, and then add it to the other")
	case set == nil || clusterOf(set) != clusterOf(r):
		e.refuse(r, fmt.Sprintf("cluster %q has no set %q", clusterOf(r), setID), "create the set first, or correct the label "+resource.LabelMachineSet)
	case leaving(set) && !leaving(r):
		e.refuse(set, "is being deleted", "wait until it is gone")
	case allocated != (before != nil && before.Labels.Has(resource.LabelAllocated)):
		e.refuse(r, "the label "+resource.LabelAllocated+" is set by Roost alone", "leave it as it is")
	case declare.ClassOf(set) != nil && !allocated:
		e.refuse(r, fmt.Sprintf("set %q is filled from a machine class", setID), "change the set's size, or name machines in another set")
	case r.Labels.Has(resource.RoleLabel(!set.Labels.Has(resource.LabelControlPlane))):
		e.refuse(r, fmt.Sprintf("its role label differs from that of set %q", setID), "use the set's")
	case r.Annotations.Has(resource.AnnotationLocked) && set.Labels.Has(resource.LabelControlPlane):
		e.refuse(r, "only workers can be locked", fmt.Sprintf("lock the whole cluster with `roost cluster lock %s`", clusterOf(r)))
	}
	e.checkDiskAnnotation(r)
}

func (e *Edit) checkNodeRemoval(r *resource.Resource) {
	if r.Annotations.Has(resource.AnnotationLocked) {
		e.refuse(r, "is locked", fmt.Sprintf("run `roost cluster machine unlock %s` first", r.ID))
	}
}

func (e *Edit) checkDiskAnnotation(r *resource.Resource) {
	if rule, ok := r.Annotations[resource.AnnotationInstallDisk]; ok {
		e.checkDiskRule(r, rule)
	}
}

func (e *Edit) checkDiskRule(r *resource.Resource, rule string) {
	query, err := resource.ParseSelector(rule)
	if err != nil {
		e.refuse(r, "install disk: "+err.Error(), "")
	} else if len(query.GetTerms()) == 0 {
		e.refuse(r, "install disk: the selector is empty", "name a disk, or remove "+resource.AnnotationInstallDisk)
	}
	for _, term := range query.GetTerms() {
		if !slices.Contains(resource.DiskAttributes, term.Key) {
			e.refuse(r, fmt.Sprintf("install disk: a disk has no attribute %q", term.Key), "use "+strings.Join(resource.DiskAttributes, ", "))
		}
	}
}

func (e *Edit) checkClass(_, r *resource.Resource) {
	spec := resource.MachineClasses.Spec(r)
	switch {
	case (len(spec.MatchLabels) == 0) == (spec.AutoProvision == nil):
		e.refuse(r, "needs either matchlabels or autoprovision, and not both", "to match every machine, use "+resource.LabelAvailable)
	case spec.AutoProvision != nil && spec.AutoProvision.ProviderId == "":
		e.refuse(r, "autoprovision names no provider", "set providerid")
	case spec.AutoProvision != nil:
		e.checkProvision(r, spec.AutoProvision)
	}
	for _, selector := range spec.MatchLabels {
		e.checkSelector(r, selector, "take every machine", "if that is meant, use "+resource.LabelAvailable)
	}
}

func (e *Edit) checkClassRemoval(r *resource.Resource) {
	for _, set := range sets.All(e.tx) {
		if declare.ClassOf(set).GetName() == r.ID && !leaving(set) {
			e.refuse(r, fmt.Sprintf("is used by set %q", set.ID), "change or remove that set first")
		}
	}
}

func (e *Edit) checkForceRequest(_, r *resource.Resource) {
	if nodes.Get(e.tx, r.ID) == nil {
		e.refuse(r, "this machine is in no cluster", "check the UUID against `roost get machinesetnodes`")
	}
}

func (e *Edit) checkMachineLabels(_, r *resource.Resource) {
	for _, key := range slices.Sorted(maps.Keys(r.Labels)) {
		if isReservedLabel(key) {
			e.warn(r, fmt.Sprintf("label %q is skipped: its prefix is reserved", key), "use a prefix of your own")
		}
	}
}
