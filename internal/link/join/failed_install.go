package join

import (
	"github.com/roostmetal/roost/internal/fleet"
	"github.com/roostmetal/roost/internal/store"
)

// backFromFailedInstall reports whether an arrival may have a member's record with no
// administrator's consent.
//
// A failed first install reboots a machine, and its unique token is gone. If it said so itself, over
// the link of that last boot, it is again what it was before it was claimed: a new machine that only
// its join token and its hardware vouch for. That is not enough where an approval was asked for.
func (s *Service) backFromFailedInstall(r store.Reader, a *fleet.Arrival, former *fleet.Machine) bool {
	member := store.Members.Get(r, former.ID)
	saidSo := member != nil && !member.Joined && member.InstallFailedOn != "" && member.InstallFailedOn == former.Peer.Boot
	needsApproval := s.RequireApproval || former.Approved
	return saidSo && !needsApproval && a.JoinToken == former.JoinToken
}
