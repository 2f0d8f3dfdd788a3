package intent

import (
	"cmp"
	"slices"
	"time"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/joinargs"
	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/omni"
)

const defaultCheckInterval = 30 * time.Second

var (
	clusters      = store.Resources(resource.Clusters.Type)
	sets          = store.Resources(resource.MachineSets.Type)
	nodes         = store.Resources(resource.MachineSetNodes.Type)
	patches       = store.Resources(resource.ConfigPatches.Type)
	classes       = store.Resources(resource.MachineClasses.Type)
	extensions    = store.Resources(resource.ExtensionsConfigurations.Type)
	kernelArgs    = store.Resources(resource.KernelArgs.Type)
	manifests     = store.Resources(resource.KubernetesManifestGroups.Type)
	healthChecks  = store.Resources(resource.KubernetesHealthChecks.Type)
	forceRequests = store.Resources(resource.NodeForceDestroyRequests.Type)
	machineLabels = store.Resources(resource.MachineLabels.Type)
	joinTokens    = store.Resources(resource.JoinTokens.Type)
	defaultTokens = store.Resources(resource.DefaultJoinTokens.Type)
)

// The features that choose a discovery service reach a config as its first patch.
var (
	embeddedDiscovery = newPatch("features.useEmbeddedDiscoveryService",
		`cluster: {discovery: {registries: {service: {endpoint: "http://[`+joinargs.ServerAddress+`]:8093"}}}}`)
	noDiscovery = newPatch("features.disablePublicDiscoveryService", "cluster: {discovery: {enabled: false}}")
)

// UsesEmbeddedDiscovery reports whether a cluster's machines are told to use Roost's discovery service.
func UsesEmbeddedDiscovery(r store.Reader, cluster string) bool {
	return resource.Clusters.Spec(clusters.Get(r, cluster)).GetFeatures().GetUseEmbeddedDiscoveryService()
}

// Load returns what is declared about a cluster, or nil if it does not exist.
func Load(r store.Reader, name string) *fleet.Intent {
	cluster := clusters.Get(r, name)
	if cluster == nil {
		return nil
	}
	spec := resource.Clusters.Spec(cluster)
	in := &fleet.Intent{
		Name: name, Nodes: map[string]*fleet.NodeIntent{},
		Locked: cluster.Annotations.Has(resource.AnnotationClusterLocked), Deleting: leaving(cluster),
		Unsupported: unsupportedFeatures(spec), NoPublicDiscovery: spec.GetFeatures().GetDisablePublicDiscoveryService(),
	}
	// Both were checked when they were written.
	in.Talos, _ = version.Parse(spec.TalosVersion)
	in.Kubernetes, _ = version.Parse(spec.KubernetesVersion)

	inCluster := store.InCluster(name)
	scoped := scopePatches(patches.By(r, inCluster))
	if in.EmbeddedDiscovery = UsesEmbeddedDiscovery(r, name); in.EmbeddedDiscovery {
		scoped[scope{}] = slices.Concat([]fleet.Patch{embeddedDiscovery}, scoped[scope{}])
	} else if spec.GetFeatures().GetDisablePublicDiscoveryService() {
		scoped[scope{}] = slices.Concat([]fleet.Patch{noDiscovery}, scoped[scope{}])
	}
	for _, stored := range sets.By(r, inCluster) {
		set := setOf(r, stored)
		set.Patches = slices.Concat(scoped[scope{}], scoped[scope{set: set.ID}])
		in.Sets = append(in.Sets, set)
	}
	slices.SortStableFunc(in.Sets, func(a, b *fleet.Set) int { return cmp.Compare(rank(a), rank(b)) })

	chosen := scopeExtensions(extensions.By(r, inCluster))
	for _, stored := range nodes.By(r, inCluster) {
		if set := in.Set(stored.Labels[resource.LabelMachineSet]); set != nil {
			in.Nodes[stored.ID] = loadNode(r, stored, set, scoped, chosen)
		}
	}
	in.Restore = restoreOf(sets.Get(r, resource.ControlPlanesID(name)))
	loadEncryption(r, in)
	loadWorkloads(r, in)
	loadRequests(r, in)
	in.ExposedTokens = ExposedTokenNames(r)
	bindSecrets(r, in)
	return in
}

func rank(set *fleet.Set) int {
	if set.ControlPlane {
		return 0
	}
	return 1
}

func loadNode(r store.Reader, stored *resource.Resource, set *fleet.Set, scoped map[scope][]fleet.Patch, chosen map[scope][]string) *fleet.NodeIntent {
	node := &fleet.NodeIntent{
		Machine: stored.ID, Set: set.ID, Patches: set.Patches,
		Locked: stored.Annotations.Has(resource.AnnotationLocked), Deleting: leaving(stored),
		Force:      forceRequests.Get(r, stored.ID) != nil,
		DiskRule:   DiskRuleOfNode(r, stored.ID),
		KernelArgs: resource.KernelArgs.Spec(kernelArgs.Get(r, stored.ID)).GetArgs(),
	}
	own := slices.Clone(scoped[scope{machine: stored.ID}])
	for _, patch := range patches.By(r, store.OnMachine(stored.ID)) {
		if active(patch) {
			own = append(own, patchOf(patch))
		}
	}
	if len(own) > 0 {
		node.Patches = slices.Concat(set.Patches, own)
	}
	for _, level := range []scope{{}, {set: set.ID}, {machine: stored.ID}} {
		if names, ok := chosen[level]; ok {
			node.Extensions = names
		}
	}
	return node
}

func loadWorkloads(r store.Reader, in *fleet.Intent) {
	in.Manifests = manifestGroups(r, in.Name)
	for _, check := range healthChecks.By(r, store.InCluster(in.Name)) {
		if spec := resource.KubernetesHealthChecks.Spec(check); active(check) {
			in.HealthChecks = append(in.HealthChecks, fleet.HealthCheck{
				ID: check.ID, Job: spec.Job, Interval: cmp.Or(spec.Interval.AsDuration(), defaultCheckInterval),
			})
		}
	}
}

// scope is the part of a cluster that a resource is for. The zero value is all of it.
type scope struct {
	set, machine string
}

func scopePatches(all []*resource.Resource) map[scope][]fleet.Patch {
	scoped := map[scope][]fleet.Patch{}
	for _, patch := range all {
		if !active(patch) || patch.Labels.Has(resource.LabelMachine) {
			continue
		}
		// As in Omni, the set label wins over the machine's.
		at := scope{set: patch.Labels[resource.LabelMachineSet]}
		if at.set == "" {
			at.machine = patch.Labels[resource.LabelClusterMachine]
		}
		scoped[at] = append(scoped[at], patchOf(patch))
	}
	return scoped
}

func scopeExtensions(all []*resource.Resource) map[scope][]string {
	chosen := map[scope][]string{}
	for _, choice := range all {
		at := scope{machine: choice.Labels[resource.LabelClusterMachine]}
		if at.machine == "" {
			at.set = choice.Labels[resource.LabelMachineSet]
		}
		if active(choice) {
			// Never nil: an empty list asks for no extensions.
			chosen[at] = append([]string{}, resource.ExtensionsConfigurations.Spec(choice).Extensions...)
		}
	}
	return chosen
}

func patchOf(r *resource.Resource) fleet.Patch {
	return newPatch(r.ID, resource.ConfigPatches.Spec(r).Data)
}

func newPatch(id, data string) fleet.Patch {
	return fleet.Patch{PatchRef: fleet.PatchRef{ID: id, Revision: fleet.HashConfig([]byte(data))}, Data: data}
}

// Demand is a set with the nodes that it is meant to keep. Neither has its patches.
type Demand struct {
	Set   *fleet.Set
	Nodes []fleet.NodeIntent
}

// Demands returns what a cluster asks of the allocator: nothing while it is locked or leaving.
func Demands(r store.Reader, name string) []Demand {
	if cluster := clusters.Get(r, name); leaving(cluster) || locked(cluster) || exiting(r, name) {
		return nil
	}
	kept := map[string][]fleet.NodeIntent{}
	for _, node := range nodes.By(r, store.InCluster(name)) {
		if set := node.Labels[resource.LabelMachineSet]; !leaving(node) {
			kept[set] = append(kept[set], fleet.NodeIntent{Machine: node.ID, Set: set, Locked: node.Annotations.Has(resource.AnnotationLocked)})
		}
	}
	var encrypted *fleet.Intent // only its patches say whether a set needs a key for STATE
	if encryptsDisks(clusters.Get(r, name)) {
		encrypted = Load(r, name)
	}
	var demands []Demand
	for _, set := range sets.By(r, store.InCluster(name)) {
		if !leaving(set) {
			demand := Demand{setOf(r, set), kept[set.ID]}
			demand.Set.NeedsStateKey = encrypted != nil && encrypted.Set(set.ID).NeedsStateKey
			demands = append(demands, demand)
		}
	}
	return demands
}

func setOf(from store.Reader, r *resource.Resource) *fleet.Set {
	spec := resource.MachineSets.Spec(r)
	class := allocationOf(r)
	definition := resource.MachineClasses.Spec(classes.Get(from, class.GetName()))
	return &fleet.Set{
		Selectors: definition.GetMatchLabels(), Provider: definition.GetAutoProvision().GetProviderId(),
		ID: r.ID, Cluster: clusterOf(r), ControlPlane: r.Labels.Has(resource.LabelControlPlane),
		Deleting: leaving(r), Created: r.Created, SpreadBy: r.Annotations[resource.AnnotationSpreadBy],
		Class: class.GetName(), Size: int(class.GetMachineCount()),
		Unlimited:     class.GetAllocationType() == omni.MachineSetSpec_MachineAllocation_Unlimited,
		UpdateBudget:  budget(spec.UpdateStrategy, spec.UpdateStrategyConfig),
		DeleteBudget:  budget(spec.DeleteStrategy, spec.DeleteStrategyConfig),
		UpgradeBudget: max(1, budget(spec.UpgradeStrategy, spec.UpgradeStrategyConfig)),
	}
}

func budget(strategy omni.MachineSetSpec_UpdateStrategy, config *omni.MachineSetSpec_UpdateStrategyConfig) int {
	if strategy == omni.MachineSetSpec_Unset {
		return 0
	}
	return max(1, int(config.GetRolling().GetMaxParallelism()))
}

func allocationOf(set *resource.Resource) *omni.MachineSetSpec_MachineAllocation {
	spec := resource.MachineSets.Spec(set)
	return cmp.Or(spec.GetMachineClass(), spec.GetMachineAllocation())
}

func unsupportedFeatures(spec *omni.ClusterSpec) []string {
	var notes []string
	for _, feature := range []struct {
		on   bool
		note string
	}{
		{spec.GetFeatures().GetEnableNodeAuditSkip(), "features.enableNodeAuditSkip has no effect: Roost deletes only the Nodes of machines that it removes"},
	} {
		if feature.on {
			notes = append(notes, feature.note)
		}
	}
	return notes
}

// ClusterAffectedBy returns the cluster whose intent a resource is part of, or "".
func ClusterAffectedBy(r store.Reader, changed *resource.Resource) string {
	var machine string
	switch changed.Type {
	case resource.ConfigPatches.Type:
		machine = changed.Labels[resource.LabelMachine]
	case resource.Clusters.Type:
		return changed.ID
	case resource.KernelArgs.Type, resource.NodeForceDestroyRequests.Type:
		machine = changed.ID
	}
	if node := nodes.Get(r, machine); node != nil {
		return clusterOf(node)
	}
	return clusterOf(changed)
}

func clusterOf(r *resource.Resource) string { return r.Labels[resource.LabelCluster] }
func leaving(r *resource.Resource) bool     { return r != nil && r.Phase == resource.TearingDown }
func active(r *resource.Resource) bool      { return !leaving(r) && !r.Labels.Has(resource.LabelDisabled) }
