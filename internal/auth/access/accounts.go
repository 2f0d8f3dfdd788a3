package access

import (
	"context"
	"crypto/rand"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/client/siderov1"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/policy"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/omni"
	"github.com/roostmetal/roost/proto/roost"
)

// MaxKeys bounds the keys of one account that are valid at once.
const MaxKeys = 32

var accountName = regexp.MustCompile(`^(` + intent.ProviderAccountPrefix + `)?[A-Za-z0-9][\w.-]{0,62}$`)

// Accounts changes the service accounts of a store, and who gets what the AccessPolicy grants by name.
type Accounts struct{ Store *store.Store }

// ParseKey checks a public key that someone is to sign with, for no longer than maxLife.
func ParseKey(armored string, now time.Time, maxLife time.Duration) (fleet.AccountKey, error) {
	key, err := siderov1.ParsePublicKey(armored)
	if err == nil {
		err = key.CheckRegistration(now, maxLife)
	}
	if err != nil {
		return fleet.AccountKey{}, status.Error(codes.InvalidArgument, err.Error())
	}
	return fleet.AccountKey{Fingerprint: key.Fingerprint(), Armored: armored, Created: now, Expires: key.Expires()}, nil
}

// CreateAccount adds a service account with its first key.
func CreateAccount(tx *store.Tx, name string, role Role, key fleet.AccountKey) error {
	switch {
	case !accountName.MatchString(name):
		return status.Errorf(codes.InvalidArgument, "%q cannot name a service account; use up to 63 letters, digits, dots, dashes and underscores", name)
	case (role == InfraProvider) != strings.HasPrefix(name, intent.ProviderAccountPrefix):
		return status.Errorf(codes.InvalidArgument, "the role InfraProvider and a name that starts with %q go together; give both or neither", intent.ProviderAccountPrefix)
	case store.ServiceAccounts.Get(tx, name) != nil:
		return status.Errorf(codes.AlreadyExists, "service account %q exists; `roost serviceaccount renew %[1]s` gives it a new key", name)
	}
	store.ServiceAccounts.Put(tx, name, &fleet.ServiceAccount{ID: rand.Text(), Name: name, Role: role.String()})
	intent.NoteNewHolder(tx, siderov1.ServiceAccountIdentity(name))
	return AddKey(tx, name, key)
}

// Create is CreateAccount for a name that someone chose. It must differ from every account's in more
// than case, since policies and the audit log's filters would take the two for one.
func (a Accounts) Create(ctx context.Context, name string, role Role, key fleet.AccountKey) error {
	return a.Store.Update(ctx, func(tx *store.Tx) error {
		for _, other := range store.ServiceAccounts.All(tx) {
			if other.Name != name && strings.EqualFold(other.Name, name) {
				return status.Errorf(codes.AlreadyExists, "service account %q exists, and %q differs from it only in case; choose another name", other.Name, name)
			}
		}
		return CreateAccount(tx, name, role, key)
	})
}

// Renew is AddKey in a transaction of its own.
func (a Accounts) Renew(ctx context.Context, name string, key fleet.AccountKey) error {
	return a.Store.Update(ctx, func(tx *store.Tx) error { return AddKey(tx, name, key) })
}

// AddKey gives an account another key. Its older ones work until they expire.
func AddKey(tx *store.Tx, name string, key fleet.AccountKey) error {
	stored := store.ServiceAccounts.Get(tx, name)
	if stored == nil {
		return noAccount(name)
	}
	if owner := store.ServiceAccounts.First(tx, key.Fingerprint); owner != nil {
		return status.Errorf(codes.AlreadyExists, "this key belongs to service account %q; make a new one", owner.Name)
	}
	next := *stored
	next.Keys = slices.DeleteFunc(slices.Clone(stored.Keys), func(old fleet.AccountKey) bool { return old.Expires.Before(key.Created) })
	if len(next.Keys) >= MaxKeys {
		return status.Errorf(codes.ResourceExhausted, "service account %q has %d valid keys; end one with `roost serviceaccount revoke`", name, MaxKeys)
	}
	next.Keys = append(next.Keys, key)
	store.ServiceAccounts.Put(tx, name, &next)
	return nil
}

// RevokeKey removes one key of an account, unless it is the last way in. The account stays.
func (a Accounts) RevokeKey(ctx context.Context, name, fingerprint string) error {
	return a.Store.Update(ctx, func(tx *store.Tx) error {
		stored := store.ServiceAccounts.Get(tx, name)
		if stored == nil {
			return noAccount(name)
		}
		next := *stored
		next.Keys = slices.DeleteFunc(slices.Clone(stored.Keys), func(key fleet.AccountKey) bool { return strings.EqualFold(key.Fingerprint, fingerprint) })
		if len(next.Keys) == len(stored.Keys) {
			// The ID is not repeated: it may be the key itself, pasted by mistake.
			return status.Errorf(codes.NotFound, "service account %q has no key with this ID; `roost serviceaccount list` shows its keys", name)
		}
		store.ServiceAccounts.Put(tx, name, &next)
		return KeepAdmin(tx, time.Now())
	})
}

// Destroy removes an account and its keys, unless it is the last way in.
func (a Accounts) Destroy(ctx context.Context, name string) error {
	return a.Store.Update(ctx, func(tx *store.Tx) error {
		if store.ServiceAccounts.Get(tx, name) == nil {
			return noAccount(name)
		}
		if id, isProvider := strings.CutPrefix(name, intent.ProviderAccountPrefix); isProvider {
			if store.MachineRequests.First(tx, store.OfProvider(id)) != nil {
				return status.Errorf(codes.FailedPrecondition, "provider %q still has machines, which would pass to the next provider of that name; "+
					"use `roost infraprovider delete %[1]s`, or end its keys with `roost serviceaccount revoke`", id)
			}
			intent.DropSiteToken(tx, id)
		}
		store.ServiceAccounts.Delete(tx, name)
		return KeepAdmin(tx, time.Now())
	})
}

// KeepAdmin refuses a transaction that has left no Admin.
func KeepAdmin(r store.Reader, now time.Time) error {
	if !HasAdmin(r, now) {
		return status.Error(codes.FailedPrecondition, "this is the last Admin who can get in; make another user or service account an Admin first")
	}
	return nil
}

// HasAdmin reports whether any Admin can get in: an account with a valid key, or a user who has a
// password or has logged in before. An invitation that nobody has taken up does not count.
func HasAdmin(r store.Reader, now time.Time) bool {
	return slices.ContainsFunc(store.Users.All(r), func(user *fleet.User) bool {
		canLogIn := user.PasswordHash != "" || len(user.Subjects) > 0
		return user.Role == Admin.String() && canLogIn
	}) || slices.ContainsFunc(store.ServiceAccounts.All(r), func(account *fleet.ServiceAccount) bool {
		return account.Role == Admin.String() && slices.ContainsFunc(account.Keys, func(key fleet.AccountKey) bool { return key.Expires.After(now) })
	})
}

func noAccount(name string) error {
	return status.Errorf(codes.NotFound, "there is no service account %q; `roost serviceaccount list` shows them", name)
}

// RenewGrants gives a name's lapsed grants to its holder, if they are still those of the digest
// that LapsedGrants showed.
func (a Accounts) RenewGrants(ctx context.Context, name, digest string) error {
	return a.Store.Update(ctx, func(tx *store.Tx) error {
		lapsed := LapsedGrants(tx, name)
		switch {
		case name == "" || len(lapsed) == 0:
			return status.Errorf(codes.NotFound, "%.260q has no lapsed grants; `roost grants list` shows the names that have", name)
		case lapsed[0].Digest != digest:
			return status.Errorf(codes.FailedPrecondition, "the rules for %q, or its holder, have changed since they were shown; look at them again", lapsed[0].Name)
		}
		intent.RenewGrants(tx, lapsed[0].Name)
		return nil
	})
}

// LapsedGrants describes one name, or with "" all of them.
func LapsedGrants(r store.Reader, only string) (all []*roost.LapsedGrants) {
	holders, inPolicy := intent.NameHolders(r), intent.NamesInPolicy(r)
	// As in other commands, a service account goes by its short name too, unless the policy has a cluster of that name.
	if only != "" && !policy.IsAddress(only) && len(inPolicy.Rules(only)) == 0 {
		only = siderov1.ServiceAccountIdentity(only)
	}
	for _, name := range intent.LapsedNames(r) {
		if only != "" && name != policy.Fold(only) {
			continue
		}
		holder, hasHolder := holders[name]
		lapsed := &roost.LapsedGrants{Name: name, HasHolder: hasHolder}
		for _, rule := range inPolicy.Rules(name) {
			lapsed.Rules = append(lapsed.Rules, describeRule(rule))
		}
		lapsed.Digest = fleet.HashStrings([]string{name, holder}, lapsed.Rules)
		all = append(all, lapsed)
	}
	return all
}

func describeRule(rule *omni.AccessPolicyRule) string {
	var gives []string
	if rule.Role != "" {
		gives = append(gives, rule.Role)
	}
	for _, group := range rule.GetKubernetes().GetImpersonate().GetGroups() {
		gives = append(gives, "Kubernetes group "+group)
	}
	return fmt.Sprintf("%s on %s: %s", abridge(rule.Users), abridge(rule.Clusters), strings.Join(gives, ", "))
}

// abridge keeps a rule with a thousand names from being repeated whole for each of them.
func abridge(names []string) string {
	const shown = 10
	if len(names) <= shown {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
}
