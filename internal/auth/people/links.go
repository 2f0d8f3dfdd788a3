package people

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/store"
)

// The paths of one-time links, which end in their secret.
const (
	SetupPath    = "/setup/"
	PasswordPath = "/password/"
)

const (
	// SetupLife is short, because the link is printed where a log may keep it.
	SetupLife        = time.Hour
	passwordLinkLife = 72 * time.Hour
)

var (
	errDeadLink  = status.Error(codes.NotFound, "this link has expired or was used; ask an Admin for a new one")
	errDeadSetup = status.Error(codes.NotFound, "this link has expired, or Roost has its Admin; "+
		"`roost user create EMAIL --role Admin` with the server's admin.env makes another")
)

// setupLink makes its holder an Admin. It lasts no longer than the process.
type setupLink struct {
	fleet.Token
	// recovery keeps it good although there are Admins.
	recovery bool
}

// OfferSetup returns a link that creates the first Admin, or "" if a user has that role. With
// recovery there always is one, and it can also take over an existing user.
func (d *Directory) OfferSetup(recovery bool) string {
	if !recovery && hasAdminUser(d.store.Snapshot()) {
		return ""
	}
	secret, token := newToken(d.now().Add(SetupLife))
	d.setupMu.Lock()
	defer d.setupMu.Unlock()
	d.setup = setupLink{token, recovery}
	return d.url + SetupPath + secret
}

func hasAdminUser(r store.Reader) bool {
	return slices.ContainsFunc(store.Users.All(r), func(user *fleet.User) bool { return user.Role == access.Admin.String() })
}

// Empty reports that there are no users.
func (d *Directory) Empty() bool { return len(store.Users.All(d.store.Snapshot())) == 0 }

// CheckSetup says why a setup link is no good, if it is not.
func (d *Directory) CheckSetup(secret string) error {
	d.setupMu.Lock()
	defer d.setupMu.Unlock()
	return d.setup.check(d.store.Snapshot(), secret, d.now())
}

func (l setupLink) check(r store.Reader, secret string, now time.Time) error {
	if needless := !l.recovery && hasAdminUser(r); needless || l.Hash != hashOf(secret) || !l.Expires.After(now) {
		return errDeadSetup
	}
	return nil
}

// SetUp uses the setup link up, and logs its holder in as an Admin with a password.
func (d *Directory) SetUp(ctx context.Context, secret, email, password string, source netip.Addr) (Session, error) {
	const how = "setup link"
	d.setupMu.Lock()
	defer d.setupMu.Unlock()
	if err := d.setup.check(d.store.Snapshot(), secret, d.now()); err != nil {
		return Session{}, Refuse(ctx, email, how, err)
	}
	email, err := ParseEmail(email)
	if err != nil {
		return Session{}, err
	}
	admin, link := d.newUser(email, access.Admin), d.setup
	if admin.PasswordHash, err = d.hasher.hash(ctx, email, password); err != nil {
		return Session{}, err
	}
	session, err := d.admit(ctx, email, how, source, func(tx *store.Tx) error {
		if err := link.check(tx, secret, d.now()); err != nil {
			return err
		}
		user := *admin
		if old := store.Users.Get(tx, email); old != nil {
			user.ID, user.Created = old.ID, old.Created
		}
		save(tx, &user)
		return nil
	})
	if err == nil {
		d.setup = setupLink{}
	}
	return session, err
}

// Reset takes away all that lets a user in, and returns a link with which they choose a password.
// The link is "" if there are no passwords.
func (d *Directory) Reset(ctx context.Context, email string) (link string, expires time.Time, err error) {
	secret, token := newToken(d.now().Add(passwordLinkLife))
	stored := &token
	if link = d.url + PasswordPath + secret; d.NoPasswords {
		link, stored = "", nil
	}
	err = d.store.Update(ctx, func(tx *store.Tx) error {
		return d.keepingAdmin(tx, func() error {
			return d.edit(tx, email, func(user *fleet.User) error {
				user.PasswordHash, user.TOTPSecret, user.TOTPStep = "", "", 0
				user.Subjects, user.Sessions, user.Keys, user.Link = nil, nil, nil, stored
				return nil
			})
		})
	})
	return link, token.Expires, err
}

// LinkOwner returns the address of the user whom a password link is for.
func (d *Directory) LinkOwner(secret string) (string, error) {
	return d.linkOwner(d.store.Snapshot(), secret)
}

func (d *Directory) linkOwner(r store.Reader, secret string) (string, error) {
	if d.NoPasswords {
		return "", errNoPasswords
	}
	user := store.Users.First(r, store.PasswordLink(hashOf(secret)))
	if user == nil || !user.Link.Expires.After(d.now()) {
		return "", errDeadLink
	}
	return user.Email, nil
}

// ChoosePassword uses a password link up, and logs its owner in.
func (d *Directory) ChoosePassword(ctx context.Context, secret, password string, source netip.Addr) (Session, error) {
	const how = "password link"
	email, err := d.LinkOwner(secret)
	if err != nil {
		return Session{}, Refuse(ctx, "", how, err)
	}
	hash, err := d.hasher.hash(ctx, email, password)
	if err != nil {
		return Session{}, err
	}
	return d.admit(ctx, email, how, source, func(tx *store.Tx) error {
		if _, err := d.linkOwner(tx, secret); err != nil {
			return err
		}
		return d.edit(tx, email, func(user *fleet.User) error {
			user.PasswordHash, user.Link = hash, nil
			return nil
		})
	})
}
