// Package inventory observes machines: one connection to each that is online, kept current by
// watches and events.
//
// Observations live in memory. Hardware is also saved when it changes, and only then, so an idle
// fleet writes nothing and an offline machine can still be described. Each machine is read by its
// own goroutine under its own deadline, so a bad one slows no other.
package inventory

import (
	"context"
	"log/slog"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/roostmetal/roost/internal/driver/talos"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/util/tasks"
)

// maxConnecting bounds the first readings under way when a whole fleet returns at once.
const maxConnecting = 64

// Config is what an Inventory needs.
type Config struct {
	Store   *store.Store
	Connect talos.Connector
	// Connected reports whether this boot of a machine has a link.
	Connected func(fleet.Peer) bool
	Logger    *slog.Logger
}

// Inventory holds the latest observation of every machine.
type Inventory struct {
	Config
	ctx        context.Context
	running    tasks.Group
	connecting tasks.Gate
	never      *fleet.Observation

	mu        sync.RWMutex
	machines  map[string]*machine
	listeners []func(id string)
}

// machine is one machine's entry.
type machine struct {
	id   string
	seen atomic.Pointer[fleet.Observation]

	// mu orders changes to seen, and guards the rest.
	mu sync.Mutex
	// visit is nil while the machine is offline.
	visit       *visit
	heardEvents bool
	// phase is the part of a sequence that the machine last began.
	phase  string
	joined joining
}

// joining is when a boot's hardware was read in order to identify it.
type joining struct {
	boot string
	at   time.Time
}

// New starts to observe the store's machines, until ctx ends.
func New(ctx context.Context, config Config) *Inventory {
	inv := &Inventory{
		Config: config, ctx: ctx, machines: map[string]*machine{},
		connecting: tasks.NewGate(maxConnecting, 3*time.Second), never: &fleet.Observation{Since: time.Now()},
	}
	inv.Store.Subscribe(inv.stored)
	return inv
}

// Wait returns once ctx has ended and every connection is closed.
func (inv *Inventory) Wait() {
	<-inv.ctx.Done()
	inv.running.Wait()
}

// OnChange adds a listener for changed observations. It must be quick, and may be called for
// several machines at once.
func (inv *Inventory) OnChange(listener func(id string)) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	inv.listeners = append(inv.listeners, listener)
}

// Get returns the latest observation of a machine, and never nil.
func (inv *Inventory) Get(id string) *fleet.Observation {
	if m := inv.find(id); m != nil {
		return m.seen.Load()
	}
	return inv.never
}

// Node returns the open connection to a machine, or nil. It stays the inventory's to close.
func (inv *Inventory) Node(id string) talos.Node {
	var node talos.Node
	inv.withVisit(id, func(v *visit) { node = v.node })
	return node
}

// Poll asks for a new reading of a machine, and does not wait for it.
func (inv *Inventory) Poll(id string) {
	inv.withVisit(id, func(v *visit) { v.ask(0) })
}

// Refresh reads all of a machine again. When it returns, the machine's observation is either
// newer than the call or says that it is unreachable, unless ctx ended first.
func (inv *Inventory) Refresh(ctx context.Context, id string) error {
	done := make(chan struct{})
	waiting := false
	inv.withVisit(id, func(v *visit) {
		if waiting = v.node != nil; waiting {
			v.waiters = append(v.waiters, done)
		}
		v.ask(staleHardware | staleConfig)
	})
	if waiting {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// LinkChanged tells the inventory that a link came up or went down.
func (inv *Inventory) LinkChanged(address netip.Addr) {
	if identity := store.Machines.First(inv.Store.Snapshot(), store.Address(address)); identity != nil {
		if m := inv.find(identity.ID); m != nil {
			inv.follow(m)
		}
	}
}

func (inv *Inventory) find(id string) *machine {
	inv.mu.RLock()
	defer inv.mu.RUnlock()
	return inv.machines[id]
}

func (inv *Inventory) withVisit(id string, use func(*visit)) {
	if m := inv.find(id); m != nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		if m.visit != nil {
			use(m.visit)
		}
	}
}

func (inv *Inventory) stored(commit store.Commit) {
	for change := range store.Machines.Changes(commit) {
		inv.mu.Lock()
		m := inv.machines[change.ID]
		if m == nil {
			m = &machine{id: change.ID}
			m.seen.Store(&fleet.Observation{Since: time.Now(), Hardware: store.Hardware.Get(commit.Snapshot, change.ID)})
			inv.machines[change.ID] = m
		}
		if change.After == nil {
			delete(inv.machines, change.ID)
		}
		inv.mu.Unlock()
		if !commit.Initial && change.Before == nil && m.seen.Load().Hardware != nil {
			m.mu.Lock()
			m.joined = joining{change.After.Peer.Boot, time.Now()}
			m.mu.Unlock()
		}
		inv.follow(m)
	}
}

// follow starts or ends the visit to a machine, so that there is one exactly while its current
// boot is connected.
func (inv *Inventory) follow(m *machine) {
	inv.update(m, func(seen *fleet.Observation) bool {
		var peer fleet.Peer
		if identity := store.Machines.Get(inv.Store.Snapshot(), m.id); identity != nil {
			peer = identity.Peer
		}
		connected := peer.Boot != "" && inv.Connected(peer)
		stillOffline := m.visit == nil && !connected
		sameBoot := m.visit != nil && connected && m.visit.peer.Boot == peer.Boot && m.visit.peer.Address == peer.Address
		if stillOffline || sameBoot {
			return false
		}
		if m.visit != nil {
			m.visit.end()
			m.visit = nil
		}
		if connected {
			m.visit = inv.startVisit(m, peer)
		}
		seen.Connected, seen.Since, seen.Reachable, seen.Error, seen.Foreign = connected, time.Now(), false, "", false
		// A stage that leads to a reboot explains the silence; any other is now unknown.
		if stage := seen.Status.Stage; connected || stage == fleet.StageRunning || stage == fleet.StageMaintenance || stage == fleet.StageBooting {
			seen.Status = fleet.Status{}
		}
		return true
	})
}

// update lets change edit a copy of a machine's observation under its lock, and publishes the
// copy if change returns true.
func (inv *Inventory) update(m *machine, change func(*fleet.Observation) bool) {
	if !m.edit(change) {
		return
	}
	inv.mu.RLock()
	listeners := inv.listeners
	inv.mu.RUnlock()
	for _, listener := range listeners {
		_ = tasks.Contain("a listener to the inventory", func() { listener(m.id) }) // the others must still hear
	}
}

func (m *machine) edit(change func(*fleet.Observation) bool) (changed bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	last := m.seen.Load()
	next := *last
	if !change(&next) {
		return false
	}
	if next.Reachable != last.Reachable {
		next.Since = time.Now()
	}
	m.seen.Store(&next)
	return true
}
