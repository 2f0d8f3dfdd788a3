package join

import (
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/joinargs"
	"github.com/roostmetal/roost/internal/model/media"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
)

// held says why an arrival must wait for an administrator, or returns nil. former is the record
// that it matches, if any.
func held(r store.Reader, a *fleet.Arrival, former *fleet.Machine) error {
	hasJoinToken := !isHomeToken(r, a.JoinToken)
	switch {
	case former == nil && !hasJoinToken && !readmitted(r, a.UUID):
		return errNotOnRecord
	case former == nil || former.MayBeReadmitted:
		return nil
	case !hasJoinToken:
		return errMemberHeld(former.ID)
	case store.Members.Get(r, former.ID) != nil && !backFromFailedInstall(r, a, former):
		return errMemberHeld(former.ID)
	}
	return nil
}

// setAwaitsReadmission shows on a record, if there is one, whether matching hardware is waiting.
func setAwaitsReadmission(tx *store.Tx, m *fleet.Machine, awaits bool) {
	if m != nil && m.AwaitsReadmission != awaits {
		next := *m
		next.AwaitsReadmission = awaits
		store.Machines.Put(tx, m.ID, &next)
	}
}

// record turns an arrival that is not held into a machine.
func (s *Service) record(tx *store.Tx, a *fleet.Arrival, former *fleet.Machine, hardware *fleet.Hardware, configured bool) *fleet.Machine {
	m := &fleet.Machine{
		ID: a.UUID, FirmwareUUID: a.UUID, Peer: a.Peer, Since: time.Now(), AwaitingApproval: s.RequireApproval,
		JoinToken: a.JoinToken, JoinTokenName: intent.TokenName(tx, a.JoinToken), ByExposedToken: store.ExposedTokens.Get(tx, a.JoinToken) != nil,
	}
	if former != nil {
		inherit(tx, m, former)
	} else if !usableAsID(tx, a.UUID) {
		m.ID = uuid.NewString()
	}
	byHomeToken := isHomeToken(tx, a.JoinToken)
	if byHomeToken && former != nil {
		m.JoinToken, m.JoinTokenName = former.JoinToken, former.JoinTokenName
	} else if byHomeToken {
		store.Readmissions.Delete(tx, a.UUID)
	}
	m.UniqueToken = newUniqueToken(tx, m)
	if hardware != nil {
		hardware.RememberDisks(store.Hardware.Get(tx, m.ID))
		store.Hardware.Put(tx, m.ID, hardware)
	}
	// What Roost installed was made from the former origin, and another would change its config.
	seenConfigured := configured && hardware != nil
	if bootedInstalled := byHomeToken || seenConfigured; bootedInstalled && former != nil {
		m.Origin = former.Origin
	} else {
		m.Origin = OriginFor(tx, s.Home, hardware, m)
	}
	store.Arrivals.Delete(tx, a.Peer.Address.String())
	store.Machines.Put(tx, m.ID, m)
	return m
}

func usableAsID(r store.Reader, stated string) bool {
	id, err := uuid.Parse(stated)
	return err == nil && id != uuid.Nil && id != uuid.Max && id.String() == stated && store.Machines.Get(r, stated) == nil
}

// inherit gives a new record what passes on from the one that it replaces. Hardware can be
// imitated, so trust passes on only with an administrator's consent.
func inherit(r store.Reader, m, former *fleet.Machine) {
	m.ID, m.FirmwareUUID, m.Since, m.Quarantine = former.ID, former.FirmwareUUID, former.Since, former.Quarantine
	// The token of a provider's request is for this one machine, and nobody else has seen it.
	tokenVouches := intent.RequestOf(r, former) != nil && !former.Approved
	switch {
	case former.MayBeReadmitted:
		m.Approved, m.AwaitingApproval, m.ByExposedToken = former.Approved, former.AwaitingApproval, former.ByExposedToken
	case former.AwaitingApproval, store.Members.Get(r, former.ID) != nil && !tokenVouches:
		m.AwaitingApproval = true
	}
}

// OriginFor returns what a machine needs to come home. Its hardware is nil if it could not be read.
func OriginFor(r store.Reader, home joinargs.Home, hardware *fleet.Hardware, m *fleet.Machine) fleet.Origin {
	homeToken, tunnel := installationOf(r).HomeToken(), m.Peer.Tunnel.IsValid()
	if hardware == nil {
		origin := home.Origin(nil, "", m.JoinToken, tunnel)
		origin.HomeToken = homeToken
		return origin
	}
	booted := strings.Fields(hardware.Cmdline)
	if len(booted) == 0 {
		booted, _ = media.Contents(hardware.Schematic)
	}
	// A URL with the home token leads here as surely as one with the machine's join token.
	token := m.JoinToken
	if strings.Contains(joinargs.APIURL(booted), homeToken) {
		token = homeToken
	}
	origin := home.Origin(booted, media.EmbeddedConfig(hardware.Schematic), token, tunnel)
	origin.Schematic, origin.Talos, origin.HomeToken = hardware.Schematic, hardware.Talos.Tag(), homeToken
	return origin
}

// backFromFailedInstall reports whether an arrival may have a member's record with no
// administrator's consent.
//
// A failed first install reboots a machine, and its unique token is gone. If it said so itself, over
// the link of that last boot, it gets its record back, so that the failure shows and it can leave
// its cluster. But only its join token and its hardware vouch for it, and both can be copied. So it
// gets no config until it is approved.
func backFromFailedInstall(r store.Reader, a *fleet.Arrival, former *fleet.Machine) bool {
	member := store.Members.Get(r, former.ID)
	saidSo := member != nil && !member.Joined && member.InstallFailedOn != "" && member.InstallFailedOn == former.Peer.Boot
	return saidSo && a.JoinToken == former.JoinToken
}
