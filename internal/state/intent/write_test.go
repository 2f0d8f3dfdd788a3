package intent_test

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/omni"
)

func TestADeletionWaitsForMachinesAndThenCascades(t *testing.T) {
	own, shared := patch("own", "machine: {}", inCluster, "prod", resource.LabelClusterMachine, workerID), patch("shared", "machine: {}", inCluster, "prod")
	kept := patch("kept", "machine: {}", resource.LabelMachine, workerID)
	w := newWorld(t, own, shared, kept)
	w.must(remove(prod()))
	for _, r := range template() {
		require.Equal(t, resource.TearingDown, w.get(r).Phase, r.ID)
	}
	w.refuses("is being deleted", put(prod()))
	w.refuses("is being deleted", put(set("prod-x", isWorker)))
	w.refuses("has finalizers", func(e *intent.Edit) error { return e.Destroy(prod().Ref(), "") })
	stripped := w.get(prod()).Clone()
	stripped.Finalizers = nil
	w.must(func(e *intent.Edit) error { return e.Update(stripped, "", "") })
	require.NotEmpty(t, w.get(prod()).Finalizers, "a client cannot take Roost's finalizer off")

	w.release(workerID)
	require.Nil(t, w.get(set(workers, isWorker)))
	require.Nil(t, w.get(own))
	require.NotNil(t, w.get(shared))
	w.release(planeID)
	for _, r := range template(shared) {
		require.Nil(t, w.get(r), r.ID)
	}
	require.NotNil(t, w.get(kept))
	require.Nil(t, store.Clusters.Get(w.Store.Snapshot(), "prod"))
}

func TestCallingOffARemovalWithdrawsItsForce(t *testing.T) {
	w := newWorld(t)
	w.must(sync(template()[:4]))
	w.must(func(e *intent.Edit) error { return e.Abandon("prod", func(string) bool { return true }) })
	in := intent.Load(w.Store.Snapshot(), "prod")
	require.True(t, in.Nodes[workerID].Deleting && in.Nodes[workerID].Force)
	require.False(t, in.Nodes[planeID].Force)
	w.must(sync(template()))
	back := intent.Load(w.Store.Snapshot(), "prod").Nodes[workerID]
	require.False(t, back.Deleting || back.Force)
}

func TestSyncKeepsNodesThatAClassFilled(t *testing.T) {
	pool := fromClass(set("prod-pool", isWorker), "big", static)
	w := newWorld(t, class("big", "a"), pool)
	w.update(func(tx *store.Tx) { intent.AddNode(tx, intent.Load(tx, "prod").Set(pool.ID), spareID, time.Now()) })
	require.Empty(t, w.must(sync(template(pool))).Changes)
}

func TestOnlyPiecemealWritesStartAQuietTime(t *testing.T) {
	w := newWorld(t)
	require.Zero(t, store.Clusters.Get(w.Store.Snapshot(), "prod").QuietUntil)
	w.must(func(e *intent.Edit) error { return e.Create(kernelArgs("quiet"), "") })
	require.NotZero(t, store.Clusters.Get(w.Store.Snapshot(), "prod").QuietUntil)
}

func TestPatchesGoFromWideToNarrowAndTheNarrowestExtensionsWin(t *testing.T) {
	w := newWorld(t,
		patch("1-machine", "", resource.LabelMachine, workerID), patch("2-node", "", inCluster, "prod", resource.LabelClusterMachine, workerID),
		patch("3-set", "", inCluster, "prod", inSet, workers), patch("5-cluster", "", inCluster, "prod"), patch("4-cluster", "", inCluster, "prod"),
		patch("off", "", inCluster, "prod", resource.LabelDisabled, ""),
		extensions("a", "x/first"), extensions("b", "x/last"), labelled(extensions("none"), inSet, workers))
	in := intent.Load(w.Store.Snapshot(), "prod")
	var order []string
	for _, p := range in.Nodes[workerID].Patches {
		order = append(order, p.ID)
	}
	require.Equal(t, []string{"4-cluster", "5-cluster", "3-set", "2-node", "1-machine"}, order)
	require.Equal(t, []string{"x/last"}, in.Nodes[planeID].Extensions)
	require.Equal(t, []string{}, in.Nodes[workerID].Extensions)
}

func TestCompressedContentIsBounded(t *testing.T) {
	w := newWorld(t)
	encoder, err := zstd.NewWriter(nil)
	require.NoError(t, err)
	compressed := func(id string, frame []byte) *res {
		return with(patch(id, ""), func(s *omni.ConfigPatchSpec) { s.CompressedData = frame })
	}
	w.refuses("cannot be read", put(compressed("p", []byte("not zstd"))))
	w.refuses("not UTF-8", put(compressed("p", encoder.EncodeAll([]byte{0xff}, nil))))
	w.refuses("larger than 16 MiB", put(compressed("p", encoder.EncodeAll(make([]byte, 17<<20), nil))))
	frame := encoder.EncodeAll(bytes.Repeat([]byte("#"), 15<<20), nil)
	var many []*res
	for i := range 8 {
		many = append(many, compressed(fmt.Sprint(i), frame))
	}
	_, err = w.Preview(put(many...))
	require.ErrorIs(t, err, store.ErrTooLarge)
}

func TestASyncMayRemoveASetTogetherWithAPatchThatItLists(t *testing.T) {
	w := newWorld(t)
	spare, own := set("prod-spare", isWorker), patch("p", "machine: {nodeLabels: {a: b}}", inCluster, "prod", inSet, "prod-spare")
	w.must(sync(template(spare, own)))
	w.must(func(e *intent.Edit) error {
		e.As(intent.Writer{Manager: resource.Template})
		return e.Teardown(spare.Ref(), "")
	})
	w.must(sync(template(own)))
	require.Nil(t, w.get(spare))
}
