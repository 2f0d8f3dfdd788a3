package declare

import (
	"cmp"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/proto/omni"
)

// FillDefaults adds to a resource what this package would have given it, where it says nothing.
// That never changes what Roost does with it.
func FillDefaults(r *resource.Resource) {
	switch spec := r.Spec.(type) {
	case *omni.ClusterSpec:
		spec.Features = cmp.Or(spec.Features, &omni.ClusterSpec_Features{})
	case *omni.MachineSetSpec:
		// Control planes change one at a time under any strategy. For workers, none means all at once.
		if r.Labels.Has(resource.LabelControlPlane) {
			spec.UpdateStrategy = cmp.Or(spec.UpdateStrategy, DefaultUpdateStrategy)
		}
	case *omni.MachineSetNodeSpec:
		if !r.Labels.Has(resource.LabelControlPlane) && !r.Labels.Has(resource.LabelWorker) {
			controlPlane := r.Labels[resource.LabelMachineSet] == resource.ControlPlanesID(r.Labels[resource.LabelCluster])
			r.Labels[resource.RoleLabel(controlPlane)] = ""
		}
	}
}

// Canonical returns a copy of a resource in the one spelling that this package writes. Two that
// mean the same, such as one that leaves a field out and one that has it empty, come out equal.
func Canonical(r *resource.Resource) *resource.Resource {
	r = r.Clone()
	FillDefaults(r)
	switch spec := r.Spec.(type) {
	case *omni.ClusterSpec:
		spec.TalosVersion, spec.KubernetesVersion = strings.TrimPrefix(spec.TalosVersion, "v"), strings.TrimPrefix(spec.KubernetesVersion, "v")
		if schedule := spec.BackupConfiguration; !schedule.GetEnabled() && schedule.GetInterval().AsDuration() == 0 {
			spec.BackupConfiguration = nil
		}
	case *omni.MachineSetSpec:
		spec.MachineAllocation, spec.MachineClass = ClassOf(r), nil
		if Unlimited(spec.MachineAllocation) {
			spec.MachineAllocation.MachineCount = 0
		}
		dropEmpty(&spec.UpdateStrategyConfig)
		dropEmpty(&spec.DeleteStrategyConfig)
		dropEmpty(&spec.UpgradeStrategyConfig)
	case *omni.KubernetesHealthCheckSpec:
		dropEmpty(&spec.Interval)
	}
	return r
}

// dropEmpty makes a message that has nothing in it absent.
func dropEmpty[M proto.Message](field *M) {
	if proto.Size(*field) == 0 {
		*field = *new(M)
	}
}
