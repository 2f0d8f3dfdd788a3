package intent

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/declare"
	"github.com/roostmetal/roost/internal/model/joinargs"
	"github.com/roostmetal/roost/internal/model/manifest"
	"github.com/roostmetal/roost/internal/model/media"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/omni"
)

var extensionName = regexp.MustCompile(`^[\w.-]+(/[\w.-]+)+$`)

func (e *Edit) checkPatch(_, r *resource.Resource) {
	switch labels := r.Labels; {
	case !labels.Has(resource.LabelMachine) && clusterOf(r) == "":
		e.warn(r, "applies to nothing", fmt.Sprintf("add the label %s or %s", resource.LabelCluster, resource.LabelMachine))
	case labels.Has(resource.LabelMachineSet) && labels.Has(resource.LabelClusterMachine):
		e.warn(r, "names a set and a machine, and reaches every machine of the set", "remove the label "+resource.LabelMachineSet+" to reach only one")
	}
	if e.thorough {
		parsed, err := e.editor.Configs.Patch(patchOf(r))
		if err != nil {
			e.reportConfig(r, nil, err)
			return
		}
		e.reportConfig(r, parsed.Warnings, nil)
	}
}

func (e *Edit) checkExtensions(_, r *resource.Resource) {
	names := resource.ExtensionsConfigurations.Spec(r).Extensions
	if len(names) > declare.MaxExtensions {
		e.refuse(r, fmt.Sprintf("has %d extensions", len(names)), fmt.Sprintf("keep to %d", declare.MaxExtensions))
		return
	}
	for i, name := range names {
		if !extensionName.MatchString(name) {
			e.refuse(r, fmt.Sprintf("%q is not an extension's name", name), "write it like siderolabs/iscsi-tools")
		} else if slices.Contains(names[:i], name) {
			e.refuse(r, fmt.Sprintf("extension %q is listed twice", name), "remove one")
		}
	}
}

func (e *Edit) checkKernelArgs(_, r *resource.Resource) {
	args := resource.KernelArgs.Spec(r).Args
	if len(args) > declare.MaxKernelArgs {
		e.refuse(r, fmt.Sprintf("has %d kernel arguments", len(args)), fmt.Sprintf("keep to %d", declare.MaxKernelArgs))
		return
	}
	for i, arg := range args {
		key, _, _ := strings.Cut(arg, "=") // the value may be a password
		switch {
		case arg == "" || !fits(arg, declare.MaxKernelArgBytes) || strings.ContainsFunc(arg, unicode.IsSpace):
			e.refuse(r, fmt.Sprintf("kernel argument %d is empty, longer than %d bytes or holds white space", i+1, declare.MaxKernelArgBytes),
				"give each argument as an item of its own")
		case joinargs.Reserved(arg):
			e.refuse(r, fmt.Sprintf("kernel argument %s is how the machine finds Roost, which sets it", key), "remove it")
		}
	}
	if m := store.Machines.Get(e.tx, r.ID); m != nil && len(args) > 0 {
		if excess := joinargs.Excess(slices.Concat(m.Origin.KernelArgs, args)); excess > 0 {
			e.refuse(r, fmt.Sprintf("with the machine's join arguments, the kernel's command line would be %d bytes too long", excess), "remove some")
		}
	}
}

func (e *Edit) checkManifests(before, r *resource.Resource) {
	spec := resource.KubernetesManifestGroups.Spec(r)
	if spec.Mode != omni.KubernetesManifestGroupSpec_FULL && spec.Mode != omni.KubernetesManifestGroupSpec_ONE_TIME {
		e.refuse(r, "has no mode", "set it to 1 (full) or 2 (one-time)")
	}
	if e.thorough {
		_, err := manifest.Parse(r.ID, spec.Data)
		e.reportConfig(r, nil, err)
		cluster, group := store.Clusters.Get(e.tx, clusterOf(r)), manifest.Group(r)
		edited := before != nil && manifest.Group(before).Revision != group.Revision
		if edited && group.Once && cluster != nil && !cluster.Manifests[r.ID].Due(group) {
			e.warn(r, "is one-time and has been applied, so this change reaches no object", "put new objects in a new group, or use the mode full")
		}
	}
}

func (e *Edit) checkHealthCheck(_, r *resource.Resource) {
	spec := resource.KubernetesHealthChecks.Spec(r)
	if interval := spec.Interval.AsDuration(); interval != 0 && interval < declare.MinCheckInterval {
		e.refuse(r, fmt.Sprintf("the interval %s is too short", interval), fmt.Sprintf("use %s or more", declare.MinCheckInterval))
	}
	if e.thorough {
		_, err := manifest.ParseJob(r.ID, spec.Job)
		e.reportConfig(r, nil, err)
	}
}

// checkPreset finds what is wrong whatever the server's address and default. Those may change
// while a preset is kept, so the whole command line is checked whenever media are made.
func (e *Edit) checkPreset(before, r *resource.Resource) {
	spec := resource.InstallationMediaConfigs.Spec(r)
	switch token := spec.JoinToken; {
	case token == "" || token == resource.InstallationMediaConfigs.Spec(before).GetJoinToken():
	case strings.Trim(token, "*") == "":
		e.refuse(r, "holds a masked join token, as shown to roles below Admin", "write the real value in its place, or none for the default token")
	case TokenState(e.tx, token, e.now) != omni.JoinTokenStatusSpec_ACTIVE:
		e.refuse(r, "its join token does not exist, is revoked or has expired", "use one from `roost jointoken list`, or none for the default token")
	}
	if !e.thorough {
		return
	}
	join := joinargs.Home{URL: "https://roost"}.KernelArgs("", spec.GrpcTunnel != omni.GrpcTunnelMode_DISABLED)
	if order, err := media.OrderOf(spec, join); err != nil {
		e.refuse(r, err.Error(), "")
	} else {
		e.checkOrder(r, order)
	}
}

func (e *Edit) checkOrder(r *resource.Resource, order media.Order) {
	warnings, err := order.Check()
	if err != nil {
		e.refuse(r, err.Error(), "")
	}
	for _, warning := range warnings {
		e.warn(r, warning, "")
	}
}
