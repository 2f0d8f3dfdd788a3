package join

import (
	"time"

	"github.com/roostmetal/roost/internal/link"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
)

// caller is one Provision request.
type caller struct {
	claimant
	boot, joinToken, uniqueToken string
	asksTunnel, mustTunnel       bool
	// check marks a caller that is no machine.
	check      bool
	networkLag time.Duration
}

// machine returns the record whose unique token the caller holds. The UUID must agree too, or a
// cloned disk would be the same machine twice.
func (c caller) machine(r store.Reader) *fleet.Machine {
	if c.uniqueToken != "" {
		for _, m := range store.Machines.By(r, store.UniqueToken(c.uniqueToken)) {
			if m.GoesBy(c.uuid) {
				return m
			}
		}
	}
	return nil
}

func (c caller) mayTry(r store.Reader) error {
	if store.Ejected.Get(r, c.uuid) != nil {
		return errEjected
	}
	if c.machine(r) != nil {
		return nil
	}
	_, err := c.credential(r)
	return err
}

func (c caller) admit(tx *store.Tx, arrivals int) (fleet.Peer, error) {
	if err := c.mayTry(tx); err != nil {
		return fleet.Peer{}, err
	}
	sameBoot, arrived := store.Machines.First(tx, store.Boot(c.boot)), store.Arrivals.First(tx, store.Boot(c.boot))
	if m := c.machine(tx); m != nil {
		if sameBoot != nil && sameBoot != m {
			return fleet.Peer{}, errKeyInUse
		}
		if arrived != nil {
			store.Arrivals.Delete(tx, arrived.Peer.Address.String())
		}
		return c.readmit(tx, m), nil
	}
	// Public keys are no secret, so nothing that a repeat from one boot asks for changes its answer.
	// An operator's choice of transport does: the link may never have come up.
	switch {
	case sameBoot != nil && sameBoot.Proven:
		return fleet.Peer{}, errKeyInUse
	case sameBoot != nil:
		next := *sameBoot
		if next.Peer = c.peer(tx, next.ID, next.Peer, next.Peer.Tunnel.IsValid()); next.Peer != sameBoot.Peer {
			store.Machines.Put(tx, next.ID, &next)
		}
		return next.Peer, nil
	case arrived != nil:
		next := *arrived
		if next.Peer = c.peer(tx, next.UUID, next.Peer, next.Peer.Tunnel.IsValid()); next.Peer != arrived.Peer {
			store.Arrivals.Put(tx, next.Peer.Address.String(), &next)
		}
		return next.Peer, nil
	}
	shown, err := c.credential(tx)
	if err != nil {
		return fleet.Peer{}, err
	}
	// Callers with no more than the home token leave room for those with a join token.
	homeShareUsed := arrivals >= maxArrivals/2 && isHomeToken(tx, shown.token)
	if arrivals >= maxArrivals || homeShareUsed {
		return fleet.Peer{}, errCrowded
	}
	arrived = &fleet.Arrival{
		Peer: c.peer(tx, c.uuid, fleet.Peer{Address: link.NewAddress()}, c.asksTunnel), UUID: c.uuid,
		JoinToken: shown.token, Sealed: shown.sealed, Since: time.Now(),
	}
	store.Arrivals.Put(tx, arrived.Peer.Address.String(), arrived)
	return arrived.Peer, nil
}

// readmit gives a link to a machine that has shown its unique token. It returns no peer if the
// machine is to call again.
func (c caller) readmit(tx *store.Tx, m *fleet.Machine) fleet.Peer {
	next, last := *m, m.Peer
	redials := m.Proven && last.Boot == c.boot
	if redials {
		next.Redial = Redial(tx, m, c.joinToken, time.Now(), c.networkLag)
	}
	tooEarly := redials && !next.Redial.Answered
	if !tooEarly {
		next.Peer, next.Proven, next.AwaitsReadmission, next.MayBeReadmitted = c.peer(tx, m.ID, last, c.asksTunnel), true, false, false
	}
	// Talos dials its tunnel again only for a new virtual address. The old connection may be dead,
	// as it is once the machine's own address has changed.
	if redials && !tooEarly && next.Peer.Tunnel.IsValid() {
		next.Peer.Tunnel = link.NewVirtualAddress()
	}
	if next.Peer != last || next.Redial != m.Redial || !m.Proven || m.AwaitsReadmission || m.MayBeReadmitted {
		store.Machines.Put(tx, m.ID, &next)
	}
	if tooEarly {
		return fleet.Peer{}
	}
	return next.Peer
}

// peer returns the caller's end of the link, keeping the address and, within one boot, the rest.
// The server's choice of transport comes first, then that made for the machine, then tunnel.
func (c caller) peer(r store.Reader, id string, last fleet.Peer, tunnel bool) fleet.Peer {
	if choice, chosen := intent.TunnelChoice(r, id); chosen || c.mustTunnel {
		tunnel = choice || c.mustTunnel
	}
	if last.Boot == c.boot && last.Tunnel.IsValid() == tunnel {
		return last
	}
	next := fleet.Peer{Address: last.Address, Boot: c.boot}
	if tunnel {
		next.Tunnel = link.NewVirtualAddress()
	}
	return next
}
