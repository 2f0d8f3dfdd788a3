package execute

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/engine/inventory"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/util/tasks"
)

// loop reconciles one cluster.
type loop struct {
	*Engine
	name   string
	ctx    context.Context
	cancel context.CancelFunc
	bell   tasks.Bell
	// changes counts the reasons to plan again.
	changes   atomic.Uint64
	snapshots snapshotKeeper

	// planning guards the last plan, and makes those who want a new one share it.
	planning  sync.Mutex
	last      *Report
	lastAfter uint64

	// state guards what is known only in memory.
	state      sync.Mutex
	busy       map[string]bool
	taskRuns   map[plan.Task]plan.TaskRun
	kubernetes fleet.Kubernetes
	turn       installTurn
}

func (e *Engine) startLoop(name string) *loop {
	l := &loop{Engine: e, name: name, bell: tasks.NewBell(), busy: map[string]bool{}, taskRuns: map[plan.Task]plan.TaskRun{}}
	l.snapshots.bell, l.snapshots.turn = tasks.NewBell(), make(chan struct{}, 1)
	l.ctx, l.cancel = context.WithCancel(e.ctx)
	e.running.Go(func() { tasks.Persist(l.ctx, "cluster "+name, l.run) })
	return l
}

func (l *loop) wake() {
	l.changes.Add(1)
	l.bell.Ring()
}

func (l *loop) run() {
	var again time.Time
	for l.bell.Wait(l.ctx, again) {
		began := time.Now()
		if !again.IsZero() && !began.Before(again) {
			l.changes.Add(1)
		}
		report := l.report()
		if report == nil {
			again = time.Time{}
			continue
		}
		cost := time.Since(began)
		l.notify(l.name)
		again = report.Plan.Again
		if err := l.try(func() error { return l.act(report) }); err != nil && l.ctx.Err() == nil {
			l.Logger.Warn("cannot record a cluster's next steps", "cluster", l.name, "error", err)
			again = time.Now().Add(time.Second)
		}
		// Resting as long as it planned keeps a large, busy cluster to half a core.
		tasks.Sleep(l.ctx, min(cost, time.Second))
	}
}

func (l *loop) report() *Report {
	l.planning.Lock()
	defer l.planning.Unlock()
	changes := l.changes.Load()
	if l.last != nil && l.lastAfter == changes {
		return l.last
	}
	report := l.reportOrFault()
	if report == nil {
		return nil
	}
	var previous plan.Plan
	if l.last != nil {
		previous = l.last.Plan
	}
	report.Plan.JudgeWaits(report.Input, previous)
	l.last, l.lastAfter = report, changes
	return report
}

// replan fills in a plan's input as it goes, and returns nil if the cluster is gone.
func (l *loop) replan(in *plan.Input) *Report {
	// A call ends by storing its outcome and then clearing busy, so they are read the other way round.
	held := l.memory()
	if *in = held.Input; !l.gather(in, l.Store.Snapshot(), l.name, held.busy) {
		return nil
	}
	report := &Report{Input: *in, Plan: plan.Make(*in)}
	report.Plan.Waits = l.withHosts(l.name, report.Plan.Waits)
	l.mentionSnapshots(report)
	return report
}

// memory is the part of a plan's input that a loop holds.
type memory struct {
	plan.Input
	busy map[string]bool
}

func (l *loop) memory() memory {
	l.state.Lock()
	defer l.state.Unlock()
	return memory{plan.Input{Kubernetes: l.kubernetes, Tasks: maps.Clone(l.taskRuns)}, maps.Clone(l.busy)}
}

// gather fills in the rest of a plan's input. It reports whether the cluster exists.
func (e *Engine) gather(in *plan.Input, r store.Reader, name string, busy map[string]bool) bool {
	in.Intent, in.Cluster = intent.Load(r, name), store.Clusters.Get(r, name)
	if in.Intent == nil || in.Cluster == nil {
		return false
	}
	in.Intent.SnapshotUpgrades = e.snapshotsUpgrades()
	in.Started, in.Timing, in.Configs, in.Installer = e.started, e.Timing, e.Configs, e.installers.lookup(r)
	ids := slices.Collect(maps.Keys(in.Intent.Nodes))
	for _, member := range store.Members.By(r, name) {
		ids = append(ids, member.Machine)
	}
	slices.Sort(ids)
	for _, id := range slices.Compact(ids) {
		machine := e.machine(r, id)
		machine.Busy = busy[id]
		if machine.Member != nil {
			if set := in.Intent.Set(machine.Member.Set); set != nil && set.SpreadBy != "" {
				machine.Zone = inventory.Labels(r, machine.Identity, machine.Seen)[set.SpreadBy]
			}
		}
		in.Machines = append(in.Machines, machine)
	}
	in.Quarantined = map[string]bool{}
	for _, orphan := range in.Cluster.OrphanedNodes {
		identity := store.Machines.Get(r, orphan.Machine)
		in.Quarantined[orphan.Machine] = identity != nil && identity.Quarantine != nil && identity.Quarantine.Cluster == name
	}
	in.Now = time.Now()
	return true
}

func (e *Engine) machine(r store.Reader, id string) plan.Machine {
	m := plan.Machine{ID: id, Member: store.Members.Get(r, id), Identity: store.Machines.Get(r, id), Seen: e.Observer.Get(id)}
	// The store hears of a new boot a moment before the inventory does.
	if m.Identity != nil && m.Seen.Reachable && m.Seen.Boot != m.Identity.Peer.Boot {
		seen := *m.Seen
		seen.Connected, seen.Reachable = false, false
		m.Seen = &seen
	}
	m.Host = intent.Terms(r, m.Identity, m.Seen.Hardware)
	return m
}
