package project

import (
	"maps"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/omni"
)

// publishUsers shows each user as Omni does: a User by ID, and an Identity by e-mail address.
func (p *Projector) publishUsers(commit store.Commit) {
	users, identities := p.View.Table(resource.Users.Type), p.View.Table(resource.Identities.Type)
	for change := range store.Users.Changes(commit) {
		was, user := change.Before, change.After
		stays := was != nil && user != nil && user.ID == was.ID
		if was != nil && !stays {
			identities.Mirror(was.Email, nil)
			users.Mirror(was.ID, nil)
		}
		if user == nil {
			continue
		}
		identity := resource.Identities.New(user.Email, &omni.IdentitySpec{UserId: user.ID})
		maps.Copy(identity.Labels, user.Labels)
		identity.Labels[resource.LabelUserID] = user.ID
		users.Publish(resource.Users.New(user.ID, &omni.UserSpec{Role: user.Role}))
		identities.Publish(identity)
	}
}
