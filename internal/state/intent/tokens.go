package intent

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/joinargs"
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
	return token.ID, e.Store.Update(ctx, func(tx *store.Tx) error {
		edit := &Edit{tx: tx, now: time.Now().UTC()}
		edit.checkTokenSpec(token)
		if expiry != nil && !expiry.AsTime().After(edit.now) {
			edit.refuse(token, "would have expired already", "give a time in the future, or none")
		}
		if len(joinTokens.All(tx))-len(store.SiteTokens.All(tx)) >= maxTokens {
			edit.refuse(token, fmt.Sprintf("there are %d join tokens already", maxTokens), "delete some with `roost jointoken delete`")
		}
		if len(edit.problems) > 0 {
			edit.callByName(token)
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
func (e *Edit) restampMachines(before, after *resource.Resource) {
	name := resource.JoinTokens.Spec(after).GetName()
	if before == nil || name == resource.JoinTokens.Spec(before).GetName() {
		return
	}
	for _, m := range store.Machines.By(e.tx, store.JoinToken(after.ID)) {
		store.Machines.Edit(e.tx, m.ID, func(next *fleet.Machine) { next.JoinTokenName = name })
	}
}

// BootToken returns the join token that a site's hosts boot with, or "" until GiveSiteToken has
// made it. named is the one in their media preset, if any. It is never the default token, since
// the site's agent and whoever is on the site's network can read what hosts boot.
func BootToken(r store.Reader, site, named string) string {
	if named != "" && named != DefaultToken(r) {
		return named
	}
	if token := store.SiteTokens.Get(r, store.SiteKey(site)); token != nil && joinTokens.Get(r, *token) != nil {
		return *token
	}
	return ""
}

// GiveSiteToken makes a site's own join token, unless it has one. That is an ordinary token, so
// revoking it stops the site's hosts from joining, and deleting it gets the site a new one.
func GiveSiteToken(tx *store.Tx, site string, now time.Time) {
	if BootToken(tx, site, "") != "" {
		return
	}
	token := resource.JoinTokens.New(rand.Text(), &omni.JoinTokenSpec{Name: siteTokenName(tx, site)})
	save(tx, nil, token, now)
	store.SiteTokens.Put(tx, store.SiteKey(site), &token.ID)
}

// siteTokenName returns a name that is free and short enough, such as site-berlin.
func siteTokenName(r store.Reader, site string) string {
	stem := "site-" + site
	if site == "" {
		stem = "hosts"
	}
	taken := map[string]bool{}
	for _, token := range joinTokens.All(r) {
		taken[resource.JoinTokens.Spec(token).Name] = true
	}
	name := fmt.Sprintf("%.*s", maxTokenName, stem)
	for n := 2; taken[name]; n++ {
		suffix := fmt.Sprintf("-%d", n)
		name = fmt.Sprintf("%.*s%s", maxTokenName-len(suffix), stem, suffix)
	}
	return name
}

// DropSiteToken ends what a provider that is deleted has been told.
func DropSiteToken(tx *store.Tx, site string) {
	if token := BootToken(tx, site, ""); token != "" {
		joinTokens.Delete(tx, token)
	}
	store.SiteTokens.Delete(tx, store.SiteKey(site))
}

func isSiteToken(r store.Reader, token string) bool {
	return slices.ContainsFunc(store.SiteTokens.All(r), func(own *string) bool { return *own == token })
}

// NoteExposedTokens marks the join tokens that a member shows to its cluster: every pod reads the
// command line, and the Node leads to the schematic. Roost installs none, but Talos carries the
// media's over to GRUB's command line, and a member may boot an image of its own.
//
// The mark stays, since whoever has read a token keeps it.
func NoteExposedTokens(tx *store.Tx, machine string, hardware *fleet.Hardware) {
	member := store.Members.Get(tx, machine)
	if member == nil || !member.Touched || !hardware.Installed() {
		return
	}
	if leftItsMedia := member.Joined || hardware.Schematic.ID == member.Installer; !leftItsMedia {
		return
	}
	for _, token := range joinargs.TokensIn(hardware.Cmdline + " " + hardware.Schematic.YAML) {
		if joinTokens.Get(tx, token) != nil && store.ExposedTokens.Get(tx, token) == nil {
			store.ExposedTokens.Put(tx, token, &machine)
		}
	}
}

// Unvouched reports whether only an exposed join token speaks for a machine. No class makes such a
// one a control plane. An Admin vouches for a machine by approving it, or by declaring its host.
func Unvouched(r store.Reader, m *fleet.Machine) bool {
	if !m.ByExposedToken || m.Approved {
		return false
	}
	host, _ := HostOf(r, m.ID)
	return host == nil
}

// ExposedTokenNames returns the names of the exposed join tokens that still exist.
func ExposedTokenNames(r store.Reader) (names []string) {
	for _, token := range store.ExposedTokens.IDs(r) {
		if name := TokenName(r, token); name != "" {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}
