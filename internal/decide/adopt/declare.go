package adopt

import (
	"slices"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/decide/render"
	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/declare"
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
	cluster := declare.Cluster(name, &omni.ClusterSpec{TalosVersion: a.Talos.String(), KubernetesVersion: a.Cluster.SettledKubernetes.String()})
	cluster.Annotations[resource.AnnotationClusterLocked], cluster.Annotations[resource.AnnotationTemplate] = "", ""
	a.Resources = []*resource.Resource{cluster}

	withRole := func(controlPlane bool) []*node {
		return slices.DeleteFunc(slices.Clone(a.nodes), func(n *node) bool { return n.ControlPlane != controlPlane })
	}
	bothRoles := len(withRole(false)) > 0
	a.share(a.nodes, declare.Target{Cluster: name}, func(e config.Edit) bool { return bothRoles || e.General() })
	for _, setName := range []string{declare.ControlPlanes, declare.Workers} {
		set, members := declare.Set(name, setName), withRole(setName == declare.ControlPlanes)
		if len(members) == 0 {
			continue
		}
		a.Resources = append(a.Resources, set)
		a.share(members, declare.Target{Cluster: name, Set: set.ID}, func(e config.Edit) bool { return len(members) > 1 || e.OfCluster() })
		for _, n := range members {
			a.Resources = append(a.Resources, declare.Node(name, set.ID, n.Uuid))
			a.share([]*node{n}, declare.Target{Cluster: name, Machine: n.Uuid}, func(config.Edit) bool { return true })
		}
	}
}

// share moves the suitable edits that all of some nodes have into patches, named as a template would.
func (a *Adoption) share(nodes []*node, target declare.Target, suits func(config.Edit) bool) {
	shared := slices.DeleteFunc(slices.Clone(nodes[0].edits), func(e config.Edit) bool {
		return !suits(e) || slices.ContainsFunc(nodes, func(n *node) bool { return !slices.ContainsFunc(n.edits, e.Equal) })
	})
	for _, n := range nodes {
		n.edits = slices.DeleteFunc(n.edits, func(e config.Edit) bool { return slices.ContainsFunc(shared, e.Equal) })
	}
	removals, additions := config.PatchesOf(shared)
	weight := target.FirstWeight()
	for _, part := range []struct {
		name string
		data []byte
	}{{"imported-removals", removals}, {"imported", additions}} {
		if len(part.data) == 0 {
			continue
		}
		patch := target.Patch(weight, part.name, string(part.data))
		a.Resources = append(a.Resources, patch)
		weight++
		for _, n := range nodes {
			n.patches = append(n.patches, fleet.Patch{PatchRef: fleet.PatchRef{ID: patch.ID}, Data: string(part.data)})
		}
	}
}
