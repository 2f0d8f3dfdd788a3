package join

import (
	"context"
	"net/netip"
	"slices"

	"github.com/roostmetal/roost/internal/state/store"
)

// ShowedDisk places an arrival that asks for the key of a machine's encrypted disk. While that is
// locked its hardware cannot be read, so the disk stands in for it.
func (s *Service) ShowedDisk(ctx context.Context, source netip.Addr, machine string, consent bool) error {
	r := s.Store.Snapshot()
	a, former := store.Arrivals.Get(r, source.String()), store.Machines.Get(r, machine)
	switch {
	case a == nil || former == nil || !slices.Contains(namesakes(r, a), former), !consent && former.AwaitsReadmission:
		return nil
	case s.answers(ctx, former):
		return errStillOnline(former.ID)
	}
	return s.Store.Update(ctx, func(tx *store.Tx) error {
		a, now := store.Arrivals.Get(tx, source.String()), store.Machines.Get(tx, machine)
		if a == nil || now == nil || now.Peer.Boot != former.Peer.Boot {
			return errChanged
		}
		next := *now
		if next.AwaitsReadmission = !consent; consent {
			next.Peer, next.UniqueToken, next.Proven, next.MayBeReadmitted = a.Peer, newUniqueToken(tx, now), false, false
			store.Arrivals.Delete(tx, source.String())
		}
		store.Machines.Put(tx, machine, &next)
		return checkArrival(tx, a)
	})
}
