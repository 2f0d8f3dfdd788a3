package execute

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/engine/reconcile"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/testkit/storetest"
	"github.com/roostmetal/roost/proto/omni"
)

// freeMachines has every machine wait in maintenance, and calls asked while the allocator loads its input.
type freeMachines struct {
	Observer
	asked func(id string)
}

func (o freeMachines) Get(id string) *fleet.Observation {
	o.asked(id)
	return &fleet.Observation{Connected: true, Reachable: true, Status: fleet.Status{Stage: fleet.StageMaintenance}, Hardware: &fleet.Hardware{}}
}

// nameMachines stores a cluster that names machines which have joined.
func nameMachines(tx *store.Tx, cluster string, ids ...string) {
	put := func(r *resource.Resource) {
		r.Labels[resource.LabelCluster] = cluster
		store.Resources(r.Type).Put(tx, r.ID, r)
	}
	store.Clusters.Put(tx, cluster, &fleet.Cluster{Name: cluster})
	put(resource.Clusters.New(cluster, &omni.ClusterSpec{}))
	put(resource.MachineSets.New(cluster+"-workers", &omni.MachineSetSpec{}))
	for _, id := range ids {
		store.Machines.Put(tx, id, &fleet.Machine{ID: id, Proven: true})
		node := resource.MachineSetNodes.New(id, &omni.MachineSetNodeSpec{})
		node.Labels[resource.LabelMachineSet] = cluster + "-workers"
		put(node)
	}
}

func TestTroubleWithOneClaimCostsNoOther(t *testing.T) {
	for name, tt := range map[string]struct {
		trouble func(*store.Store) error
		claimed []string
	}{
		"its machine goes meanwhile": {func(s *store.Store) error {
			return s.Update(context.Background(), func(tx *store.Tx) error { store.Machines.Delete(tx, "troubled"); return nil })
		}, []string{"neighbour", "stranger"}},
		"it cannot be loaded": {func(*store.Store) error { panic("a bad row") }, []string{"stranger"}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithCancel(t.Context())
				e := &Engine{ctx: ctx, Config: Config{Store: storetest.Open(t), Logger: slog.New(slog.DiscardHandler)}}
				e.running = reconcile.Runner{Context: ctx, Store: e.Store, Logger: e.Logger}
				e.allocator = e.running.NewLoop("the allocator")
				defer func() { cancel(); e.running.Wait() }()
				require.NoError(t, e.Store.Update(ctx, func(tx *store.Tx) error {
					nameMachines(tx, "a", "neighbour", "troubled")
					nameMachines(tx, "b", "stranger")
					return nil
				}))
				rounds := 0
				e.Observer = freeMachines{asked: func(id string) {
					if id != "troubled" {
						return
					}
					if rounds++; rounds > 1 {
						<-ctx.Done() // the first round must do
					}
					assert.NoError(t, tt.trouble(e.Store))
				}}
				e.allocator.Wake()
				e.startAllocator()
				synctest.Wait()
				var claimed []string
				for _, member := range store.Members.All(e.Store.Snapshot()) {
					claimed = append(claimed, member.Machine)
				}
				require.ElementsMatch(t, tt.claimed, claimed)
			})
		})
	}
}
