package declare

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/proto/omni"
)

// The weights that start the IDs of patches and manifests. Those of one Target apply in the order
// of their IDs, and a list counts up from its weight.
const (
	InstallDiskWeight = 0
	ClusterWeight     = 200
	// PartWeight is for a set or a machine, and is Terraform's default for the cluster too.
	PartWeight = 400
	// PersonWeight is for a patch made by hand. It applies after a template's, and no sync prunes it.
	PersonWeight = 500
)

// Target is the part of a cluster that a patch or a list of extensions is for: the whole of it,
// or the Set with an ID, or the member with the UUID in Machine.
type Target struct{ Cluster, Set, Machine string }

// TargetOf reads a resource's labels. One that names a set and a member counts as the set's.
func TargetOf(r *resource.Resource) Target {
	if set := r.Labels[resource.LabelMachineSet]; set != "" {
		return Target{Cluster: r.Labels[resource.LabelCluster], Set: set}
	}
	return Target{Cluster: r.Labels[resource.LabelCluster], Machine: r.Labels[resource.LabelClusterMachine]}
}

// Name returns the target as IDs have it.
func (t Target) Name() string {
	if t.Machine != "" {
		return "cm-" + t.Machine
	}
	return cmp.Or(t.Set, "cluster-"+t.Cluster)
}

// ShortName is Name without a word for the kind of target. Extensions have it in their IDs, and so
// has all that Omni's Terraform provider makes, whose IDs Roost's keeps.
func (t Target) ShortName() string { return cmp.Or(t.Machine, t.Set, t.Cluster) }

// FirstWeight returns the weight of the first in a list of the target's patches.
func (t Target) FirstWeight() int {
	if t.Set == "" && t.Machine == "" {
		return ClusterWeight
	}
	return PartWeight
}

// ID returns the ID of a patch or of manifests.
func (t Target) ID(weight int, name string) string { return WeightedID(weight, t.Name(), name) }

// WeightedID is Target.ID for either name of a target.
func WeightedID(weight int, target, name string) string {
	return fmt.Sprintf("%03d-%s-%s", weight, target, name)
}

// Patch returns a Talos config patch.
func (t Target) Patch(weight int, name, data string) *resource.Resource {
	return t.own(resource.ConfigPatches.New(t.ID(weight, name), &omni.ConfigPatchSpec{Data: data}), name)
}

// Extensions returns the target's system extensions. An empty list overrides a wider target's.
func (t Target) Extensions(names []string) *resource.Resource {
	return t.own(resource.ExtensionsConfigurations.New("schematic-"+t.ShortName(), &omni.ExtensionsConfigurationSpec{Extensions: names}), "")
}

// own ties a resource to the target, and notes the name that a person gave it, if any.
func (t Target) own(r *resource.Resource, name string) *resource.Resource {
	r.Labels[resource.LabelCluster] = t.Cluster
	if t.Set != "" {
		r.Labels[resource.LabelMachineSet] = t.Set
	}
	if t.Machine != "" {
		r.Labels[resource.LabelClusterMachine] = t.Machine
	}
	if name != "" {
		r.Annotations[resource.AnnotationName] = name
	}
	return r
}

// NamedByTemplate reports whether a patch has an ID that a template would give it.
func NamedByTemplate(patch *resource.Resource) bool {
	digits, rest, _ := strings.Cut(patch.ID, "-")
	if weight, err := strconv.ParseUint(digits, 10, 16); err != nil || len(digits) != 3 || weight >= PersonWeight {
		return false
	}
	cluster := patch.Labels[resource.LabelCluster]
	names := func(t Target) bool { return strings.HasPrefix(rest, t.Name()+"-") }
	return names(Target{Cluster: cluster}) || names(TargetOf(patch)) || names(Target{Cluster: cluster, Machine: patch.Labels[resource.LabelClusterMachine]})
}
