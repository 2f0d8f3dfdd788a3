package intent_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/decide/render"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/testkit/storetest"
	"github.com/roostmetal/roost/proto/omni"
)

const (
	planeID  = "00000000-0000-4000-8000-00000000000a"
	workerID = "00000000-0000-4000-8000-00000000000b"
	spareID  = "00000000-0000-4000-8000-00000000000c"

	planes, workers = "prod-control-planes", "prod-workers"

	inCluster, inSet, isPlane, isWorker = resource.LabelCluster, resource.LabelMachineSet, resource.LabelControlPlane, resource.LabelWorker
)

type (
	res  = resource.Resource
	edit = func(*intent.Edit) error
)

func labelled(r *res, pairs ...string) *res {
	for i := 0; i < len(pairs); i += 2 {
		r.Labels[pairs[i]] = pairs[i+1]
	}
	return r
}

func annotated(r *res, key, value string) *res {
	r.Annotations[key] = value
	return r
}

func with[S proto.Message](r *res, change func(S)) *res {
	change(r.Spec.(S))
	return r
}

func cluster(name, talos, kubernetes string) *res {
	return resource.Clusters.New(name, &omni.ClusterSpec{TalosVersion: talos, KubernetesVersion: kubernetes})
}

func prod() *res { return cluster("prod", "1.10.2", "1.32.4") }

func set(id, role string) *res {
	return labelled(resource.MachineSets.New(id, &omni.MachineSetSpec{}), inCluster, "prod", role, "")
}

func fromClass(r *res, class string, kind omni.MachineSetSpec_MachineAllocation_Type) *res {
	return with(r, func(s *omni.MachineSetSpec) {
		s.MachineAllocation = &omni.MachineSetSpec_MachineAllocation{Name: class, MachineCount: 1, AllocationType: kind}
	})
}

func node(id, set string) *res {
	return labelled(resource.MachineSetNodes.New(id, &omni.MachineSetNodeSpec{}), inCluster, "prod", inSet, set)
}

func patch(id, data string, labels ...string) *res {
	return labelled(resource.ConfigPatches.New(id, &omni.ConfigPatchSpec{Data: data}), labels...)
}

func class(id string, selectors ...string) *res {
	return resource.MachineClasses.New(id, &omni.MachineClassSpec{MatchLabels: selectors})
}

func template(more ...*res) []*res {
	return append([]*res{prod(), set(planes, isPlane), set(workers, isWorker), node(planeID, planes), node(workerID, workers)}, more...)
}

func put(resources ...*res) edit { return func(e *intent.Edit) error { return e.PutAll(resources) } }
func remove(r *res) edit         { return func(e *intent.Edit) error { return e.Remove(r.Ref(), "") } }
func sync(all []*res) edit       { return func(e *intent.Edit) error { return e.Sync("prod", all) } }

// world has the cluster prod running on one control plane and one worker.
type world struct {
	*intent.Editor
	t *testing.T
}

func newWorld(t *testing.T, more ...*res) world {
	w := world{&intent.Editor{Store: storetest.Open(t), Configs: render.NewCache(), QuietTime: time.Minute}, t}
	w.must(put(template(more...)...))
	w.update(func(tx *store.Tx) {
		intent.CreateFirstToken(tx, time.Now())
		for id, set := range map[string]string{planeID: planes, workerID: workers} {
			store.Machines.Put(tx, id, &fleet.Machine{ID: id})
			store.Hardware.Put(tx, id, &fleet.Hardware{Talos: version.MustParse("1.10.2")})
			store.Members.Put(tx, id, &fleet.Member{Machine: id, Cluster: "prod", Set: set, Touched: true, Installer: "ours"})
		}
	})
	return w
}

func (w world) update(change func(*store.Tx)) {
	require.NoError(w.t, w.Store.Update(w.t.Context(), func(tx *store.Tx) error { change(tx); return nil }))
}

func (w world) must(run edit) intent.Result {
	w.t.Helper()
	result, err := w.Commit(w.t.Context(), run)
	require.NoError(w.t, err)
	return result
}

func (w world) refuses(want string, run edit) {
	w.t.Helper()
	before := w.Store.Snapshot()
	_, err := w.Commit(w.t.Context(), run)
	require.ErrorContains(w.t, err, want)
	require.Same(w.t, before, w.Store.Snapshot(), "a refusal writes nothing")
}

func (w world) get(r *res) *res { return store.Resources(r.Type).Get(w.Store.Snapshot(), r.ID) }

// release does what the executor does once a machine is reset.
func (w world) release(id string) {
	w.update(func(tx *store.Tx) {
		store.Members.Delete(tx, id)
		intent.Sweep(tx, "prod", time.Now())
	})
}
