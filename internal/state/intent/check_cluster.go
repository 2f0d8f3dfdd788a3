package intent

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/decide/render"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/util/yamlfile"
)

var clusterName = regexp.MustCompile(`^[A-Za-z0-9_-]+$`)

func (e *Edit) checkClusterSpec(before, r *resource.Resource) {
	spec := resource.Clusters.Spec(r)
	if !clusterName.MatchString(r.ID) {
		e.refuse(r, "the name has other characters than letters, digits, - and _", "rename it")
	}
	if before != nil && leaving(before) && !leaving(r) {
		e.refuse(r, "is being deleted", fmt.Sprintf("wait until it is gone; `roost cluster status %s` shows what is left", r.ID))
	}
	if before != nil && r.Annotations.Has(resource.AnnotationThrowaway) && !before.Annotations.Has(resource.AnnotationThrowaway) {
		e.refuse(r, "only a new cluster can be a throwaway, whose snapshots are deleted with it", "remove the annotation "+resource.AnnotationThrowaway)
	}
	e.checkEncryption(before, r)
	e.checkSnapshotInterval(r)
	for _, note := range unsupportedFeatures(spec) {
		e.warn(r, note, "")
	}
	talos, talosErr := version.Parse(spec.TalosVersion)
	kubernetes, kubernetesErr := version.Parse(spec.KubernetesVersion)
	if talosErr != nil {
		e.refuse(r, "Talos version: "+talosErr.Error(), "")
	}
	if kubernetesErr != nil {
		e.refuse(r, "Kubernetes version: "+kubernetesErr.Error(), "")
	}
	if talosErr != nil || kubernetesErr != nil {
		return
	}
	if err := version.CheckCluster(talos, kubernetes); err != nil {
		e.refuse(r, err.Error(), "")
	}
	if state := store.Clusters.Get(e.tx, r.ID); state != nil && started(e.tx, r.ID) {
		old := resource.Clusters.Spec(before)
		if old.GetTalosVersion() != spec.TalosVersion {
			e.checkTalosStep(r, state, old.GetTalosVersion(), talos)
		}
		if err := CheckKubernetesStep(state, kubernetes); err != nil {
			e.refuse(r, err.Error(), "")
		}
	}
}

// started reports whether any machine has been given this cluster's config.
func started(r store.Reader, cluster string) bool {
	return importing(r, cluster) || slices.ContainsFunc(store.Members.By(r, cluster), func(m *fleet.Member) bool { return m.Touched })
}

// checkCluster judges a cluster as the edit leaves it.
func (e *Edit) checkCluster(name string) {
	if !e.thorough {
		return
	}
	in := Load(e.tx, name)
	if in == nil || in.Deleting || version.CheckCluster(in.Talos, in.Kubernetes) != nil {
		return
	}
	if !e.piecemeal {
		e.checkControlPlaneCount(in)
	}
	e.checkConfigs(in)
	e.checkStateKeysToCome(in)
	if e.changesPatches() {
		e.checkFirewalls(in)
	}
}

func (e *Edit) checkFirewalls(in *fleet.Intent) {
	for _, id := range slices.Sorted(maps.Keys(in.Nodes)) {
		if node, m := in.Nodes[id], store.Machines.Get(e.tx, id); m != nil && m.Peer.Tunnel.IsValid() && !node.Deleting {
			if problem := render.CheckFirewall(node.Patches, in.Set(node.Set).ControlPlane); problem != nil {
				e.reportConfig(clusters.Get(e.tx, in.Name), nil, yamlfile.Problems{*problem})
			}
		}
	}
}

func (e *Edit) changesPatches() bool {
	return slices.ContainsFunc(e.Changes, func(c Change) bool { return cmp.Or(c.After, c.Before).Type == resource.ConfigPatches.Type })
}

func (e *Edit) checkControlPlaneCount(in *fleet.Intent) {
	count := 0
	if set := in.Set(resource.ControlPlanesID(in.Name)); set != nil && !set.Deleting {
		if count = set.Size; set.Unlimited {
			return
		}
		for _, node := range in.Nodes {
			if set.Class == "" && node.Set == set.ID && !node.Deleting {
				count++
			}
		}
	}
	switch cluster := clusters.Get(e.tx, in.Name); {
	case count == 0 && started(e.tx, in.Name):
		e.refuse(cluster, "would have no control plane", fmt.Sprintf("keep at least one, or run `roost cluster delete %s`", in.Name))
	case count == 2:
		e.warn(cluster, fleet.TwoControlPlanes, "")
	}
}

// reportConfig files what is wrong with the content of a resource.
func (e *Edit) reportConfig(r *resource.Resource, warnings yamlfile.Problems, err error) {
	for _, warning := range warnings {
		e.Warnings = appendOnce(e.Warnings, e.underPatch(r, warning))
	}
	for _, problem := range problemsOf(err) {
		e.problems = appendOnce(e.problems, e.underPatch(r, problem))
	}
}

func problemsOf(err error) yamlfile.Problems {
	problems, located := errors.AsType[yamlfile.Problems](err)
	if err != nil && !located {
		return yamlfile.Problems{{Message: err.Error()}}
	}
	return problems
}
