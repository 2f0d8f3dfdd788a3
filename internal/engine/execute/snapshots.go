package execute

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/driver/talos"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/snapshot"
	"github.com/roostmetal/roost/internal/state/store"
)

var (
	errNoSuchCluster   = errors.New("the cluster no longer exists")
	errNoHealthyMember = errors.New("etcd has no healthy member that Roost can reach")
)

// TakeSnapshot returns once a snapshot of a cluster's etcd is stored and has been read back.
func (e *Engine) TakeSnapshot(ctx context.Context, cluster string) (fleet.Snapshot, error) {
	if l := e.loops.Get(cluster); l != nil {
		return l.takeSnapshot(ctx, fleet.SnapshotManual)
	}
	return fleet.Snapshot{}, errNoSuchCluster
}

func (l *loop) takeSnapshot(ctx context.Context, kind fleet.SnapshotKind) (fleet.Snapshot, error) {
	select {
	case l.snapshots.turn <- struct{}{}:
		defer func() { <-l.snapshots.turn }()
	case <-ctx.Done():
		return fleet.Snapshot{}, ctx.Err()
	}
	ctx, cancel := context.WithTimeout(ctx, plan.SnapshotTimeout)
	defer cancel()
	l.editSnapshots(func(s *fleet.SnapshotState) { s.Running, s.Tried = true, time.Now() })
	saved, err := l.fetchSnapshot(ctx, kind)
	var left []fleet.Snapshot
	problem := err
	if err == nil {
		if left, problem = l.Snapshots.Trim(ctx, saved, func(ref fleet.SnapshotRef) bool { return intent.NeedsSnapshot(l.Store.Snapshot(), ref) }); problem != nil {
			problem = fmt.Errorf("cannot delete old snapshots: %w", problem)
		}
	}
	l.editSnapshots(func(s *fleet.SnapshotState) {
		if s.Running, s.Error = false, ""; problem != nil {
			s.Error = fmt.Sprintf("%.600s", problem)
		}
		if len(left) > 0 {
			s.Stored = left
		} else if err == nil {
			s.Stored = slices.Concat([]fleet.Snapshot{saved}, s.Stored)
		}
	})
	return saved, err
}

// fetchSnapshot asks one healthy member after another.
func (l *loop) fetchSnapshot(ctx context.Context, kind fleet.SnapshotKind) (saved fleet.Snapshot, err error) {
	report := l.report()
	if report == nil {
		return saved, errNoSuchCluster
	}
	in, err := report.Input, errNoHealthyMember
	for _, m := range controlPlanes(in.Machines) {
		if !m.Seen.Reachable || m.Seen.Etcd == nil || !m.Seen.Etcd.Healthy {
			continue
		}
		if saved, err = l.save(ctx, in, m, snapshot.Source{Kind: kind}, talos.SnapshotEtcd); err == nil {
			break
		}
		err = fmt.Errorf("take a snapshot on %s: %w", m.ID, err)
	}
	return saved, err
}

// save needs of the source only what the snapshot is for.
func (l *loop) save(ctx context.Context, in plan.Input, m plan.Machine, source snapshot.Source, read talos.EtcdReader) (fleet.Snapshot, error) {
	node, err := l.reach(ctx, in, m)
	if err != nil {
		return fleet.Snapshot{}, err
	}
	defer node.Close()
	source.Cluster, source.Machine, source.Nodes = in.Cluster, m.ID, nodeNames(in)
	source.Etcd = fleet.EtcdData(store.Members.By(l.Store.Snapshot(), in.Cluster.Name))
	return l.Snapshots.Save(ctx, source, func(w io.Writer) error { return read(ctx, node.Conn(), w) })
}

// rescue saves a control plane's data, whether or not its etcd runs.
func (l *loop) rescue(ctx context.Context, in plan.Input, m plan.Machine) (fleet.Snapshot, error) {
	ctx, cancel := context.WithTimeout(ctx, plan.SnapshotTimeout)
	defer cancel()
	defer l.snapshots.relist()
	saved, err := l.save(ctx, in, m, snapshot.Source{Kind: fleet.SnapshotRescued}, talos.SnapshotEtcd)
	if etcdWorks := m.Seen.Etcd != nil && m.Seen.Etcd.Healthy; err == nil || etcdWorks {
		return saved, err
	}
	saved, copyErr := l.save(ctx, in, m, snapshot.Source{Kind: fleet.SnapshotRescued}, talos.CopyEtcd)
	if copyErr != nil {
		return saved, fmt.Errorf("%w; nor can its database be copied: %w", err, copyErr)
	}
	return saved, nil
}

// bootstrap starts etcd, from a snapshot if the cluster has one to start from.
func (l *loop) bootstrap(ctx context.Context, in plan.Input, id string, node talos.Node) error {
	from := in.RestoreFrom()
	if from == nil {
		return node.Bootstrap(ctx)
	}
	return talos.RestoreEtcd(ctx, node.Conn(), func(w io.Writer) error {
		header, err := l.Snapshots.Read(ctx, *from, w)
		if err != nil {
			return err
		}
		return l.Store.Update(ctx, func(tx *store.Tx) error { disownNodes(tx, id, header.Nodes); return nil })
	})
}

func nodeNames(in plan.Input) (names []string) {
	for _, m := range in.Machines {
		if m.Member != nil && m.Member.NodeName != "" {
			names = append(append(names, m.Member.NodeName), m.Member.FormerNodes...)
		}
	}
	return names
}

// disownNodes has the Nodes that a snapshot brings back deleted, unless a member has their name.
func disownNodes(tx *store.Tx, id string, names []string) {
	store.Members.Edit(tx, id, func(next *fleet.Member) {
		former := map[string]bool{}
		for _, name := range slices.Concat(next.FormerNodes, names) {
			former[name] = true
		}
		for _, member := range store.Members.By(tx, next.Cluster) {
			delete(former, member.NodeName)
		}
		next.FormerNodes = slices.Sorted(maps.Keys(former))
	})
}

// LateSnapshots counts the clusters whose scheduled snapshot is late.
func (e *Engine) LateSnapshots() (late int) {
	r, now := e.Store.Snapshot(), time.Now()
	for _, l := range e.loops.All() {
		if l.snapshotState().Late(now, intent.SnapshotInterval(r, l.name)) {
			late++
		}
	}
	return late
}

// discardThrowaways deletes the snapshots of the throwaway clusters that a commit has ended. They
// hold those clusters' keys, and nobody will look for them.
func (e *Engine) discardThrowaways(commit store.Commit) {
	throwaway := map[string]bool{}
	for change := range store.Resources(resource.Clusters.Type).Changes(commit) {
		throwaway[change.ID] = change.After == nil && change.Before.Annotations.Has(resource.AnnotationThrowaway)
	}
	for change := range store.Clusters.Changes(commit) {
		if change.After != nil || !throwaway[change.ID] || e.Snapshots == nil {
			continue
		}
		e.running.Go(func() {
			ctx, cancel := context.WithTimeout(e.ctx, listTimeout)
			defer cancel()
			if err := e.Snapshots.Discard(ctx, change.ID, change.Before.UUID); err != nil {
				e.Logger.Warn("cannot delete the snapshots of a throwaway cluster", "cluster", change.ID, "uuid", change.Before.UUID, "error", err)
			}
		})
	}
}
