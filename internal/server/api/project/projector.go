// Package project computes Omni's status resources from intent, decisions and observations, and
// keeps them in the view beside the stored resources.
//
// Projections are never stored, and nothing inside Roost reads them. They follow a change within
// moments. Whoever must see them sooner waits only for those that its own write touched, so a
// cluster that is slow to plan holds up no write to another.
package project

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/driver/factory"
	"github.com/roostmetal/roost/internal/engine/execute"
	"github.com/roostmetal/roost/internal/engine/inventory"
	"github.com/roostmetal/roost/internal/link/join"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/joinargs"
	"github.com/roostmetal/roost/internal/server/api/view"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/util/tasks"
)

// Reporter is the engine.
type Reporter interface {
	// Report takes every finished write into account, and may have to wait for the cluster's loop.
	Report(cluster string) *execute.Report
	OnChange(func(cluster string))
}

// Config is what a Projector needs.
type Config struct {
	Store     store.ReadOnly
	View      *view.View
	Inventory *inventory.Inventory
	Engine    Reporter
	Factory   *factory.Factory
	Failures  *join.Failures
	Home      joinargs.Home
	// WireGuardEndpoint is the advertised one.
	WireGuardEndpoint string
}

// subject is something whose statuses are computed together.
type subject struct {
	kind subjectKind
	id   string
}

// subjectKind is also the order in which statuses are computed: the parts come before the whole.
type subjectKind int

const (
	aMachine subjectKind = iota
	aJoinFailure
	aCluster
	allJoinTokens
)

var joinTokens = subject{kind: allJoinTokens}

// Projector keeps a view current. Each change marks some subjects as stale. Run refreshes those one
// after another, and a writer refreshes its own at once, whatever Run is busy with.
type Projector struct {
	Config
	bell tasks.Bell
	// tokenExpiry fires when the next join token expires.
	tokenExpiry *time.Timer
	catalogue   catalogue

	// mu guards stale and refreshing. It is never held while a status is computed.
	mu    sync.Mutex
	stale map[subject]bool
	// refreshing has the subjects that are being computed, each by one goroutine, so that an older
	// result cannot overwrite a newer one. refreshed is signalled when one of them is done.
	refreshing map[subject]bool
	refreshed  sync.Cond

	// replacing guards shown, which has what was last published for each cluster, and under "" for
	// the join tokens.
	replacing sync.Mutex
	shown     map[string]map[resource.Ref]bool
}

// New fills the view. Run keeps it current.
func New(config Config) *Projector {
	p := &Projector{
		Config: config, bell: tasks.NewBell(),
		stale: map[subject]bool{}, refreshing: map[subject]bool{}, shown: map[string]map[resource.Ref]bool{},
	}
	p.refreshed.L = &p.mu
	p.tokenExpiry = time.AfterFunc(never, func() { p.markStale(joinTokens) })
	p.publishServer()
	p.Inventory.OnChange(func(id string) { p.markStale(subject{aMachine, id}) })
	p.Engine.OnChange(func(name string) { p.markStale(subject{aCluster, name}) })
	p.Failures.OnChange(func(id string) { p.markStale(subject{aJoinFailure, id}) })
	p.Store.Subscribe(p.stored)
	for _, s := range p.staleSubjects() {
		p.refresh(s)
	}
	return p
}

// Run returns when ctx ends. The join tokens' statuses count every machine, so they get only a
// twentieth of its time, or a rush of joins would take its square.
func (p *Projector) Run(ctx context.Context) {
	defer p.tokenExpiry.Stop()
	var again, tokensDue time.Time
	for p.bell.Wait(ctx, again) {
		again = time.Time{}
		for _, s := range p.staleSubjects() {
			switch began := time.Now(); {
			case s != joinTokens:
				p.refresh(s)
			case began.Before(tokensDue):
				again = tokensDue
			default:
				p.refresh(s)
				tokensDue = began.Add(min(20*time.Since(began), time.Second))
			}
		}
	}
}

// Track returns a context to write under. After flush, the view reflects all that was so written.
func (p *Projector) Track(ctx context.Context) (_ context.Context, flush func()) {
	ctx, written := p.Store.Track(ctx)
	return ctx, func() {
		for _, s := range inOrder(touchedBy(written())) {
			p.refresh(s)
		}
	}
}

// Flush computes the statuses of a cluster now.
func (p *Projector) Flush(cluster string) { p.recompute(subject{aCluster, cluster}) }

// CountTokenUses computes the join tokens' statuses now. They lag in a rush of joins, and clients
// decide from them whether a token may be revoked.
func (p *Projector) CountTokenUses() { p.recompute(joinTokens) }

func (p *Projector) recompute(s subject) {
	p.markStale(s)
	p.refresh(s)
}

func (p *Projector) markStale(s subject) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stale[s] = true
	p.bell.Ring()
}

func (p *Projector) staleSubjects() []subject {
	p.mu.Lock()
	defer p.mu.Unlock()
	return inOrder(p.stale)
}

func inOrder(subjects map[subject]bool) []subject {
	return slices.SortedFunc(maps.Keys(subjects), func(a, b subject) int { return cmp.Compare(a.kind, b.kind) })
}

// stored shows a commit's rows and marks what is computed from them, in one step: whoever has seen
// a row in the view also finds its subjects stale.
func (p *Projector) stored(commit store.Commit) {
	p.mu.Lock()
	defer p.mu.Unlock()
	defer p.bell.Ring()
	p.publishUsers(commit)
	p.publishRequests(commit)
	for change := range store.ResourceChanges(commit) {
		if table := p.View.Table(change.Latest().Type); table != nil {
			table.Mirror(change.ID, change.After)
		}
	}
	maps.Copy(p.stale, touchedBy(commit))
}

// touchedBy returns the subjects whose statuses a commit may have changed.
func touchedBy(commit store.Commit) map[subject]bool {
	touched := map[subject]bool{}
	for change := range store.ResourceChanges(commit) {
		r := change.Latest()
		switch r.Type {
		case resource.MachineLabels.Type:
			touched[subject{aMachine, r.ID}] = true
		case resource.JoinTokens.Type, resource.DefaultJoinTokens.Type:
			touched[joinTokens] = true
		}
		if cluster := intent.ClusterAffectedBy(commit.Snapshot, r); cluster != "" {
			touched[subject{aCluster, cluster}] = true
		}
	}
	for change := range store.Clusters.Changes(commit) {
		touched[subject{aCluster, change.ID}] = true
	}
	for change := range store.Members.Changes(commit) {
		touched[subject{aCluster, change.Latest().Cluster}] = true
		if change.Before == nil || change.After == nil {
			touched[subject{aMachine, change.ID}] = true
		}
	}
	for change := range store.Machines.Changes(commit) {
		touched[subject{aMachine, change.ID}] = true
		if was, is := change.Before, change.After; was == nil || is == nil || was.JoinToken != is.JoinToken || was.Proven != is.Proven {
			touched[joinTokens] = true
		}
	}
	for change := range store.Hardware.Changes(commit) {
		if change.Before.Installed() != change.After.Installed() {
			touched[joinTokens] = true
		}
	}
	for range store.ExposedTokens.Changes(commit) {
		touched[joinTokens] = true
	}
	// A machine has labels from its host and from its request.
	for change := range store.Hosts.Changes(commit) {
		for _, host := range []*fleet.Host{change.Before, change.After} {
			if host != nil && host.Machine != "" {
				touched[subject{aMachine, host.Machine}] = true
			}
		}
	}
	for change := range store.MachineRequests.Changes(commit) {
		for _, m := range store.Machines.By(commit.Snapshot, store.JoinToken(change.Latest().JoinToken)) {
			touched[subject{aMachine, m.ID}] = true
		}
	}
	return touched
}

// refresh returns once a subject's statuses are newer than its last mark. It computes them itself,
// unless another goroutine has.
func (p *Projector) refresh(s subject) {
	if !p.take(s) {
		return
	}
	defer p.release(s)
	switch s.kind {
	case aMachine:
		_ = tasks.Contain("the status of machine "+s.id, func() { p.publishMachine(s.id) })
	case aJoinFailure:
		_ = tasks.Contain("a failure to join", func() { p.publishFailure(s.id) })
	case aCluster:
		_ = tasks.Contain("the status of cluster "+s.id, func() { p.publishCluster(s.id) })
	case allJoinTokens:
		_ = tasks.Contain("the status of the join tokens", p.publishTokens)
	default:
		panic(fmt.Sprintf("subjects of kind %d have no statuses", s.kind))
	}
}

// take waits until nobody is computing a subject, and takes it over if it is still stale.
func (p *Projector) take(s subject) (taken bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.refreshing[s] {
		p.refreshed.Wait()
	}
	if !p.stale[s] {
		return false
	}
	delete(p.stale, s)
	p.refreshing[s] = true
	return true
}

func (p *Projector) release(s subject) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.refreshing, s)
	p.refreshed.Broadcast()
}

func (p *Projector) publishCluster(name string) {
	upgrade := resource.TalosUpgradeStatuses.Spec(p.View.Table(resource.TalosUpgradeStatuses.Type).Get(name))
	for _, removed := range p.replace(name, clusterResources(p.Engine.Report(name), upgrade)) {
		// Whoever has waited for a machine to leave its cluster must find it free.
		if removed.Type == resource.ClusterMachineStatuses.Type {
			p.recompute(subject{aMachine, removed.ID})
		}
	}
}

// replace publishes one cluster's resources in the order given, and removes those it no longer has.
// A machine may have moved on since the cluster's report was made, and what its next cluster has
// published about it stays.
func (p *Projector) replace(cluster string, resources []*resource.Resource) (removed []resource.Ref) {
	p.replacing.Lock()
	defer p.replacing.Unlock()
	shownBy := func(ref resource.Ref) string {
		if current := p.View.Table(ref.Type).Get(ref.ID); current != nil {
			return current.Labels[resource.LabelCluster]
		}
		return cluster
	}
	movedOn := func(ref resource.Ref) bool {
		if shownBy(ref) == cluster {
			return false
		}
		member := store.Members.Get(p.Store.Snapshot(), ref.ID)
		return member != nil && member.Cluster != cluster
	}
	now := make(map[resource.Ref]bool, len(resources))
	for _, r := range resources {
		if now[r.Ref()] = true; !movedOn(r.Ref()) {
			p.View.Publish(r)
		}
	}
	for ref := range p.shown[cluster] {
		if !now[ref] && shownBy(ref) == cluster {
			p.View.Table(ref.Type).Mirror(ref.ID, nil)
			removed = append(removed, ref)
		}
	}
	if p.shown[cluster] = now; len(now) == 0 {
		delete(p.shown, cluster)
	}
	return removed
}
