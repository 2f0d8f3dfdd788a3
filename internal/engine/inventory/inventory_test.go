package inventory_test

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/driver/talos"
	"github.com/roostmetal/roost/internal/engine/inventory"
	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/testkit/storetest"
	"github.com/roostmetal/roost/internal/testkit/testtool"
	"github.com/roostmetal/roost/proto/talos/resources"
)

// machine is a Talos machine in maintenance, and every connection to it.
type machine struct {
	talos.Node
	id      string
	address netip.Addr
	offline atomic.Bool
	// connect runs before each connection is made, and may fail it.
	connect  func(context.Context) error
	hostname atomic.Value
	meta     sync.Map
	open     atomic.Int32
}

func (*machine) Maintenance() bool { return true }
func (m *machine) Close()          { m.open.Add(-1) }

func (*machine) Watch(ctx context.Context, w talos.Watcher) error {
	w.Status(fleet.Status{Stage: fleet.StageMaintenance})
	<-ctx.Done()
	return ctx.Err()
}

func (*machine) Version(context.Context) (version.Version, error) { return version.Version{}, nil }

func (m *machine) Hardware(context.Context) (*fleet.Hardware, error) {
	name, _ := m.hostname.Load().(string)
	return &fleet.Hardware{Hostname: name}, nil
}

func (m *machine) WriteMeta(_ context.Context, key uint32, value string) error {
	m.meta.Store(key, value)
	return nil
}

type site struct {
	*inventory.Inventory
	t *testing.T
}

// observe starts an inventory of machines, each on its first boot.
func observe(t *testing.T, machines ...*machine) site {
	byAddress := map[netip.Addr]*machine{}
	for i, m := range machines {
		m.address = netip.AddrFrom4([4]byte{10, 0, 0, byte(i + 1)})
		byAddress[m.address] = m
	}
	s := site{t: t, Inventory: inventory.New(t.Context(), inventory.Config{
		Store: storetest.Open(t), Logger: slog.New(slog.DiscardHandler),
		Connected: func(peer fleet.Peer) bool { return !byAddress[peer.Address].offline.Load() },
		Connect: func(ctx context.Context, address netip.Addr, _ *config.Secrets) (talos.Node, error) {
			m := byAddress[address]
			if m.connect != nil {
				if err := m.connect(ctx); err != nil {
					return nil, err
				}
			}
			m.open.Add(1)
			return m, nil
		},
	})}
	t.Cleanup(s.Wait)
	for _, m := range machines {
		s.boot(m, "first")
	}
	return s
}

func (s site) boot(m *machine, boot string) {
	require.NoError(s.t, s.Store.Update(s.t.Context(), func(tx *store.Tx) error {
		store.Machines.Put(tx, m.id, &fleet.Machine{
			ID: m.id, FirmwareUUID: m.id, UniqueToken: "token of " + m.id, Peer: fleet.Peer{Address: m.address, Boot: boot},
		})
		return nil
	}))
}

func (s site) awaitReading(m *machine, boot string) {
	s.t.Helper()
	testtool.Await(s.t, "a reading of "+m.id, func() bool {
		seen := s.Get(m.id)
		return seen.Reachable && seen.Boot == boot
	})
}

func TestAMachineIsReadAndGivenItsToken(t *testing.T) {
	m := &machine{id: "a"}
	m.hostname.Store("edge-1")
	s := observe(t, m)
	s.awaitReading(m, "first")
	require.Equal(t, "edge-1", s.Get("a").Hardware.Hostname)
	require.Equal(t, fleet.StageMaintenance, s.Get("a").Status.Stage)
	token, _ := m.meta.Load(uint32(resources.MetaUniqueToken))
	require.Equal(t, "token of a", token)
	require.False(t, s.Get("unknown").Connected)
}

func TestHardwareIsSavedOnlyWhenItChanges(t *testing.T) {
	m := &machine{id: "a"}
	s := observe(t, m)
	var writes atomic.Int32
	awaitSaved := func(name string) {
		testtool.Await(t, "its hardware to be saved", func() bool {
			saved := store.Hardware.Get(s.Store.Snapshot(), "a")
			return saved != nil && saved.Hostname == name
		})
	}
	awaitSaved("")
	s.Store.Subscribe(func(commit store.Commit) {
		for change := range store.Hardware.Changes(commit) {
			if !commit.Initial && change.After != nil {
				writes.Add(1)
			}
		}
	})
	for range 3 {
		require.NoError(t, s.Refresh(t.Context(), "a"))
	}
	m.hostname.Store("renamed")
	require.NoError(t, s.Refresh(t.Context(), "a"))
	require.Equal(t, "renamed", s.Get("a").Hardware.Hostname, "a refresh returns with what is newer than the call")
	awaitSaved("renamed")
	require.NoError(t, s.Refresh(t.Context(), "a"))
	testtool.Await(t, "the commit to be heard of", func() bool { return writes.Load() > 0 })
	require.EqualValues(t, 1, writes.Load())
}

func TestAnOfflineMachineKeepsItsHardwareAndLosesItsConnection(t *testing.T) {
	m := &machine{id: "a"}
	m.hostname.Store("edge-1")
	s := observe(t, m)
	s.awaitReading(m, "first")
	m.offline.Store(true)
	s.LinkChanged(m.address)
	seen := s.Get("a")
	require.False(t, seen.Connected || seen.Reachable)
	require.Empty(t, seen.Status.Stage)
	require.Equal(t, "edge-1", seen.Hardware.Hostname)
	require.Nil(t, s.Node("a"))
	testtool.Await(t, "the connection to close", func() bool { return m.open.Load() == 0 })
}

func TestANewBootIsNotDescribedByTheReadingOfTheLast(t *testing.T) {
	var booting atomic.Bool
	m := &machine{id: "a", connect: func(context.Context) error {
		if booting.Load() {
			return errors.New("connection refused")
		}
		return nil
	}}
	s := observe(t, m)
	s.awaitReading(m, "first")
	booting.Store(true)
	s.boot(m, "second")
	testtool.Await(t, "the refusal", func() bool { return s.Get("a").Error == "connection refused" })
	require.False(t, s.Get("a").Reachable)
	booting.Store(false)
	s.awaitReading(m, "second")
	require.Empty(t, s.Get("a").Error)
}

func TestABadMachineCostsNoOther(t *testing.T) {
	hangs := &machine{id: "hangs", connect: func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }}
	panics := &machine{id: "panics", connect: func(context.Context) error { panic("a bug") }}
	foreign := &machine{id: "foreign", connect: func(context.Context) error { return talos.ErrForeign }}
	good := &machine{id: "good"}
	s := observe(t, hangs, panics, foreign, good)
	s.awaitReading(good, "first")
	testtool.Await(t, "the reasons", func() bool { return s.Get("panics").Error != "" && s.Get("foreign").Foreign })
	require.False(t, s.Get("hangs").Reachable || s.Get("panics").Reachable || s.Get("panics").Foreign)
}
