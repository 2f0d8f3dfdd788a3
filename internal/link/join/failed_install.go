package join

import (
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/store"
)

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
