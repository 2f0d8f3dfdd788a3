// Package hosts takes physical hosts through their life: power, network boot and wipes. Package
// lifecycle decides each step, and package site reaches the hardware.
//
// Each host has its own reconcile.Loop, so a slow BMC holds up no other. A step is stored before its
// call is made, and only if the host and its machine's claim are as they were when it was decided.
// One that cuts power or writes a disk is decided a second time, from readings taken for it.
package hosts

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/decide/lifecycle"
	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/driver/factory"
	"github.com/roostmetal/roost/internal/driver/site"
	"github.com/roostmetal/roost/internal/driver/talos"
	"github.com/roostmetal/roost/internal/engine/execute"
	"github.com/roostmetal/roost/internal/engine/reconcile"
	"github.com/roostmetal/roost/internal/model/bmcconfig"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/joinargs"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/util/tasks"
	"github.com/roostmetal/roost/proto/roost"
)

// Inventory observes the machines, and holds a connection to each that is online.
type Inventory interface {
	execute.Observer
	Node(id string) talos.Node
}

// Config is what a Controller needs.
type Config struct {
	Store     *store.Store
	Inventory Inventory
	Engine    *execute.Engine
	Factory   *factory.Factory
	Home      joinargs.Home
	// NetworkBoot is that of the server's own site.
	NetworkBoot site.BootOptions
	Timing      lifecycle.Timing
	// Publish is given a host's status whenever it may have changed, and nil once the host is gone.
	Publish func(name string, status *Status)
	Logger  *slog.Logger
}

// Controller reconciles every host.
type Controller struct {
	Config
	running reconcile.Runner
	hosts   reconcile.Set[*host]
	// demand tells each host whether a cluster waits for it.
	demand *reconcile.Loop
	local  *site.Site
	agents agents
	images images
	trails *trails
	// stopping lets one cluster member at a time be checked and shut down.
	stopping sync.Mutex

	// publishing is held by a host to show its status, and exclusively to take one away.
	publishing sync.RWMutex

	mu sync.RWMutex
	// foreign has the machines with a foreign disk, and for each whether Roost booted it.
	foreign map[string]bool
}

// New starts a controller that runs until ctx ends. Call Run afterwards.
func New(ctx context.Context, config Config) (c *Controller, err error) {
	c = &Controller{Config: config, trails: newTrails(), foreign: map[string]bool{}}
	c.agents.sites, c.images.known = map[string]*agent{}, map[string]*image{}
	c.running = reconcile.Runner{Context: ctx, Store: c.Store, Logger: c.Logger}
	c.demand = c.running.NewLoop("the demand for hosts")
	if c.local, err = site.Open(config.NetworkBoot, ownSite{c}, config.Logger); err != nil {
		return nil, err
	}
	c.Engine.ForeseeWith(c.foresee)
	c.Inventory.OnChange(func(id string) { c.machineChanged(c.Store.Snapshot(), id) })
	c.Store.Subscribe(c.stored)
	c.demand.Start(c.shareDemand)
	return c, nil
}

// Run serves network boot, and returns once the controller has stopped or that has failed.
func (c *Controller) Run() error {
	if err := c.local.Run(c.running.Context); err != nil && c.running.Context.Err() == nil {
		return err
	}
	<-c.running.Context.Done()
	c.running.Wait()
	return nil
}

func (c *Controller) wake(records []*fleet.Host) {
	for _, record := range records {
		c.hosts.Wake(record.Name)
	}
}

func (c *Controller) stored(commit store.Commit) {
	for change := range store.Hardware.Changes(commit) {
		c.noteForeignDisks(change)
		c.machineChanged(commit.Snapshot, change.ID)
	}
	for change := range store.Hosts.Changes(commit) {
		_ = tasks.Contain("host "+change.ID, func() { c.hostChanged(commit.Snapshot, change) }) // the other hosts must still hear
	}
	for change := range store.Machines.Changes(commit) {
		c.machineChanged(commit.Snapshot, change.ID)
	}
	for change := range store.Members.Changes(commit) {
		c.machineChanged(commit.Snapshot, change.ID)
	}
	for change := range store.DiskConsents.Changes(commit) {
		c.machineChanged(commit.Snapshot, change.ID)
	}
	for change := range store.ResourceChanges(commit) {
		if h := c.hosts.Get(change.ID); h != nil && change.Latest().Type == resource.Hosts.Type {
			h.forgetPower()
		}
		c.demand.Wake()
	}
}

func (c *Controller) hostChanged(r store.Reader, change store.Change[fleet.Host]) {
	c.hosts.Keep(change.ID, change.After != nil, c.startHost)
	before, after := cmp.Or(change.Before, &fleet.Host{}), cmp.Or(change.After, &fleet.Host{})
	if before.Machine != "" && before.Machine != after.Machine {
		c.machineChanged(r, before.Machine) // another host may have it now
	}
	c.demand.Wake()
	if change.After == nil {
		c.publishing.Lock()
		defer c.publishing.Unlock()
		c.Publish(change.ID, nil)
	}
}

func (c *Controller) machineChanged(r store.Reader, id string) {
	_ = tasks.Contain("the hosts of machine "+id, func() { // they look again by themselves
		c.wake(store.Hosts.By(r, store.OnMachine(id)))
		if identity := store.Machines.Get(r, id); identity != nil {
			c.wake(intent.LikelyHosts(r, identity, c.Inventory.Get(id).Hardware))
		}
	})
	c.demand.Wake()
}

// anyForeignDisks reports whether a machine in the pool may be waiting for consent.
func (c *Controller) anyForeignDisks(anyHosts bool) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, bootedByRoost := range c.foreign {
		if bootedByRoost || anyHosts {
			return true
		}
	}
	return false
}

func (c *Controller) noteForeignDisks(change store.Change[fleet.Hardware]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.foreign, change.ID)
	if change.After != nil && slices.ContainsFunc(plan.LocalDisks(change.After), fleet.Disk.Foreign) {
		c.foreign[change.ID] = change.After.BootedByRoost()
	}
}

// input is what a decision depends on, with what its call needs besides.
type input struct {
	lifecycle.Input
	declared *resource.Resource
	password string
	// The premises are that the host's resource, its record and its machine's claim stay as they are.
	sameResource, sameRecord, sameClaim reconcile.Premise
}

// gather reports false if the host is gone.
func (h *host) gather(r store.Reader) (in input, ok bool) {
	if in.declared, in.Host = intent.Host(r, h.name); in.Host == nil {
		return in, false
	}
	in.sameResource = reconcile.Unchanged(r, store.Resources(resource.Hosts.Type), h.name)
	in.sameRecord, in.sameClaim = reconcile.Unchanged(r, store.Hosts, h.name), reconcile.Unchanged(r, store.Members, in.Host.Machine)
	in.Now, in.Timing, in.Spec = time.Now(), h.Timing, resource.Hosts.Spec(in.declared)
	if password := store.HostPasswords.Get(r, h.name); password != nil {
		in.password = *password
	}
	in.Source, in.Machine, in.Taken = h.source(in), h.Engine.Machine(r, in.Host.Machine), map[string]string{}

	ids := append(store.MachinesWith(r, append(in.Host.Inventory.Cards(), in.Spec.BootMac)...), in.Spec.Machine)
	for _, spelling := range in.Host.Inventory.UUIDs() {
		in.SharedUUID = in.SharedUUID || len(store.Hosts.By(r, store.FirmwareUUID(spelling))) > 1
		for _, identity := range store.Machines.By(r, store.FirmwareUUID(spelling)) {
			ids = append(ids, identity.ID)
		}
	}
	slices.Sort(ids)
	for _, id := range slices.Compact(ids) {
		if m := h.Engine.Machine(r, id); m.Identity != nil {
			in.Lookalikes = append(in.Lookalikes, m)
			if _, other := intent.HostOf(r, id); other != nil && other.Name != h.name {
				in.Taken[id] = other.Name
			}
		}
	}
	in.Named = in.Host.Machine != "" && intent.ClusterNaming(r, in.Host.Machine) != ""

	h.state.Lock()
	defer h.state.Unlock()
	in.Power, in.Demand, in.IdleSince = h.power, h.wanted, h.idleSince
	if in.Now.Before(h.watchUntil) {
		in.Timing.Rest = in.Timing.Poll
	}
	return in, true
}

func (c *Controller) source(in input) roost.BMCCommand_Source {
	address, err := bmcconfig.ParseAddress(in.Spec.GetBmc().GetAddress())
	knowsCard := in.Spec.BootMac != "" || len(in.Host.Inventory.Cards()) > 0
	switch {
	case err != nil:
		return roost.BMCCommand_SOURCE_DEFAULT
	case address.VirtualMedia:
		return roost.BMCCommand_SOURCE_VIRTUAL_MEDIA
	case c.servesBoot(in.Spec.Site) && knowsCard:
		return roost.BMCCommand_SOURCE_NETWORK
	default:
		return roost.BMCCommand_SOURCE_DEFAULT
	}
}
