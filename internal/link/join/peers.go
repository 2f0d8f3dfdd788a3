package join

import (
	"net/netip"
	"time"

	"github.com/roostmetal/roost/internal/link"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/store"
)

// identifyWait bounds how long an arrival's first events and logs are held for it.
const identifyWait = 30 * time.Second

// stored mirrors a commit into the hub, before the call that caused it is answered.
func (s *Service) stored(commit store.Commit) {
	var touched []netip.Addr
	touch := func(before, after fleet.Peer) {
		// The hub knows a live endpoint better than the store does.
		if before.Endpoint, after.Endpoint = (netip.AddrPort{}), (netip.AddrPort{}); before != after {
			touched = append(touched, before.Address, after.Address)
		}
	}
	for change := range store.Machines.Changes(commit) {
		var before, after fleet.Peer
		if change.Before != nil {
			before = change.Before.Peer
		}
		if change.After != nil {
			after = change.After.Peer
		}
		touch(before, after)
	}
	for change := range store.Arrivals.Changes(commit) {
		if change.Before == nil || change.After == nil {
			touch(fleet.Peer{}, change.Latest().Peer)
			s.track(change.Latest(), change.After != nil)
		} else {
			touch(change.Before.Peer, change.After.Peer)
		}
	}
	// Removals go first, to free the keys that moved.
	var live []fleet.Peer
	for _, address := range touched {
		if peer, ok := peerAt(commit.Snapshot, address); ok {
			live = append(live, peer)
		} else if address.IsValid() {
			s.Hub.RemovePeer(address)
		}
	}
	for _, peer := range live {
		key, err := link.ParseKey(peer.Boot)
		if current := s.Hub.Status(peer.Address); current.PublicKey == key {
			peer.Endpoint = current.Endpoint
		}
		if err == nil {
			err = s.Hub.SetPeer(link.Peer{Address: peer.Address, PublicKey: key, Endpoint: peer.Endpoint, Virtual: peer.Tunnel})
		}
		if err != nil {
			s.Logger.Error("cannot give a machine its link", "address", peer.Address, "error", err)
		}
	}
}

func peerAt(r store.Reader, address netip.Addr) (fleet.Peer, bool) {
	if m := store.Machines.First(r, store.Address(address)); m != nil {
		return m.Peer, true
	}
	if a := store.Arrivals.Get(r, address.String()); a != nil {
		return a.Peer, true
	}
	return fleet.Peer{}, false
}

// Connected reports whether this boot of a machine has a link.
func (s *Service) Connected(peer fleet.Peer) bool {
	status := s.Hub.Status(peer.Address)
	return status.Connected && status.PublicKey.String() == peer.Boot
}

// LinkChanged saves a peer's new endpoint, so that Roost can call it after a restart.
func (s *Service) LinkChanged(status link.Status) {
	if a := s.arrivalAt(status.Address); a != nil {
		a.bell.Ring()
	}
	outdated := func(r store.Reader) bool {
		peer, ok := peerAt(r, status.Address)
		return ok && status.Endpoint.IsValid() && peer.Boot == status.PublicKey.String() && peer.Endpoint != status.Endpoint
	}
	if !outdated(s.Store.Snapshot()) {
		return
	}
	err := s.Store.Update(s.ctx, func(tx *store.Tx) error {
		if !outdated(tx) {
			return nil
		}
		if m := store.Machines.First(tx, store.Address(status.Address)); m != nil {
			store.Machines.Edit(tx, m.ID, func(next *fleet.Machine) { next.Peer.Endpoint = status.Endpoint })
			return nil
		}
		next := *store.Arrivals.Get(tx, status.Address.String())
		next.Peer.Endpoint = status.Endpoint
		store.Arrivals.Put(tx, status.Address.String(), &next)
		return nil
	})
	if err != nil && s.ctx.Err() == nil {
		s.Logger.Warn("cannot save a machine's endpoint", "address", status.Address, "error", err)
	}
}

// MachineAt returns the machine that has a link address. For an arrival it waits a while, so that
// what a machine sends first is not lost.
func (s *Service) MachineAt(address netip.Addr) (string, bool) {
	if a := s.arrivalAt(address); a != nil {
		select {
		case <-a.gone:
		case <-time.After(identifyWait):
		}
	}
	if m := store.Machines.First(s.Store.Snapshot(), store.Address(address)); m != nil {
		return m.ID, true
	}
	return "", false
}
