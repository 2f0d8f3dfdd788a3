package join

import (
	"time"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/joinargs"
	"github.com/roostmetal/roost/internal/state/store"
)

// Redial judges a Provision from a machine that has made one on this boot before.
//
// Talos provisions the moment that a tried config arrives, often before the config's addresses and
// resolvers are in place. So a proof is answered only once the network has had networkLag to
// follow. Until then the call is refused, and Talos makes it again on a new connection.
func Redial(r store.Reader, m *fleet.Machine, joinToken string, now time.Time, networkLag time.Duration) fleet.Redial {
	redial := fleet.Redial{Boot: m.Peer.Boot, Proof: joinargs.ProofIn(joinToken), Answered: true}
	member := store.Members.Get(r, m.ID)
	if onTrial := redial.Proof != "" && member != nil && member.Operation != nil && member.Operation.Trial.Proof == redial.Proof; !onTrial {
		redial.Proof = ""
		return redial
	}
	if redial.Asked = now; m.Redial.Proof == redial.Proof {
		redial.Asked = m.Redial.Asked
	}
	activeSince := redial.Asked
	if op := member.Operation; op.Call == fleet.CallTry && op.Outcome == fleet.OutcomeAccepted && op.At.Before(activeSince) {
		activeSince = op.At
	}
	alreadyAnswered := m.Redial.Proof == redial.Proof && m.Redial.Answered
	redial.Answered = alreadyAnswered || !now.Before(activeSince.Add(networkLag))
	return redial
}
