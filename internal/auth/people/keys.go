package people

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/client/siderov1"
	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/model/fleet"
)

// ConfirmPath is the page at which a person confirms the key that KeyParameter names.
const (
	ConfirmPath  = "/authenticate"
	KeyParameter = "public-key-id"
)

const (
	maxKeys     = 32
	maxKeyBytes = 8 << 10
	maxAwait    = 5 * time.Minute
	// maxAwaiting bounds the calls that wait for one key.
	maxAwaiting = 4
)

var (
	errNoKeyRequest = status.Error(codes.NotFound, "no such login is waiting: it has expired or was answered; run the command again")
	errDeclined     = errors.New("the login was declined in the browser")
)

// KeyRequest is a key that a client has asked a person to confirm.
type KeyRequest struct {
	Email  string
	Key    fleet.UserKey
	Source netip.Addr

	awaiting chan struct{}
	// answered is done once answer has been called.
	answered context.Context
	answer   context.CancelFunc
}

// RegisterKey holds a key until its user confirms it at the returned URL. A role, if given, is the
// most that it may do. The answer is the same whether or not the user exists: the identity provider
// may be about to introduce them.
func (d *Directory) RegisterKey(email, armored, role string, source netip.Addr) (loginURL, fingerprint string, err error) {
	now := d.now()
	if _, err := d.throttle.spend(now, charge{d.throttle.keyAsks, networkOf(source)}); err != nil {
		return "", "", err
	}
	request := &KeyRequest{Source: source, awaiting: make(chan struct{}, maxAwaiting)}
	request.answered, request.answer = context.WithCancel(context.Background())
	if request.Email, err = ParseEmail(email); err != nil {
		return "", "", err
	}
	if request.Key, err = parseKey(armored, role, now); err != nil {
		return "", "", err
	}
	fingerprint = request.Key.Fingerprint
	d.keysMu.Lock()
	defer d.keysMu.Unlock()
	// The first request stands, so that nobody can change what a person is about to confirm.
	if _, found := d.keys.get(fingerprint, now); !found {
		d.keys.put(fingerprint, request, now)
	}
	return d.url + ConfirmPath + "?flow=cli&" + KeyParameter + "=" + fingerprint, fingerprint, nil
}

func parseKey(armored, roleName string, now time.Time) (key fleet.UserKey, err error) {
	if len(armored) > maxKeyBytes {
		return key, status.Errorf(codes.InvalidArgument, "the key is larger than the limit of %d KiB", maxKeyBytes>>10)
	}
	if key.AccountKey, err = access.ParseKey(armored, now, siderov1.MaxUserKeyLifetime); err != nil || roleName == "" {
		return key, err
	}
	role, err := ParseRole(roleName)
	key.Role = role.String()
	return key, err
}

// AwaitKey returns nil once a key is confirmed.
func (d *Directory) AwaitKey(ctx context.Context, fingerprint string) error {
	request, found := d.keys.get(fingerprint, d.now())
	confirmed := func() bool {
		key, found := access.FindCredential(d.store.Snapshot(), access.KeyCredential, fingerprint)
		return found && key.Person
	}
	switch {
	case confirmed():
		return nil
	case !found:
		return errNoKeyRequest
	}
	select {
	case request.awaiting <- struct{}{}:
		defer func() { <-request.awaiting }()
	default:
		return status.Error(codes.ResourceExhausted, "too many calls wait for this key")
	}
	select {
	case <-ctx.Done():
		return status.FromContextError(ctx.Err()).Err()
	case <-time.After(maxAwait):
		return status.Errorf(codes.DeadlineExceeded, "nobody confirmed the login within %s; run the command again, and open its link", maxAwait)
	case <-request.answered.Done():
	}
	if !confirmed() {
		return status.Error(codes.PermissionDenied, errDeclined.Error())
	}
	return nil
}

// KeyRequest returns a key that waits for the caller's answer.
func (d *Directory) KeyRequest(ctx context.Context, fingerprint string) (*KeyRequest, error) {
	request, found := d.keys.get(fingerprint, d.now())
	if !found || request.answered.Err() != nil {
		return nil, errNoKeyRequest
	}
	if caller := access.CallerOf(ctx); caller.Name != request.Email {
		return nil, status.Errorf(codes.PermissionDenied, "the command asks to act as %s, and you are signed in as %s; "+
			"sign in as that user, or correct the identity in the command's config file", request.Email, caller.Name)
	}
	return request, nil
}

// AnswerKey gives the caller a key that waits for them, or declines it.
func (d *Directory) AnswerKey(ctx context.Context, fingerprint string, confirm bool) error {
	request, err := d.KeyRequest(ctx, fingerprint)
	if err != nil {
		return err
	}
	if !confirm {
		request.answer()
		return access.RecordLogin(ctx, request.Email, "key "+fingerprint, errDeclined)
	}
	if _, taken := access.FindCredential(d.store.Snapshot(), access.KeyCredential, fingerprint); taken {
		return status.Error(codes.AlreadyExists, "this key is in use; have the command make a new one")
	}
	if err := access.RecordLogin(ctx, request.Email, "key "+fingerprint, nil); err != nil {
		return err
	}
	if err := d.editCaller(ctx, func(user *fleet.User) error {
		user.Keys = appendNewest(withoutKey(user.Keys, fingerprint), request.Key, maxKeys)
		return nil
	}); err != nil {
		return err
	}
	request.answer()
	return nil
}

// RevokeKey ends one of the caller's own keys.
func (d *Directory) RevokeKey(ctx context.Context, fingerprint string) error {
	return d.editCaller(ctx, func(user *fleet.User) error {
		had := len(user.Keys)
		if user.Keys = withoutKey(user.Keys, fingerprint); len(user.Keys) == had {
			return status.Errorf(codes.NotFound, "you have no key %.64q; %s/account lists yours", fingerprint, d.url)
		}
		return nil
	})
}

func withoutKey(keys []fleet.UserKey, fingerprint string) []fleet.UserKey {
	return slices.DeleteFunc(keys, func(key fleet.UserKey) bool { return key.Fingerprint == fingerprint })
}
