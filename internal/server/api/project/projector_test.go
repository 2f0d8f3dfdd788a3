package project

import (
	"context"
	"log/slog"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/driver/factory"
	"github.com/roostmetal/roost/internal/engine/execute"
	"github.com/roostmetal/roost/internal/engine/inventory"
	"github.com/roostmetal/roost/internal/link/join"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/server/api/view"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/testkit/storetest"
	"github.com/roostmetal/roost/internal/util/tasks"
)

// bench is a running projector. It is also its engine, whose reports a test can hold up.
type bench struct {
	*Projector
	t    *testing.T
	rows *store.Store
	// holds has, by cluster, a channel that a report waits for once it has read the store.
	holds sync.Map
}

func withBench(t *testing.T, test func(*bench)) {
	synctest.Test(t, func(t *testing.T) {
		s := storetest.Open(t)
		b := &bench{t: t, rows: s}
		images, err := factory.New("https://factory.invalid")
		require.NoError(t, err)
		machines := inventory.New(t.Context(), inventory.Config{Store: s, Connected: func(fleet.Peer) bool { return false }, Logger: slog.New(slog.DiscardHandler)})
		b.Projector = New(Config{Store: s, View: view.New(), Inventory: machines, Engine: b, Factory: images, Failures: &join.Failures{}})
		var running tasks.Group
		running.Go(func() { b.Run(t.Context()) })
		t.Cleanup(running.Wait)
		test(b)
	})
}

func (b *bench) OnChange(func(string)) {}

// Report has the cluster's generation as its one warning.
func (b *bench) Report(name string) *execute.Report {
	r := b.Store.Snapshot()
	if hold, held := b.holds.Load(name); held {
		<-hold.(chan struct{})
	}
	cluster := store.Clusters.Get(r, name)
	if cluster == nil {
		return nil
	}
	report := &execute.Report{Input: plan.Input{Intent: &fleet.Intent{Name: name}, Cluster: cluster}}
	report.Plan.Warnings = []string{strconv.Itoa(int(cluster.Generation))}
	for _, member := range store.Members.By(r, name) {
		report.Input.Machines = append(report.Input.Machines, plan.Machine{ID: member.Machine, Member: member, Identity: &fleet.Machine{}, Seen: &fleet.Observation{}})
		report.Plan.Status.Members = append(report.Plan.Status.Members, plan.MemberStatus{ID: member.Machine})
	}
	return report
}

// hold holds up the next reports of a cluster, until letGo.
func (b *bench) hold(cluster string) (letGo func()) {
	hold := make(chan struct{})
	b.holds.Store(cluster, hold)
	return func() { close(hold) }
}

// store makes the next generation of a cluster, as its loop would. It then has these members.
func (b *bench) store(ctx context.Context, name string, members ...string) {
	require.NoError(b.t, b.rows.Update(ctx, func(tx *store.Tx) error {
		next := fleet.Cluster{Name: name, Generation: 1}
		if stored := store.Clusters.Get(tx, name); stored != nil {
			next.Generation += stored.Generation
		}
		store.Clusters.Put(tx, name, &next)
		for _, member := range store.Members.By(tx, name) {
			store.Members.Delete(tx, member.Machine)
		}
		for _, id := range members {
			store.Members.Put(tx, id, &fleet.Member{Machine: id, Cluster: name})
		}
		return nil
	}))
}

// write is store as a call of the API makes it. It returns the generation that a reader then sees.
func (b *bench) write(name string, members ...string) string {
	ctx, flush := b.Track(b.t.Context())
	b.store(ctx, name, members...)
	flush()
	return resource.ClusterReports.Spec(b.View.Table(resource.ClusterReports.Type).Get(name)).GetWarnings()[0]
}

// If a write waited for the held cluster, every goroutine would be blocked, and synctest would say so.
func TestAWriteWaitsOnlyForItsOwnCluster(t *testing.T) {
	withBench(t, func(b *bench) {
		letGo := b.hold("slow")
		b.store(b.t.Context(), "slow")
		synctest.Wait() // Run is held up, with a report of the first generation
		seen := make(chan string, 1)
		var writer tasks.Group
		writer.Go(func() { seen <- b.write("slow") })
		synctest.Wait()

		require.Equal(b.t, "1", b.write("quick"))
		require.Equal(b.t, "2", b.write("quick"))
		require.Empty(b.t, seen, "a write to the held cluster must wait for it")

		letGo()
		require.Equal(b.t, "2", <-seen, "the report that was under way is older than the write")
	})
}

func TestALateReportLeavesAMachineToItsNextCluster(t *testing.T) {
	withBench(t, func(b *bench) {
		b.write("first", "m")
		letGo := b.hold("first")
		b.store(b.t.Context(), "first", "m")
		synctest.Wait() // the report that is held up still has the machine
		b.write("second", "m")
		shown, changes := b.View.Table(resource.ClusterMachineStatuses.Type).Follow("m")
		require.Equal(b.t, "second", shown.Labels[resource.LabelCluster])

		letGo()
		b.write("first")
		synctest.Wait()
		require.False(b.t, changes.Ready(), "the first cluster changed or removed the machine's status")
	})
}
