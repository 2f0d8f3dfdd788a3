package intent_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/omni"
)

const static, unlimited = omni.MachineSetSpec_MachineAllocation_Static, omni.MachineSetSpec_MachineAllocation_Unlimited

func provisioned(id, provider string) *res {
	return with(class(id), func(s *omni.MachineClassSpec) {
		s.AutoProvision = &omni.MachineClassSpec_Provision{ProviderId: provider}
	})
}

func kernelArgs(args ...string) *res {
	return resource.KernelArgs.New(workerID, &omni.KernelArgsSpec{Args: args})
}

func extensions(id string, names ...string) *res {
	return labelled(resource.ExtensionsConfigurations.New(id, &omni.ExtensionsConfigurationSpec{Extensions: names}), inCluster, "prod")
}

func features(f *omni.ClusterSpec_Features) *res {
	return with(prod(), func(s *omni.ClusterSpec) { s.Features = f })
}

func TestRefusals(t *testing.T) {
	w := newWorld(t, class("big", "size=big"), provisioned("cloud", "aws"), fromClass(set("prod-pool", isWorker), "big", static))
	token := resource.JoinTokens.New(intent.DefaultToken(w.Store.Snapshot()), &omni.JoinTokenSpec{})
	pointer := resource.DefaultJoinTokens.New("default", &omni.DefaultJoinTokenSpec{TokenId: "none"})
	manifests := func(mode omni.KubernetesManifestGroupSpec_Mode, data string) *res {
		return labelled(resource.KubernetesManifestGroups.New("m", &omni.KubernetesManifestGroupSpec{Mode: mode, Data: data}), inCluster, "prod")
	}
	check := func(interval time.Duration, job string) *res {
		return labelled(resource.KubernetesHealthChecks.New("h", &omni.KubernetesHealthCheckSpec{Interval: durationpb.New(interval), Job: job}), inCluster, "prod")
	}
	crowded, misplaced, newer := class("c", "a"), class("c", "a"), &omni.ClusterSpec_Features{}
	for i := range 257 {
		crowded.Labels[fmt.Sprint(i)] = ""
	}
	misplaced.Namespace = "other"
	newer.ProtoReflect().SetUnknown([]byte{0x78, 1})
	held := class("c", "a")
	held.Finalizers = []string{"a\nb"}

	for _, tt := range []struct {
		want string
		run  edit
	}{
		{"the ID is empty, too long", put(class("", "a"))},
		{"the ID is empty, too long", put(class(strings.Repeat("x", 1025), "a"))},
		{"holds a control character", put(labelled(class("c", "a"), "k", "a\x00"))},
		{"is empty, too long", put(annotated(class("c", "a"), "k", strings.Repeat("x", 16<<10+1)))},
		{"has 257 labels", put(crowded)},
		{"owner or finalizers", func(e *intent.Edit) error { return e.Create(held, "") }},
		{`cannot be in namespace "other"`, put(misplaced)},
		{"fields or values that this Roost does not know", put(features(newer))},
		{"fields or values that this Roost does not know", put(fromClass(set("prod-x", isWorker), "big", 7))},
		{"is given twice", put(class("c", "a"), class("c", "b"))},
		{"read-only", put(resource.Machines.New("m", &omni.MachineSpec{}))},

		{"other characters than letters", put(cluster("a.b", "1.10.2", "1.32.4"))},
		{"Talos version: ", put(cluster("new", "latest", "1.32.4"))},
		{"Kubernetes version: ", put(cluster("new", "1.10.2", ""))},
		{"it is too old", put(cluster("new", "1.7.0", "1.29.0"))},
		{"Talos 1.10 runs Kubernetes 1.28 to 1.33", put(cluster("new", "1.10.2", "1.35.0"))},
		{"1.10.2 → 1.11.x → 1.12.x → 1.13.0", put(cluster("prod", "1.13.0", "1.32.4"))},
		{"older than 1.10.2", put(cluster("prod", "1.9.5", "1.32.4"))},
		{"1.32.4 → 1.33.x → 1.34.1", put(cluster("prod", "1.11.0", "1.34.1"))},
		{"no way back from Kubernetes 1.32.4", put(cluster("prod", "1.10.2", "1.31.0"))},
		{"would have no control plane", remove(node(planeID, planes))},
		{"is not among the resources", sync(template()[1:])},

		{"names no cluster", put(resource.MachineSets.New("s", &omni.MachineSetSpec{}))},
		{`cluster "gone" does not exist`, put(labelled(set("gone-x", isWorker), inCluster, "gone"))},
		{"needs exactly one role", put(labelled(set("prod-x", isWorker), isPlane, ""))},
		{"is for the control planes", put(set("prod-x", isPlane))},
		{"is for the control planes", put(set(planes, isWorker))},
		{"does not start with its cluster's name", put(set("x", isWorker))},
		{"bootstrapSpec", put(with(set(planes, isPlane), func(s *omni.MachineSetSpec) { s.BootstrapSpec = &omni.MachineSetSpec_BootstrapSpec{} }))},
		{`class "none" does not exist`, put(fromClass(set("prod-x", isWorker), "none", static))},
		{"cannot be unlimited", put(fromClass(set("prod-x", isWorker), "cloud", unlimited))},
		{"cannot spread them", put(annotated(set(workers, isWorker), resource.AnnotationSpreadBy, "rack"))},
		{"cannot switch", put(fromClass(set(workers, isWorker), "big", static))},
		{`no attribute "colour"`, put(annotated(set(workers, isWorker), resource.AnnotationInstallDisk, "colour=red"))},
		{"install disk: ", put(annotated(node(workerID, workers), resource.AnnotationInstallDisk, "size in ("))},
		{"the selector is empty", put(annotated(node(workerID, workers), resource.AnnotationInstallDisk, ""))},

		{"UUID in lower case", put(node(strings.ToUpper(spareID), workers))},
		{`belongs to cluster "prod"`, put(labelled(node(workerID, workers), inCluster, "other"))},
		{"cannot move", put(node(workerID, planes))},
		{`has no set "prod-x"`, put(node(spareID, "prod-x"))},
		{"is set by Roost alone", put(labelled(node(spareID, "prod-pool"), resource.LabelAllocated, ""))},
		{"is filled from a machine class", put(node(spareID, "prod-pool"))},
		{"role label differs", put(labelled(node(spareID, workers), isPlane, ""))},
		{"only workers can be locked", put(annotated(node(planeID, planes), resource.AnnotationLocked, ""))},
		{"is in no cluster", put(resource.NodeForceDestroyRequests.New(spareID, &omni.NodeForceDestroyRequestSpec{}))},

		{"either matchlabels or autoprovision", put(class("c"))},
		{"names no provider", put(provisioned("c", ""))},
		{`MachineClass "c"`, put(class("c", "a in ("))},
		{"would take every machine", put(class("c", "a", " "))},
		{`is used by set "prod-pool"`, remove(class("big"))},

		{`ConfigPatch "p" line 2`, put(patch("p", "machine:\n  netwerk: {}\n", inCluster, "prod"))},
		{"cluster.secret", put(patch("p", "cluster: {secret: x}", inCluster, "prod"))},
		{"cluster-machine is empty", put(patch("p", "machine: {}", inCluster, "prod", resource.LabelClusterMachine, ""))},
		{"would match no machine", put(patch("p", "machine: {}", resource.LabelMachine, strings.ToUpper(spareID)))},
		{"larger than 16 MiB", put(patch("p", strings.Repeat("#", 16<<20+1)))},
		{"masked password or token", put(patch("p", "machine: {env: {https_proxy: 'http://u:**@proxy'}}"))},
		{"masked password or token", put(kernelArgs("talos.config.early=******"))},
		{"not an extension's name", put(extensions("e", "zfs"))},
		{"listed twice", put(extensions("e", "a/b", "a/b"))},
		{"has 257 extensions", put(extensions("e", make([]string, 257)...))},
		{"has 65 kernel arguments", put(kernelArgs(make([]string, 65)...))},
		{"holds white space", put(kernelArgs("a b"))},
		{"siderolink.api is how the machine finds Roost", put(kernelArgs("siderolink.api=https://x"))},
		{"bytes too long", put(kernelArgs(slices.Repeat([]string{strings.Repeat("x", 250)}, 8)...))},
		{"has no mode", put(manifests(0, ""))},
		{`KubernetesManifestGroup "m"`, put(manifests(1, "kind: ["))},
		{"interval 1s is too short", put(check(time.Second, ""))},
		{`KubernetesHealthCheck "h"`, put(check(time.Minute, "kind: Pod"))},

		{"made by the server", put(resource.JoinTokens.New("mine", &omni.JoinTokenSpec{Name: "mine"}))},
		{"1 to 16 characters", put(token)},
		{"is the default join token", remove(token)},
		{"name an existing join token", put(pointer)},
		{"cannot be removed", remove(pointer)},
	} {
		t.Run(tt.want, func(t *testing.T) { world{w.Editor, t}.refuses(tt.want, tt.run) })
	}
}

func TestWarnings(t *testing.T) {
	w := newWorld(t, class("big", "size=big"))
	for want, run := range map[string]edit{
		"enableNodeAuditSkip has no effect": put(features(&omni.ClusterSpec_Features{EnableNodeAuditSkip: true})),
		fleet.TwoControlPlanes:              put(node(spareID, planes)),
		"has not joined":                    put(node(spareID, workers)),
		`provider "aws" is not registered`:  put(provisioned("c", "aws")),
		"applies to nothing":                put(patch("p", "machine: {}")),
		"reaches every machine of the set":  put(patch("p", "machine: {}", inCluster, "prod", inSet, workers, resource.LabelClusterMachine, workerID)),
		"FutureConfig":                      put(patch("p", "apiVersion: v1alpha1\nkind: FutureConfig", inCluster, "prod")),
		"its prefix is reserved":            put(labelled(resource.MachineLabels.New(spareID, &omni.MachineLabelsSpec{}), resource.LabelCores, "9")),
		"receive the cluster's CA keys": put(cluster("new", "v1.10.2", "v1.32.4"),
			labelled(fromClass(set("new-control-planes", isPlane), "big", unlimited), inCluster, "new")),
	} {
		result, err := w.Preview(run)
		require.NoError(t, err, want)
		require.ErrorContains(t, result.Warnings, want)
	}
}

func TestAnUnfinishedUpgradeCanBeTakenBackButNotStackedOn(t *testing.T) {
	w := newWorld(t)
	w.must(put(cluster("prod", "1.11.0", "1.33.0")))
	w.refuses("from 1.10.2 to 1.12.0", put(cluster("prod", "1.12.0", "1.33.0")))
	w.must(put(prod()))

	w.release(planeID)
	w.release(workerID)
	w.must(put(cluster("prod", "1.13.0", "1.36.0")))
	require.Equal(t, 13, store.Clusters.Get(w.Store.Snapshot(), "prod").Contract, "with no machine configured, any version will do")
}

func TestATalosOlderThanTheClusterIsRefusedForThatAlone(t *testing.T) {
	_, err := newWorld(t).Preview(put(cluster("prod", "1.9.5", "1.32.4")))
	var problems intent.Problems
	require.ErrorAs(t, err, &problems)
	require.Len(t, problems, 1)
	require.Contains(t, problems[0].Message, "on which the cluster was created")
}

func TestAClusterLockStopsEveryChange(t *testing.T) {
	loose := patch("loose", "machine: {}")
	w := newWorld(t, loose)
	w.must(put(annotated(prod(), resource.AnnotationClusterLocked, ""), cluster("other", "1.10.2", "1.32.4"),
		labelled(set("other-workers", isWorker), inCluster, "other"), labelled(node(spareID, "other-workers"), inCluster, "other")))
	for _, run := range []edit{
		put(cluster("prod", "1.10.3", "1.32.4")), remove(prod()), remove(set(workers, isWorker)), put(kernelArgs("quiet")),
		put(patch("p", "machine: {}", resource.LabelMachine, workerID)),
		put(patch("loose", "machine: {}", inCluster, "prod")),
		put(labelled(set("prod-x", isWorker), resource.LabelMachine, spareID)),
		sync(template(patch("p", "machine: {}", inCluster, "prod"))),
	} {
		w.refuses("roost cluster unlock prod", run)
	}
	require.Empty(t, w.must(sync(template())).Changes, "a template keeps the lock")
	require.Empty(t, intent.Demands(w.Store.Snapshot(), "prod"))
	w.must(put(prod()))
	w.must(put(kernelArgs("quiet")))
}

func TestALockedNodeGoesOnlyWithItsCluster(t *testing.T) {
	w := newWorld(t)
	w.must(put(annotated(node(workerID, workers), resource.AnnotationLocked, "")))
	leaving := w.get(node(workerID, workers)).Clone()
	leaving.Phase = resource.TearingDown
	for _, run := range []edit{remove(leaving), remove(set(workers, isWorker)), func(e *intent.Edit) error { return e.Update(leaving, "", "") }} {
		w.refuses("roost cluster machine unlock "+workerID, run)
	}
	w.must(remove(prod()))
}

func TestANodeLockedWhileLeavingCanBeUnlocked(t *testing.T) {
	w := newWorld(t)
	w.must(remove(node(workerID, workers)))
	locked := annotated(w.get(node(workerID, workers)).Clone(), resource.AnnotationLocked, "")
	w.must(func(e *intent.Edit) error { return e.Update(locked, "", "") })
	unlocked := w.get(locked).Clone()
	delete(unlocked.Annotations, resource.AnnotationLocked)
	w.must(func(e *intent.Edit) error { return e.Update(unlocked, "", "") })
	require.False(t, w.get(locked).Annotations.Has(resource.AnnotationLocked))
}
