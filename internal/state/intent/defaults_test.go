package intent_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/omni"
	templates "github.com/roostmetal/roost/template"
)

func by(manager resource.Manager, run edit) edit {
	return func(e *intent.Edit) error {
		e.As(intent.Writer{Manager: manager})
		return run(e)
	}
}

// spellings returns resources that say in another way what a template would. Each message field of
// each spec is among them, present and empty, so a new field is tried without being listed.
func spellings() map[string]*res {
	pool := func() *res { return set("prod-pool", isWorker) }
	check := func() *res {
		job := "{apiVersion: batch/v1, kind: Job, spec: {template: {spec: {containers: [{name: c, image: i}]}}}}"
		return labelled(resource.KubernetesHealthChecks.New("ceph", &omni.KubernetesHealthCheckSpec{Job: job}), inCluster, "prod")
	}
	all := map[string]*res{
		"nothing but what is required": prod(),
		"versions with a v":            cluster("prod", "v1.10.2", "v1.32.4"),
		"a schedule that is off":       with(prod(), func(s *omni.ClusterSpec) { s.BackupConfiguration = &omni.EtcdBackupConf{Interval: durationpb.New(0)} }),
		"a size beside unlimited":      fromClass(pool(), "any", omni.MachineSetSpec_MachineAllocation_Unlimited),
		"the older field for a class": with(pool(), func(s *omni.MachineSetSpec) {
			s.MachineClass = &omni.MachineSetSpec_MachineAllocation{Name: "any", MachineCount: 1}
		}),
		"no extensions":  labelled(resource.ExtensionsConfigurations.New("schematic-prod", &omni.ExtensionsConfigurationSpec{}), inCluster, "prod"),
		"an empty patch": patch("empty", "", inCluster, "prod"),
	}
	refusedIfEmpty := map[string]bool{"machine_class": true, "machine_allocation": true, "bootstrap_spec": true}
	for _, r := range []*res{prod(), set(planes, isPlane), pool(), check()} {
		fields := r.Spec.ProtoReflect().Descriptor().Fields()
		for i := range fields.Len() {
			if field := fields.Get(i); field.Message() != nil && !refusedIfEmpty[string(field.Name())] {
				empty := r.Clone()
				empty.Spec.ProtoReflect().Mutable(field)
				all[r.ID+" with an empty "+string(field.Name())] = empty
			}
		}
	}
	return all
}

func TestTheExportOfAnySpellingSyncsWithoutAWrite(t *testing.T) {
	for name, r := range spellings() {
		t.Run(name, func(t *testing.T) {
			// With no manager they are stored as they are sent, as a store of format 1 has them.
			w := newWorld(t, class("any", "rack=a"))
			w.must(put(r))
			require.True(t, proto.Equal(r.Spec, w.get(r).Spec))
			var stored []*res
			w.update(func(tx *store.Tx) {
				for _, kind := range resource.Definitions() {
					if !intent.Writable(kind.Type) {
						continue
					}
					table := store.Resources(kind.Type)
					for _, found := range table.All(tx) {
						stored = append(stored, annotated(found.Clone(), resource.AnnotationManager, string(resource.Person)))
					}
				}
				for _, found := range stored {
					store.Resources(found.Type).Put(tx, found.ID, found)
				}
			})

			exported, err := templates.Export(stored, templates.ExportOptions{})
			require.NoError(t, err)
			require.NotContains(t, string(exported), "cannot hold")
			parsed, err := templates.Parse("exported", exported, templates.Options{})
			require.NoError(t, err)
			require.Empty(t, w.must(sync(parsed.Resources)).Changes, string(exported))
		})
	}
}

func TestDefaultsAreFilledAndHideNoChange(t *testing.T) {
	w := newWorld(t)
	edge, spare := cluster("edge", "1.10.2", "1.32.4"), node(spareID, workers)
	w.must(by(resource.Person, put(edge, spare)))
	require.NotNil(t, resource.Clusters.Spec(w.get(edge)).Features)
	require.True(t, w.get(spare).Labels.Has(isWorker))

	for _, changed := range []*res{
		with(prod(), func(s *omni.ClusterSpec) { s.Features = &omni.ClusterSpec_Features{EnableWorkloadProxy: true} }),
		with(prod(), func(s *omni.ClusterSpec) {
			s.BackupConfiguration = &omni.EtcdBackupConf{Interval: durationpb.New(time.Hour)}
		}),
		with(set(workers, isWorker), func(s *omni.MachineSetSpec) { s.UpdateStrategy = omni.MachineSetSpec_Rolling }),
		labelled(node(workerID, workers), "rack", "a"),
	} {
		require.Len(t, w.must(by(resource.Person, put(changed))).Changes, 1)
	}
}

// A locked cluster refuses any change to its spec, and filling its defaults must not count as one.
func TestAClusterStoredWithoutDefaultsCanBeUnlocked(t *testing.T) {
	w := newWorld(t)
	w.must(put(annotated(prod(), resource.AnnotationClusterLocked, "")))
	w.must(by(resource.Person, put(prod())))
	require.False(t, w.get(prod()).Annotations.Has(resource.AnnotationClusterLocked))
}
