package adopt

import (
	"fmt"
	"maps"
	"slices"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/decide/render"
	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/proto/omni"
)

// derive fills in the resources and the configs for one contract, and returns how much is patched.
func (a *Adoption) derive(contract int) (edits int, err error) {
	a.Cluster.Contract, a.Cluster.InitialTalos = contract, a.Talos
	if contract < a.Talos.Minor {
		a.Cluster.InitialTalos = version.Version{Major: 1, Minor: contract}
	}
	for _, n := range a.nodes {
		n.patches = nil
		if n.edits, err = n.Edits(config.Input{
			Cluster: a.Cluster.TalosName, Endpoint: render.Endpoint(&a.Cluster), Contract: contract, Secrets: a.Cluster.Secrets,
			Kubernetes: config.Components(a.Cluster.Kubernetes), ControlPlane: n.ControlPlane,
		}); err != nil {
			return 0, n.fault("%w", err)
		}
		edits += len(n.edits)
	}
	a.declare()
	configs := render.NewCache() // the patches have no revisions, so no other import may share it
	for _, n := range a.nodes {
		rendered, err := configs.Config(render.Request{
			Cluster: &a.Cluster, Contract: contract, Kubernetes: a.Cluster.Kubernetes, Talos: a.Talos, ControlPlane: n.ControlPlane,
			Disk: fleet.DiskRef{Path: n.SystemDisk}, Image: Installer(n.Existing, a.Talos), ImportedImage: true, Origin: a.origin, Patches: n.patches,
		})
		if err == nil {
			err = n.Reproduces(rendered.Data)
		}
		if err != nil {
			return 0, n.fault("%w", err)
		}
		if problem := rendered.Firewall; problem != nil && a.request.UseGrpcTunnel {
			return 0, n.fault("its firewall %s; %s", problem.Message, problem.Fix)
		}
		a.Configs = append(a.Configs, rendered.Data)
	}
	return edits, nil
}

// declare puts each edit on the widest level that it suits, so that a machine added later gets the
// cluster's settings and nobody's address.
func (a *Adoption) declare() {
	name := a.Cluster.Name
	// It is as a template makes it, so that syncing the exported one changes nothing.
	cluster := resource.Clusters.New(name, &omni.ClusterSpec{
		TalosVersion: a.Talos.String(), KubernetesVersion: a.Cluster.SettledKubernetes.String(), Features: &omni.ClusterSpec_Features{},
	})
	cluster.Annotations[resource.AnnotationClusterLocked], cluster.Annotations[resource.AnnotationTemplate] = "", ""
	a.Resources = []*resource.Resource{cluster}

	withRole := func(controlPlane bool) []*node {
		return slices.DeleteFunc(slices.Clone(a.nodes), func(n *node) bool { return n.ControlPlane != controlPlane })
	}
	bothRoles := len(withRole(false)) > 0
	a.share(a.nodes, 200, "cluster-"+name, resource.Labels{}, func(e config.Edit) bool { return bothRoles || e.General() })
	for _, controlPlane := range []bool{true, false} {
		id, spec, members := resource.ControlPlanesID(name), &omni.MachineSetSpec{UpdateStrategy: omni.MachineSetSpec_Rolling}, withRole(controlPlane)
		if len(members) == 0 {
			continue
		} else if !controlPlane {
			id = name + "-workers"
		}
		role := resource.RoleLabel(controlPlane)
		a.add(resource.MachineSets.New(id, spec), resource.Labels{role: ""})
		a.share(members, 400, id, resource.Labels{resource.LabelMachineSet: id}, func(e config.Edit) bool { return len(members) > 1 || e.OfCluster() })
		for _, n := range members {
			a.add(resource.MachineSetNodes.New(n.Uuid, &omni.MachineSetNodeSpec{}), resource.Labels{role: "", resource.LabelMachineSet: id})
			a.share([]*node{n}, 400, "cm-"+n.Uuid, resource.Labels{resource.LabelClusterMachine: n.Uuid}, func(config.Edit) bool { return true })
		}
	}
}

// share moves the suitable edits that all of some nodes have into patches, named as a template would.
func (a *Adoption) share(nodes []*node, weight int, target string, labels resource.Labels, suits func(config.Edit) bool) {
	shared := slices.DeleteFunc(slices.Clone(nodes[0].edits), func(e config.Edit) bool {
		return !suits(e) || slices.ContainsFunc(nodes, func(n *node) bool { return !slices.ContainsFunc(n.edits, e.Equal) })
	})
	for _, n := range nodes {
		n.edits = slices.DeleteFunc(n.edits, func(e config.Edit) bool { return slices.ContainsFunc(shared, e.Equal) })
	}
	removals, additions := config.PatchesOf(shared)
	for _, part := range []struct {
		name string
		data []byte
	}{{"imported-removals", removals}, {"imported", additions}} {
		if len(part.data) == 0 {
			continue
		}
		patch := resource.ConfigPatches.New(fmt.Sprintf("%03d-%s-%s", weight, target, part.name), &omni.ConfigPatchSpec{Data: string(part.data)})
		patch.Annotations[resource.AnnotationName] = part.name
		a.add(patch, labels)
		weight++
		for _, n := range nodes {
			n.patches = append(n.patches, fleet.Patch{PatchRef: fleet.PatchRef{ID: patch.ID}, Data: string(part.data)})
		}
	}
}

func (a *Adoption) add(r *resource.Resource, labels resource.Labels) {
	r.Labels[resource.LabelCluster] = a.Cluster.Name
	maps.Copy(r.Labels, labels)
	a.Resources = append(a.Resources, r)
}
