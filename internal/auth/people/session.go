package people

import (
	"context"
	"crypto/rand"
	"errors"
	"net/netip"
	"slices"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/store"
)

const (
	sessionLife = 12 * time.Hour
	maxSessions = 20
)

var (
	errWrongPassword = status.Error(codes.Unauthenticated, "the e-mail address or the password is wrong")
	errNoPasswords   = status.Error(codes.PermissionDenied, "this Roost takes no passwords; sign in at the identity provider")
	errChanged       = status.Error(codes.Aborted, "this sign-in has lapsed; start again")
)

// Session is what a browser keeps after a login.
type Session struct {
	Secret  string
	Expires time.Time
}

// Credential returns the session that has a secret.
func (d *Directory) Credential(secret string) (access.Credential, bool) {
	return access.FindCredential(d.store.Snapshot(), access.SessionCredential, hashOf(secret))
}

// challenge is a login whose password was right, and which still needs a code.
type challenge struct{ email, passwordHash string }

// LogIn checks a password. For a user with a second factor it returns no session, but a challenge
// to pass to Answer.
func (d *Directory) LogIn(ctx context.Context, email, password string, source netip.Addr) (_ Session, challengeID string, err error) {
	user, err := d.checkPassword(ctx, fold(email), password, source)
	if err != nil {
		return Session{}, "", Refuse(ctx, email, "password", err)
	}
	passed := challenge{user.Email, user.PasswordHash}
	if user.TOTPSecret != "" {
		challengeID = rand.Text()
		d.challenges.put(challengeID, passed, d.now())
		return Session{}, challengeID, nil
	}
	session, err := d.admit(ctx, user.Email, "password", source, func(tx *store.Tx) error {
		if !passed.holds(tx) || store.Users.Get(tx, user.Email).TOTPSecret != "" {
			return errChanged
		}
		return nil
	})
	return session, "", err
}

func (c challenge) holds(r store.Reader) bool {
	user := store.Users.Get(r, c.email)
	return user != nil && user.PasswordHash == c.passwordHash
}

// Answer completes a login with a code. After the code Aborted, the login must begin again.
func (d *Directory) Answer(ctx context.Context, challengeID, code string, source netip.Addr) (Session, error) {
	const how = "password and code"
	passed, found := d.challenges.get(challengeID, d.now())
	if !found {
		return Session{}, Refuse(ctx, "", how, errChanged)
	}
	refund, err := d.throttle.guess(passed.email, true, source, d.now())
	if err != nil {
		return Session{}, Refuse(ctx, passed.email, how, err)
	}
	session, err := d.admit(ctx, passed.email, how, source, func(tx *store.Tx) error {
		if !passed.holds(tx) {
			return errChanged
		}
		return d.edit(tx, passed.email, func(user *fleet.User) error { return spendCode(user, code, d.now()) })
	})
	if err == nil {
		refund()
		d.challenges.remove(challengeID)
	}
	return session, err
}

func (d *Directory) checkPassword(ctx context.Context, email, password string, source netip.Addr) (*fleet.User, error) {
	if d.NoPasswords {
		return nil, errNoPasswords
	}
	user, hash := d.User(email), ""
	if user != nil {
		hash = user.PasswordHash
	}
	refund, err := d.throttle.guess(email, user != nil, source, d.now())
	if err != nil {
		return nil, err
	}
	right, err := d.hasher.matches(ctx, hash, password)
	if err == nil && !right {
		return nil, errWrongPassword
	}
	refund()
	return user, err
}

// admit records a login and starts its session. prepare has the last word on it, and leaves the
// user in the transaction. It runs twice: first on trial, so that only a login which would succeed
// is recorded as one.
func (d *Directory) admit(ctx context.Context, email, how string, source netip.Addr, prepare func(*store.Tx) error) (Session, error) {
	if err := prepare(d.store.Sandbox()); err != nil {
		return Session{}, Refuse(ctx, email, how, err)
	}
	if err := access.RecordLogin(ctx, email, how, nil); err != nil {
		return Session{}, err
	}
	secret, token := newToken(d.now().Add(sessionLife))
	if err := d.store.Update(ctx, func(tx *store.Tx) error {
		if err := prepare(tx); err != nil {
			return err
		}
		return d.edit(tx, email, func(user *fleet.User) error {
			user.LastLogin, user.Sessions = d.now(), appendNewest(user.Sessions, token, maxSessions)
			return nil
		})
	}); err != nil {
		return Session{}, Refuse(ctx, email, how, err)
	}
	d.throttle.welcome(email, source)
	return Session{Secret: secret, Expires: token.Expires}, nil
}

// appendNewest drops the oldest items to stay within a limit.
func appendNewest[T any](items []T, item T, limit int) []T {
	return append(items[max(0, len(items)-limit+1):], item)
}

// Refuse records that a login failed, and returns the reason.
func Refuse(ctx context.Context, email, how string, reason error) error {
	if err := access.RecordLogin(ctx, fold(email), how, errors.New(status.Convert(reason).Message())); err != nil {
		return err
	}
	return reason
}

// LogOut ends the caller's session.
func (d *Directory) LogOut(ctx context.Context) error {
	return d.editCaller(ctx, func(user *fleet.User) error {
		user.Sessions = slices.DeleteFunc(user.Sessions, func(s fleet.Token) bool { return isCallers(ctx, s) })
		return nil
	})
}

// LogOutElsewhere ends the caller's keys, and every session of theirs but this one.
func (d *Directory) LogOutElsewhere(ctx context.Context) error {
	return d.editCaller(ctx, func(user *fleet.User) error { endOthers(ctx, user); return nil })
}

func endOthers(ctx context.Context, user *fleet.User) {
	user.Keys, user.Sessions = nil, slices.DeleteFunc(user.Sessions, func(s fleet.Token) bool { return !isCallers(ctx, s) })
}

func isCallers(ctx context.Context, session fleet.Token) bool {
	return session.Hash == access.CallerOf(ctx).Credential.ID
}

// ChangePassword gives the caller a new password, and logs them out elsewhere.
func (d *Directory) ChangePassword(ctx context.Context, current, next string, source netip.Addr) error {
	if err := d.recheck(ctx, current, source); err != nil {
		return err
	}
	hash, err := d.hasher.hash(ctx, access.CallerOf(ctx).Name, next)
	if err != nil {
		return err
	}
	return d.editCaller(ctx, func(user *fleet.User) error {
		user.PasswordHash = hash
		endOthers(ctx, user)
		return nil
	})
}

// recheck asks for the password again, so that a borrowed session cannot take the account over.
func (d *Directory) recheck(ctx context.Context, password string, source netip.Addr) error {
	_, err := d.checkPassword(ctx, access.CallerOf(ctx).Name, password, source)
	if errors.Is(err, errWrongPassword) {
		return status.Error(codes.PermissionDenied, "your current password is wrong")
	}
	return err
}

const (
	maxWaiting = 4096
	// waitingLife is how long a person has to finish what they began.
	waitingLife = 10 * time.Minute
)

// waiting holds logins that are half done. When it is full, the oldest goes.
type waiting[T any] struct{ entries *lru.Cache[string, waiter[T]] }

type waiter[T any] struct {
	value T
	since time.Time
}

func newWaiting[T any]() *waiting[T] { return &waiting[T]{newCache[waiter[T]](maxWaiting)} }

func (w *waiting[T]) put(id string, value T, now time.Time) { w.entries.Add(id, waiter[T]{value, now}) }

func (w *waiting[T]) get(id string, now time.Time) (value T, found bool) {
	if entry, found := w.entries.Peek(id); found && now.Sub(entry.since) < waitingLife {
		return entry.value, true
	}
	return value, false
}

func (w *waiting[T]) remove(id string) { w.entries.Remove(id) }

// PostMemory is how long a post is remembered. A form that is older must be refused.
const PostMemory = 7 * 24 * time.Hour

// BeginPost records that a form is about to be acted on. If it has been before, BeginPost returns
// that record instead.
func (d *Directory) BeginPost(ctx context.Context, id string) (earlier *fleet.FormPost, err error) {
	err = d.store.Update(ctx, func(tx *store.Tx) error {
		if earlier = store.FormPosts.Get(tx, id); earlier != nil {
			return nil
		}
		now := d.now()
		for _, post := range store.FormPosts.All(tx) {
			if post.Expires.Before(now) {
				store.FormPosts.Delete(tx, post.ID)
			}
		}
		store.FormPosts.Put(tx, id, &fleet.FormPost{ID: id, Expires: now.Add(PostMemory)})
		return nil
	})
	return earlier, err
}

// FinishPost records the answer to a post that did something.
func (d *Directory) FinishPost(ctx context.Context, id, next, message string) error {
	return d.store.Update(ctx, func(tx *store.Tx) error {
		store.FormPosts.Put(tx, id, &fleet.FormPost{ID: id, Expires: d.now().Add(PostMemory), Next: next, Message: message})
		return nil
	})
}

// ForgetPost drops the record of a post that did nothing, which may then be sent again.
func (d *Directory) ForgetPost(ctx context.Context, id string) error {
	return d.store.Update(ctx, func(tx *store.Tx) error {
		store.FormPosts.Delete(tx, id)
		return nil
	})
}
