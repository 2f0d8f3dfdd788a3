package join

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/roostmetal/roost/internal/driver/talos"
	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/util/redact"
	"github.com/roostmetal/roost/internal/util/tasks"
)

const (
	// arrivalLife is how long an arrival is kept without a link. A machine that still wants one
	// provisions again.
	arrivalLife  = 10 * time.Minute
	checkLife    = 2 * time.Minute
	readTimeout  = 20 * time.Second
	probeTimeout = 3 * time.Second
)

var errChanged = errors.New("the records changed while it was being identified")

// arrival is the work of identifying one caller.
type arrival struct {
	bell   tasks.Bell
	cancel context.CancelFunc
	// gone is closed when the work has ended.
	gone chan struct{}
	// check marks a caller that is no machine. It is not inspected or reported, and goes sooner.
	check atomic.Bool
	// source is where it called from, unknown after a restart until it calls again.
	source atomic.Pointer[netip.Addr]
	// reported is the reason that was last shown for it.
	reported   string
	reportedAt time.Time
}

func (work *arrival) claimant(a *fleet.Arrival) claimant {
	if source := work.source.Load(); source != nil {
		return claimant{a.UUID, *source}
	}
	return claimant{uuid: a.UUID}
}

func (s *Service) arrivalAt(address netip.Addr) *arrival {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.arrivals[address]
}

func (s *Service) arrivalCount() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.arrivals)
}

func (s *Service) track(stored *fleet.Arrival, present bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	address := stored.Peer.Address
	if !present {
		if a := s.arrivals[address]; a != nil {
			a.cancel()
		}
		return
	}
	ctx, cancel := context.WithCancel(s.ctx)
	a := &arrival{bell: tasks.NewBell(), cancel: cancel, gone: make(chan struct{})}
	s.arrivals[address] = a
	s.running.Go(func() {
		tasks.Persist(ctx, "the arrival at "+address.String(), func() { s.identify(ctx, stored, a) })
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.arrivals, address)
		cancel()
		close(a.gone)
	})
}

// identify returns when the arrival has become a machine or has been dropped.
func (s *Service) identify(ctx context.Context, a *fleet.Arrival, work *arrival) {
	drop := func() bool { return s.Store.Update(ctx, func(tx *store.Tx) error { return expire(tx, a) }) == nil }
	lastContact := time.Now()
	for retry := tasks.NewBackoff(100*time.Millisecond, 5*time.Second); ; {
		var err error
		switch check, refused := work.check.Load(), checkArrival(s.Store.Snapshot(), a); {
		case check && time.Since(a.Since) < checkLife:
		case check || time.Since(lastContact) > arrivalLife:
			if drop() {
				return
			}
		case refused != nil:
			if s.report(a, work, refused); drop() {
				return
			}
		case s.Connected(a.Peer):
			lastContact = time.Now()
			if err = s.place(ctx, a); err == nil {
				s.Failures.clear(work.claimant(a))
				s.Failures.clear(claimant{uuid: a.UUID})
				return
			}
		default:
			err = errNoLink
		}
		if err != nil && ctx.Err() == nil {
			s.report(a, work, err)
		}
		if !work.bell.Wait(ctx, time.Now().Add(retry.NextBackOff())) {
			return
		}
	}
}

// report shows why an arrival has not joined: at once if only a person can change that, and
// otherwise once it has had its time. A reason that stays is counted once a minute.
func (s *Service) report(a *fleet.Arrival, work *arrival, err error) {
	why, known := errors.AsType[failure](err)
	if !known {
		why = failure{"unreadable", "its link is up, but it cannot be identified: " + redact.String(redact.Credentials, talos.Text(err.Error()))}
	}
	mayYetAnswer := !known || why == errNoLink
	if mayYetAnswer && time.Since(a.Since) < cmp.Or(s.SilentAfter, time.Minute) {
		return
	}
	if why.reason != work.reported {
		s.Logger.Warn("a machine showed a valid join token but has not joined", "uuid", talos.Text(a.UUID), "reason", why)
	} else if time.Since(work.reportedAt) < time.Minute {
		return
	}
	work.reported, work.reportedAt = why.reason, time.Now()
	s.Failures.add(work.claimant(a), why, work.reportedAt)
}

func expire(tx *store.Tx, a *fleet.Arrival) error {
	store.Arrivals.Delete(tx, a.Peer.Address.String())
	for _, m := range namesakes(tx, a) {
		setAwaitsReadmission(tx, m, false)
	}
	return nil
}

// place reads an arrival's hardware and gives it a record.
func (s *Service) place(ctx context.Context, a *fleet.Arrival) error {
	hardware, err := s.inspect(ctx, a.Peer.Address, nil)
	configured := err == nil && hardware == nil
	if configured {
		hardware, err = s.inspectAsMember(ctx, a)
	}
	if err != nil {
		return err
	}
	// A machine that rebooted looks connected for a minute more, so its old boot is asked.
	former := formerSelf(s.Store.Snapshot(), a, hardware)
	if former != nil && s.answers(ctx, former) {
		return errStillOnline(former.ID)
	}
	var placed *fleet.Machine
	var hold error
	err = s.Store.Update(ctx, func(tx *store.Tx) error {
		current, now := store.Arrivals.Get(tx, a.Peer.Address.String()), formerSelf(tx, a, hardware)
		formerRebooted := now != nil && former != nil && now.Peer.Boot != former.Peer.Boot
		if current == nil || (now == nil) != (former == nil) || formerRebooted {
			return errChanged
		}
		if err := checkArrival(tx, current); err != nil {
			return err // its token was revoked meanwhile
		}
		if hold = held(tx, current, now); hold != nil {
			setAwaitsReadmission(tx, now, true)
		} else {
			placed = s.record(tx, current, now, hardware, configured)
		}
		return nil
	})
	if err = cmp.Or(err, hold); err != nil {
		return err
	}
	s.Logger.Info("machine joined", "machine", placed.ID, "tunnel", placed.Peer.Tunnel.IsValid(), "returning", former != nil)
	if placed.AwaitingApproval {
		s.Logger.Info("machine awaits approval", "machine", placed.ID, "fix", "roost machine approve "+placed.ID)
	}
	return nil
}

// inspectAsMember reads an arrival that has a config with the secrets of the machines that it may be.
// It returns nil unless that shows it to be one of them.
func (s *Service) inspectAsMember(ctx context.Context, a *fleet.Arrival) (*fleet.Hardware, error) {
	r, tried := s.Store.Snapshot(), map[*config.Secrets]bool{nil: true}
	for _, m := range namesakes(r, a) {
		secrets := store.SecretsOf(r, m.ID)
		if tried[secrets] {
			continue
		}
		tried[secrets] = true
		hardware, err := s.inspect(ctx, a.Peer.Address, secrets)
		if err != nil {
			return nil, err
		}
		if former := formerSelf(r, a, hardware); hardware != nil && former != nil && store.SecretsOf(r, former.ID) == secrets {
			return hardware, nil
		}
	}
	return nil, nil
}

// inspect returns nil for a machine that runs a config with other secrets, and so shows nothing.
func (s *Service) inspect(ctx context.Context, address netip.Addr, secrets *config.Secrets) (*fleet.Hardware, error) {
	leave, err := s.inspecting.Enter(ctx)
	if err != nil {
		return nil, err
	}
	defer leave()
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	node, err := s.Connect(ctx, address, secrets)
	if errors.Is(err, talos.ErrForeign) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer node.Close()
	return node.Hardware(ctx)
}

func (s *Service) answers(ctx context.Context, m *fleet.Machine) bool {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	node, err := s.Connect(ctx, m.Peer.Address, nil)
	if err == nil {
		node.Close()
	}
	return err == nil || errors.Is(err, talos.ErrForeign)
}

func namesakes(r store.Reader, a *fleet.Arrival) []*fleet.Machine {
	all := slices.Concat(store.Machines.By(r, store.FirmwareUUID(a.UUID)), store.Machines.By(r, store.StandInUUID(a.UUID)))
	if m := store.Machines.Get(r, a.UUID); m != nil && m.FirmwareUUID != a.UUID {
		all = append(all, m)
	}
	return all
}

// formerSelf finds the record of a machine that lost its unique token. A record without hardware
// is of a machine that has only ever run a foreign config, and its UUID must do.
func formerSelf(r store.Reader, a *fleet.Arrival, hardware *fleet.Hardware) *fleet.Machine {
	candidates := namesakes(r, a)
	if a.Sealed {
		// Whatever hardware it shows, a seal is good for no second record.
		if at := slices.IndexFunc(candidates, func(m *fleet.Machine) bool { return isIDOf(m.ID, a.UUID) }); at >= 0 {
			return candidates[at]
		}
		return nil
	}
	for _, m := range candidates {
		known := store.Hardware.Get(r, m.ID)
		recognised := known != nil && hardware != nil && sameHardware(known, hardware)
		nothingAgainst := hardware == nil || m.ID == a.UUID
		if presumed := known == nil && nothingAgainst; recognised || presumed {
			return m
		}
	}
	return nil
}

// sameHardware needs a network card in common, and a disk too if both have serials.
func sameHardware(a, b *fleet.Hardware) bool {
	serials := func(h *fleet.Hardware) (all []string) {
		for _, disk := range h.Disks {
			if disk.Serial != "" && !disk.CDROM && disk.Transport != "usb" {
				all = append(all, disk.Serial)
			}
		}
		return all
	}
	sharesCard := slices.ContainsFunc(a.Links, func(link fleet.NetworkLink) bool {
		return link.MAC != "" && slices.ContainsFunc(b.Links, func(other fleet.NetworkLink) bool { return other.MAC == link.MAC })
	})
	ours, theirs := serials(a), serials(b)
	disksAgree := len(ours) == 0 || len(theirs) == 0 || slices.ContainsFunc(ours, func(serial string) bool { return slices.Contains(theirs, serial) })
	return sharesCard && disksAgree
}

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
