package intent

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/omni"
)

const (
	maxTokenName = 16
	maxTokens    = 1000
)

// CreateFirstToken gives a new installation its default join token.
func CreateFirstToken(tx *store.Tx, now time.Time) {
	token := resource.JoinTokens.New(rand.Text(), &omni.JoinTokenSpec{Name: "initial"})
	save(tx, nil, token, now)
	save(tx, nil, resource.DefaultJoinTokens.New(resource.DefaultJoinTokenID, &omni.DefaultJoinTokenSpec{TokenId: token.ID}), now)
}

// CreateToken adds a join token and returns its ID, which is the secret. Without an expiry it
// lasts until it is revoked.
func (e *Editor) CreateToken(ctx context.Context, name string, expiry *timestamppb.Timestamp) (string, error) {
	token := resource.JoinTokens.New(rand.Text(), &omni.JoinTokenSpec{Name: name, ExpirationTime: expiry})
	// Problems go by the name, since the ID means nothing to the caller yet.
	named := &resource.Resource{Metadata: resource.Metadata{Type: token.Type, ID: name}}
	return token.ID, e.Store.Update(ctx, func(tx *store.Tx) error {
		edit := &Edit{tx: tx, now: time.Now().UTC()}
		edit.checkTokenSpec(token, named)
		if expiry != nil && !expiry.AsTime().After(edit.now) {
			edit.refuse(named, "would have expired already", "give a time in the future, or none")
		}
		if len(joinTokens.All(tx))-len(store.SiteTokens.All(tx)) >= maxTokens {
			edit.refuse(named, fmt.Sprintf("there are %d join tokens already", maxTokens), "delete some with `roost jointoken delete`")
		}
		if len(edit.problems) > 0 {
			return edit.problems
		}
		save(tx, nil, token, edit.now)
		return nil
	})
}

// TokenToHandOut returns the join token that is named, or else the default one, if a machine could
// join with it.
func TokenToHandOut(r store.Reader, named string) (string, error) {
	token := cmp.Or(named, DefaultToken(r))
	switch TokenState(r, token, time.Now()) {
	case omni.JoinTokenStatusSpec_ACTIVE:
		return token, nil
	case omni.JoinTokenStatusSpec_UNKNOWN:
		return "", Refusef(ErrNotFound, "there is no such join token; `roost jointoken list` shows them")
	default:
		return "", Refusef(ErrConflict, "the join token is revoked or has expired, so no machine could join with it")
	}
}

// TokenName returns a join token's name, or "" for one that does not exist.
func TokenName(r store.Reader, token string) string {
	return resource.JoinTokens.Spec(joinTokens.Get(r, token)).GetName()
}

// DefaultToken returns the join token that is handed out unless another is named.
func DefaultToken(r store.Reader) string {
	return resource.DefaultJoinTokens.Spec(defaultTokens.Get(r, resource.DefaultJoinTokenID)).GetTokenId()
}

// TokenState says whether a join token admits new machines. It is UNKNOWN for one that does not exist.
func TokenState(r store.Reader, token string, now time.Time) omni.JoinTokenStatusSpec_State {
	stored := joinTokens.Get(r, token)
	switch spec := resource.JoinTokens.Spec(stored); {
	case stored == nil && admitsForRequest(r, token):
		return omni.JoinTokenStatusSpec_ACTIVE
	case stored == nil || leaving(stored):
		return omni.JoinTokenStatusSpec_UNKNOWN
	case spec.Revoked:
		return omni.JoinTokenStatusSpec_REVOKED
	case spec.ExpirationTime != nil && now.After(spec.ExpirationTime.AsTime()):
		return omni.JoinTokenStatusSpec_EXPIRED
	default:
		return omni.JoinTokenStatusSpec_ACTIVE
	}
}

// restampMachines keeps the label of a token's machines true when the token is renamed.
func restampMachines(tx *store.Tx, before, after *resource.Resource) {
	name := resource.JoinTokens.Spec(after).GetName()
	if name == resource.JoinTokens.Spec(before).GetName() {
		return
	}
	for _, m := range store.Machines.By(tx, store.JoinToken(after.ID)) {
		next := *m
		next.JoinTokenName = name
		store.Machines.Put(tx, m.ID, &next)
	}
}

func (e *Edit) checkToken(before, r *resource.Resource) {
	if before == nil {
		e.refuse(r, "join tokens are made by the server", "use `roost jointoken create`")
	}
	e.checkTokenSpec(r, r)
}

// checkTokenSpec reports the faults of a token as those of blamed.
func (e *Edit) checkTokenSpec(token, blamed *resource.Resource) {
	spec := resource.JoinTokens.Spec(token)
	if spec.Name == "" || utf8.RuneCountInString(spec.Name) > maxTokenName || !fits(spec.Name, maxValueBytes) {
		e.refuse(blamed, fmt.Sprintf("the name must have 1 to %d characters, all printable", maxTokenName), "")
	}
	if spec.ExpirationTime != nil && !spec.ExpirationTime.IsValid() {
		e.refuse(blamed, "the expiry is not a valid time", "")
	}
	// Classes select machines by the name.
	for _, other := range joinTokens.All(e.tx) {
		if other.ID != token.ID && resource.JoinTokens.Spec(other).Name == spec.Name {
			e.refuse(blamed, fmt.Sprintf("another join token is named %q", spec.Name), "choose another name")
		}
	}
}

func (e *Edit) checkTokenRemoval(r *resource.Resource) {
	if DefaultToken(e.tx) == r.ID {
		e.refuse(r, "is the default join token", "revoke it, or first choose another with `roost jointoken make-default`")
	}
}

func (e *Edit) checkDefaultToken(before, r *resource.Resource) {
	token := resource.DefaultJoinTokens.Spec(r).TokenId
	switch state := TokenState(e.tx, token, e.now); {
	case r.ID != resource.DefaultJoinTokenID || state == omni.JoinTokenStatusSpec_UNKNOWN:
		e.refuse(r, fmt.Sprintf("must have the ID %q and name an existing join token", resource.DefaultJoinTokenID), "")
	case isSiteToken(e.tx, token):
		e.refuse(r, fmt.Sprintf("join token %q is a site's own, and can be read on its network", TokenName(e.tx, token)), "choose another")
	case state != omni.JoinTokenStatusSpec_ACTIVE && token != resource.DefaultJoinTokens.Spec(before).GetTokenId():
		e.refuse(r, fmt.Sprintf("join token %q is revoked or has expired", TokenName(e.tx, token)), "unrevoke or renew it first")
	}
}

func (e *Edit) keepDefaultToken(r *resource.Resource) {
	e.refuse(r, "cannot be removed", "point it at another token")
}
