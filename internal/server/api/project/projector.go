// Package project computes Omni's status resources from intent, decisions and observations, and
// keeps them in the view beside the stored resources.
//
// Projections are never stored, and nothing inside Roost reads them. They follow a change within
// moments, and after Flush they reflect every write that has returned.
package project

import (
	"context"
	"sync"
	"time"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/driver/factory"
	"github.com/roostmetal/roost/internal/engine/execute"
	"github.com/roostmetal/roost/internal/engine/inventory"
	"github.com/roostmetal/roost/internal/link/join"
	"github.com/roostmetal/roost/internal/model/joinargs"
	"github.com/roostmetal/roost/internal/server/api/view"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/util/tasks"
)

// Config is what a Projector needs.
type Config struct {
	Store     *store.Store
	View      *view.View
	Inventory *inventory.Inventory
	Engine    *execute.Engine
	Factory   *factory.Factory
	Failures  *join.Failures
	Home      joinargs.Home
	// WireGuardEndpoint is the advertised one.
	WireGuardEndpoint string
}

// Projector keeps a view current.
type Projector struct {
	Config
	bell tasks.Bell

	mu    sync.Mutex
	dirty dirty

	// flushing guards the rest.
	flushing sync.Mutex
	// shown has what was last published for each cluster, and under "" for the join tokens.
	shown map[string]map[resource.Ref]bool
	// owners has the cluster that published each resource last: a machine may have moved on.
	owners      map[resource.Ref]string
	tokenExpiry time.Time
	tokensStale bool
	tokensRest  time.Time

	catalogue catalogue
}

// dirty is what must be computed again.
type dirty struct {
	machines, clusters, failures map[string]bool
	tokens                       bool
}

func newDirty() dirty {
	return dirty{machines: map[string]bool{}, clusters: map[string]bool{}, failures: map[string]bool{}}
}

// New fills the view. Run keeps it current.
func New(config Config) *Projector {
	p := &Projector{
		Config: config, bell: tasks.NewBell(), dirty: newDirty(),
		shown: map[string]map[resource.Ref]bool{}, owners: map[resource.Ref]string{},
	}
	p.publishServer()
	p.Inventory.OnChange(func(id string) { p.mark(func(d *dirty) { d.machines[id] = true }) })
	p.Engine.OnChange(func(name string) { p.mark(func(d *dirty) { d.clusters[name] = true }) })
	p.Failures.OnChange(func(id string) { p.mark(func(d *dirty) { d.failures[id] = true }) })
	p.Store.Subscribe(p.stored)
	p.Flush()
	return p
}

// Run returns when ctx ends.
func (p *Projector) Run(ctx context.Context) {
	for next := p.flush(false); p.bell.Wait(ctx, next); {
		next = p.flush(false)
	}
}

// Flush brings the view up to date.
func (p *Projector) Flush() {
	p.flush(true)
	p.bell.Ring() // a token's expiry may have moved
}

// CountTokenUses computes the join tokens' statuses now. They lag in a rush of joins, and clients
// decide from them whether a token may be revoked.
func (p *Projector) CountTokenUses() {
	p.mark(func(d *dirty) { d.tokens = true })
	p.Flush()
}

func (p *Projector) mark(change func(*dirty)) {
	defer p.bell.Ring()
	p.mu.Lock()
	defer p.mu.Unlock()
	change(&p.dirty)
}

func (p *Projector) stored(commit store.Commit) {
	p.publishUsers(commit)
	p.mark(func(d *dirty) {
		for change := range store.ResourceChanges(commit) {
			r := change.Latest()
			if table := p.View.Table(r.Type); table != nil {
				table.Mirror(r.ID, change.After)
			}
			switch r.Type {
			case resource.MachineLabels.Type:
				d.machines[r.ID] = true
			case resource.JoinTokens.Type, resource.DefaultJoinTokens.Type:
				d.tokens = true
			}
			if cluster := intent.ClusterAffectedBy(commit.Snapshot, r); cluster != "" {
				d.clusters[cluster] = true
			}
		}
		for change := range store.Machines.Changes(commit) {
			d.machines[change.ID] = true
			d.tokens = d.tokens || change.Before == nil || change.After == nil ||
				change.Before.JoinToken != change.After.JoinToken || change.Before.Proven != change.After.Proven
		}
		for range store.ExposedTokens.Changes(commit) {
			d.tokens = true
		}
		markHostMachines(commit, d.machines)
		p.showRequests(commit, d)
		for change := range store.Hardware.Changes(commit) {
			d.tokens = d.tokens || change.Before.Installed() != change.After.Installed()
		}
		for change := range store.Members.Changes(commit) {
			d.clusters[change.Latest().Cluster] = true
			if change.Before == nil || change.After == nil {
				d.machines[change.ID] = true
			}
		}
	})
}

// flush returns when the join tokens are next due. Their statuses count every machine, so unless
// all is asked for they get a twentieth of the time, or a rush of joins would take its square.
func (p *Projector) flush(all bool) time.Time {
	p.flushing.Lock()
	defer p.flushing.Unlock()
	p.mu.Lock()
	work := p.dirty
	p.dirty = newDirty()
	p.mu.Unlock()

	r := p.Store.Snapshot()
	for id := range work.machines {
		_ = tasks.Contain("the status of machine "+id, func() { p.publishMachine(r, id) })
	}
	for id := range work.failures {
		_ = tasks.Contain("a failure to join", func() { p.publishFailure(id) })
	}
	for name := range work.clusters {
		_ = tasks.Contain("the status of cluster "+name, func() { p.publishCluster(name) })
	}
	now := time.Now()
	p.tokensStale = p.tokensStale || work.tokens || !p.tokenExpiry.IsZero() && now.After(p.tokenExpiry)
	if p.tokensStale && !all && now.Before(p.tokensRest) {
		return p.tokensRest
	} else if p.tokensStale {
		_ = tasks.Contain("the status of the join tokens", func() { p.replace("", p.tokenResources(r, now)) })
		p.tokensStale, p.tokensRest = false, now.Add(min(20*time.Since(now), time.Second))
	}
	return p.tokenExpiry
}

func (p *Projector) publishCluster(name string) {
	upgrade := resource.TalosUpgradeStatuses.Spec(p.View.Table(resource.TalosUpgradeStatuses.Type).Get(name))
	report := p.Engine.Report(name)
	p.replace(name, append(clusterResources(report, upgrade), snapshotResources(report)...))
}

// replace publishes one owner's resources in the order given, and removes those it no longer has.
func (p *Projector) replace(owner string, resources []*resource.Resource) {
	now := make(map[resource.Ref]bool, len(resources))
	for _, r := range resources {
		now[r.Ref()], p.owners[r.Ref()] = true, owner
		p.View.Table(r.Type).Publish(r)
	}
	for ref := range p.shown[owner] {
		if !now[ref] && p.owners[ref] == owner {
			delete(p.owners, ref)
			p.View.Table(ref.Type).Mirror(ref.ID, nil)
		}
	}
	if p.shown[owner] = now; len(now) == 0 {
		delete(p.shown, owner)
	}
}
