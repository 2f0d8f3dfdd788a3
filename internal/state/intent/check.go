package intent

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"google.golang.org/protobuf/proto"

	"github.com/google/uuid"

	"github.com/roostmetal/roost/client/resource"
)

// Limits on metadata, as in Omni.
const (
	maxKeyBytes   = 1024
	maxValueBytes = 16 << 10
	maxLabels     = 256
)

// rules are the checks of one type. write gets a nil before for a new resource.
type rules struct {
	write  func(e *Edit, before, after *resource.Resource)
	remove func(e *Edit, r *resource.Resource)
}

// checks has an entry for every type that people may write.
var checks = map[string]rules{
	resource.AccessPolicies.Type:           {write: (*Edit).checkPolicy},
	resource.Clusters.Type:                 {write: (*Edit).checkClusterSpec},
	resource.MachineSets.Type:              {write: (*Edit).checkSet, remove: (*Edit).checkSetRemoval},
	resource.MachineSetNodes.Type:          {write: (*Edit).checkNode, remove: (*Edit).checkNodeRemoval},
	resource.MachineClasses.Type:           {write: (*Edit).checkClass, remove: (*Edit).checkClassRemoval},
	resource.ConfigPatches.Type:            {write: (*Edit).checkPatch},
	resource.MachineLabels.Type:            {write: (*Edit).checkMachineLabels},
	resource.ExtensionsConfigurations.Type: {write: (*Edit).checkExtensions},
	resource.KernelArgs.Type:               {write: (*Edit).checkKernelArgs},
	resource.KubernetesManifestGroups.Type: {write: (*Edit).checkManifests},
	resource.KubernetesHealthChecks.Type:   {write: (*Edit).checkHealthCheck},
	resource.NodeForceDestroyRequests.Type: {write: (*Edit).checkForceRequest},
	resource.InstallationMediaConfigs.Type: {write: (*Edit).checkPreset},
	resource.GRPCTunnelConfigs.Type:        {write: (*Edit).checkTunnelChoice},
	resource.EtcdManualBackups.Type:        {write: (*Edit).checkManualBackup},
	resource.EtcdBackupS3Configs.Type:      {write: (*Edit).checkBucket},
	resource.Hosts.Type:                    {write: (*Edit).checkHost, remove: (*Edit).removeHost},
	resource.SAMLLabelRules.Type:           {write: (*Edit).checkLabelRule},
	resource.JoinTokens.Type:               {write: (*Edit).guardToken, remove: (*Edit).guardTokenRemoval},
	resource.DefaultJoinTokens.Type:        {write: (*Edit).checkDefaultToken, remove: (*Edit).keepDefaultToken},
}

func (e *Edit) check(change Change) {
	before, after := change.Before, change.After
	rules := checks[cmp.Or(after, before).Type]
	if after != nil {
		e.checkMetadata(before, after)
	}
	// Older clients tear down with an update.
	removal := after == nil || leaving(after)
	rewritten := after != nil && (!removal || !resource.SameContent(before, after))
	if !rewritten && leaving(before) {
		return // its removal was checked when it began
	}
	e.checkUnlocked(change)
	if removal && rules.remove != nil && !leaving(before) {
		rules.remove(e, before)
	}
	if rewritten {
		e.checkSpec(after)
		rules.write(e, before, after)
	}
}

func (e *Edit) checkUnlocked(change Change) {
	before, after := change.Before, change.After
	if cmp.Or(before, after).Type == resource.Clusters.Type {
		// An update that leaves the spec alone is how a cluster is unlocked.
		if locked(before) && (after == nil || leaving(after) || !proto.Equal(before.Spec, after.Spec)) {
			e.refuseLocked(before)
		}
		return
	}
	// A change of labels can take a resource out of one cluster and into another.
	for _, r := range []*resource.Resource{before, after} {
		if r == nil {
			continue
		}
		cluster := clusters.Get(e.tx, ClusterAffectedBy(e.tx, r))
		if locked(cluster) && !slices.ContainsFunc(e.Changes, func(c Change) bool { return c.After == cluster && !locked(c.Before) }) {
			e.refuseLocked(cluster)
		}
	}
}

func locked(cluster *resource.Resource) bool {
	return cluster != nil && cluster.Annotations.Has(resource.AnnotationClusterLocked)
}

func (e *Edit) refuseLocked(cluster *resource.Resource) {
	e.refuse(cluster, "is locked", fmt.Sprintf("run `roost cluster unlock %s` first", cluster.ID))
}

func (e *Edit) checkMetadata(before, r *resource.Resource) {
	if r.ID == "" || !fits(r.ID, maxKeyBytes) {
		e.refuse(r, "the ID is empty, too long or holds a control character", fmt.Sprintf("use 1 to %d printable bytes", maxKeyBytes))
	}
	if def, _ := resource.Lookup(r.Type); r.Namespace != def.Namespace {
		e.refuse(r, fmt.Sprintf("cannot be in namespace %q", r.Namespace), fmt.Sprintf("use %q", def.Namespace))
	}
	if len(r.Finalizers) > maxLabels || !fits(r.Owner, maxKeyBytes) ||
		slices.ContainsFunc(r.Finalizers, func(name string) bool { return !fits(name, maxKeyBytes) }) {
		e.refuse(r, "its owner or finalizers are too many, too long or hold a control character",
			fmt.Sprintf("keep to %d names of %d printable bytes", maxLabels, maxKeyBytes))
	}
	// An empty one, as an unset variable leaves, would widen a patch to the whole cluster.
	for _, key := range []string{resource.LabelCluster, resource.LabelMachineSet, resource.LabelClusterMachine, resource.LabelMachine} {
		if r.Labels.Has(key) && r.Labels[key] == "" {
			e.refuse(r, fmt.Sprintf("the label %s is empty", key), "give it a value, or remove it")
		}
	}
	for _, key := range []string{resource.LabelClusterMachine, resource.LabelMachine} {
		if id, err := uuid.Parse(r.Labels[key]); err == nil && id.String() != r.Labels[key] {
			e.refuse(r, fmt.Sprintf("the label %s would match no machine", key), "write it as "+id.String())
		}
	}
	for _, labels := range []resource.Labels{r.Labels, r.Annotations} {
		if len(labels) > maxLabels {
			e.refuse(r, fmt.Sprintf("has %d labels or annotations", len(labels)), fmt.Sprintf("keep to %d of each", maxLabels))
		}
		for _, key := range slices.Sorted(maps.Keys(labels)) {
			if key == "" || !fits(key, maxKeyBytes) || !fits(labels[key], maxValueBytes) {
				e.refuse(r, fmt.Sprintf("label or annotation %.60q is empty, too long or holds a control character", key),
					fmt.Sprintf("keep keys to %d printable bytes and values to %d", maxKeyBytes, maxValueBytes))
			}
		}
	}
	if before != nil && clusterOf(before) != "" && clusterOf(before) != clusterOf(r) {
		e.refuse(r, fmt.Sprintf("belongs to cluster %q", clusterOf(before)), "remove it from that cluster first, or use another ID")
	}
}

func fits(text string, limit int) bool {
	return len(text) <= limit && !strings.ContainsFunc(text, unicode.IsControl)
}

func (e *Edit) requireClusterLabel(r *resource.Resource) bool {
	if clusterOf(r) == "" {
		e.refuse(r, "names no cluster", "add the label "+resource.LabelCluster)
	}
	return clusterOf(r) != ""
}
