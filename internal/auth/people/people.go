// Package people keeps the users and decides who logs in: by password and second factor, by a
// one-time link, or on an identity provider's word. It also holds the keys that wait to be confirmed.
//
// Of a password, a session or a link, only a hash is stored. Whatever a stranger can start lives in
// bounded memory and writes nothing to the store. A login is recorded before its session exists.
// Errors that a person can act on are gRPC statuses, and quote no secret.
package people

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"net/mail"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/google/uuid"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
)

const maxEmailBytes = 254

// Directory is the users of one server. Set its fields before use.
type Directory struct {
	// NoPasswords leaves the identity provider and the setup link as the only ways in.
	NoPasswords bool
	// DefaultRole is for those from the identity provider whom no rule matches. With nil they are refused.
	DefaultRole *access.Role

	store *store.Store
	// url is the server's advertised one.
	url string
	now func() time.Time

	hasher     *hasher
	throttle   *throttle
	challenges *waiting[challenge]

	keysMu sync.Mutex
	keys   *waiting[*KeyRequest]

	setupMu sync.Mutex
	setup   setupLink
}

// New returns the directory of a store. Its links begin with url.
func New(s *store.Store, url string) *Directory {
	return &Directory{
		store: s, url: url, now: func() time.Time { return time.Now().UTC() },
		hasher: newHasher(), throttle: newThrottle(), challenges: newWaiting[challenge](), keys: newWaiting[*KeyRequest](),
	}
}

// URL returns the address at which people reach the server.
func (d *Directory) URL() string { return d.url }

// User returns the user with an address, or nil.
func (d *Directory) User(email string) *fleet.User {
	return store.Users.Get(d.store.Snapshot(), fold(email))
}

func fold(email string) string {
	// Only ASCII is folded: the Kelvin sign must not become somebody's k.
	return strings.Map(func(r rune) rune {
		if r > unicode.MaxASCII {
			return r
		}
		return unicode.ToLower(r)
	}, strings.TrimSpace(email))
}

// ParseEmail returns an address in the form that names a user.
func ParseEmail(text string) (string, error) {
	email := fold(text)
	parsed, err := mail.ParseAddress(email)
	// The address also travels in gRPC headers, names a key file, and is a Kubernetes user.
	odd := strings.ContainsFunc(email, func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(`/\:"`, r) })
	switch {
	case err != nil || parsed.Address != email || odd || len(email) > maxEmailBytes:
		return "", status.Errorf(codes.InvalidArgument, "%.80q is not a plain e-mail address; write it like ada@example.com", text)
	case strings.HasSuffix(email, "serviceaccount.omni.sidero.dev"):
		return "", status.Errorf(codes.InvalidArgument, "%s is in the domain of service accounts; use the person's own address", email)
	}
	return email, nil
}

// ParseRole reads a role that a person may have.
func ParseRole(name string) (access.Role, error) {
	role, err := access.ParseRole(name)
	if err != nil || role == access.InfraProvider {
		return access.None, status.Errorf(codes.InvalidArgument, "a person cannot have the role %.40q; use None, Reader, Auditor, Operator or Admin", name)
	}
	return role, nil
}

// Create adds a user who has no password yet, and returns their ID.
func (d *Directory) Create(ctx context.Context, email, roleName string) (string, error) {
	email, err := ParseEmail(email)
	if err != nil {
		return "", err
	}
	role, err := ParseRole(roleName)
	if err != nil {
		return "", err
	}
	user := d.newUser(email, role)
	return user.ID, d.store.Update(ctx, func(tx *store.Tx) error {
		if store.Users.Get(tx, email) != nil {
			return status.Errorf(codes.AlreadyExists, "user %s exists; `roost user set-role` changes their role, and `roost user reset` makes a new link", email)
		}
		save(tx, user)
		return nil
	})
}

// save stores a user who may be new.
func save(tx *store.Tx, user *fleet.User) {
	if store.Users.Get(tx, user.Email) == nil {
		intent.NoteNewHolder(tx, user.Email)
	}
	store.Users.Put(tx, user.Email, user)
}

func (d *Directory) newUser(email string, role access.Role) *fleet.User {
	return &fleet.User{ID: uuid.NewString(), Email: email, Role: role.String(), Created: d.now()}
}

// SetRole changes a user's role, unless that leaves no Admin.
func (d *Directory) SetRole(ctx context.Context, email, roleName string) error {
	role, err := ParseRole(roleName)
	if err != nil {
		return err
	}
	return d.store.Update(ctx, func(tx *store.Tx) error {
		return d.keepingAdmin(tx, func() error {
			return d.edit(tx, email, func(user *fleet.User) error {
				user.Role, user.RoleMapped = role.String(), false
				return nil
			})
		})
	})
}

// Delete removes a user with their sessions and keys, unless that leaves no Admin.
func (d *Directory) Delete(ctx context.Context, email string) error {
	return d.store.Update(ctx, func(tx *store.Tx) error {
		if store.Users.Get(tx, fold(email)) == nil {
			return noUser(email)
		}
		return d.keepingAdmin(tx, func() error { store.Users.Delete(tx, fold(email)); return nil })
	})
}

// keepingAdmin refuses a change that takes the last Admin away.
func (d *Directory) keepingAdmin(tx *store.Tx, change func() error) error {
	had := access.HasAdmin(tx, d.now())
	if err := change(); err != nil || !had {
		return err
	}
	return access.KeepAdmin(tx, d.now())
}

// edit stores a changed copy of a user, without the sessions and keys that have expired.
func (d *Directory) edit(tx *store.Tx, email string, change func(*fleet.User) error) error {
	stored := store.Users.Get(tx, fold(email))
	if stored == nil {
		return noUser(email)
	}
	user, now := *stored, d.now()
	user.Sessions = slices.DeleteFunc(slices.Clone(user.Sessions), func(s fleet.Token) bool { return !s.Expires.After(now) })
	user.Keys = slices.DeleteFunc(slices.Clone(user.Keys), func(k fleet.UserKey) bool { return !k.Expires.After(now) })
	if err := change(&user); err != nil {
		return err
	}
	store.Users.Put(tx, user.Email, &user)
	return nil
}

// editCaller changes the person who makes a call, if their credential still stands.
func (d *Directory) editCaller(ctx context.Context, change func(*fleet.User) error) error {
	caller := access.CallerOf(ctx)
	if !caller.Person {
		return status.Error(codes.PermissionDenied, "only a person can do this, and the caller is a service account")
	}
	return d.store.Update(ctx, func(tx *store.Tx) error {
		if !caller.Credential.Stands(tx) {
			return status.Error(codes.Unauthenticated, "you have been signed out; sign in again")
		}
		return d.edit(tx, caller.Name, change)
	})
}

func noUser(email string) error {
	return status.Errorf(codes.NotFound, "there is no user %.80q; `roost user list` shows them", email)
}

func newToken(expires time.Time) (secret string, token fleet.Token) {
	secret = rand.Text()
	return secret, fleet.Token{Hash: hashOf(secret), Expires: expires}
}

func hashOf(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}
