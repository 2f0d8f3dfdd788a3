package people

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/base32"
	"encoding/base64"
	"fmt"
	"net/netip"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/pquerna/otp"
	"github.com/pquerna/otp/totp"
	"golang.org/x/crypto/argon2"
	"golang.org/x/text/unicode/norm"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/model/fleet"
)

// MinPasswordLength is in characters.
const MinPasswordLength = 12

const (
	maxPasswordBytes = 1024
	// With maxHashing, these hold all logins together to 64 MiB.
	hashKiB, hashPasses = 32 << 10, 3
	maxHashing          = 2
	maxHashQueue        = 64
	hashHeader          = "$argon2id$v=19$m=%d,t=%d,p=1$"
)

var errBusy = status.Error(codes.Unavailable, "too many people are signing in; try again in a moment")

// hasher runs argon2id a few at a time, and turns callers away once its queue is full.
type hasher struct{ queue, running chan struct{} }

func newHasher() *hasher {
	return &hasher{queue: make(chan struct{}, maxHashQueue), running: make(chan struct{}, maxHashing)}
}

func (h *hasher) derive(ctx context.Context, password string, salt []byte, kib, passes uint32) (string, error) {
	select {
	case h.queue <- struct{}{}:
		defer func() { <-h.queue }()
	default:
		return "", errBusy
	}
	select {
	case h.running <- struct{}{}:
		defer func() { <-h.running }()
	case <-ctx.Done():
		return "", errBusy
	}
	// Keyboards differ in how they compose the same character.
	key := argon2.IDKey(norm.NFKC.Bytes([]byte(password)), salt, passes, kib, 1, 32)
	encode := base64.RawStdEncoding.EncodeToString
	return fmt.Sprintf(hashHeader, kib, passes) + encode(salt) + "$" + encode(key), nil
}

// hash returns a new password's hash, in the PHC string format.
func (h *hasher) hash(ctx context.Context, email, password string) (string, error) {
	switch {
	case utf8.RuneCountInString(password) < MinPasswordLength:
		return "", status.Errorf(codes.InvalidArgument, "the password is too short; use at least %d characters", MinPasswordLength)
	case len(password) > maxPasswordBytes:
		return "", status.Errorf(codes.InvalidArgument, "the password is too long; use at most %d bytes", maxPasswordBytes)
	case fold(password) == email:
		return "", status.Error(codes.InvalidArgument, "the password is your e-mail address; choose one that others cannot guess")
	}
	return h.derive(ctx, password, []byte(rand.Text()), hashKiB, hashPasses)
}

// matches takes as long without a usable hash as with one, so that timing shows nobody who has an account.
func (h *hasher) matches(ctx context.Context, hash, password string) (bool, error) {
	if len(password) > maxPasswordBytes {
		return false, nil
	}
	var kib, passes uint32
	var rest string
	_, err := fmt.Sscanf(hash, hashHeader+"%s", &kib, &passes, &rest)
	encodedSalt, _, _ := strings.Cut(rest, "$")
	salt, saltErr := base64.RawStdEncoding.DecodeString(encodedSalt)
	if err != nil || saltErr != nil || kib > 8*hashKiB || passes < 1 || passes > 8*hashPasses {
		hash, kib, passes = "", hashKiB, hashPasses
	}
	derived, err := h.derive(ctx, password, salt, kib, passes)
	return err == nil && subtle.ConstantTimeCompare([]byte(derived), []byte(hash)) == 1, err
}

const (
	totpSeconds     = 30
	totpSecretBytes = 20
)

// TOTPKey returns the caller's second factor as an authenticator app takes it. An empty secret
// stands for a new one.
func (d *Directory) TOTPKey(ctx context.Context, secret string) (*otp.Key, error) {
	raw, err := base32.StdEncoding.DecodeString(secret)
	if wrongSize := secret != "" && len(raw) != totpSecretBytes; err != nil || wrongSize {
		return nil, status.Error(codes.InvalidArgument, "this is not a secret that Roost made; start again")
	}
	host, _, _ := strings.Cut(strings.TrimPrefix(d.url, "https://"), ":")
	return totp.Generate(totp.GenerateOpts{Issuer: "Roost " + host, AccountName: access.CallerOf(ctx).Name, Secret: raw, SecretSize: totpSecretBytes})
}

// EnableTOTP gives the caller a second factor, once a code shows that their app has it, and logs
// them out elsewhere.
func (d *Directory) EnableTOTP(ctx context.Context, password string, key *otp.Key, code string, source netip.Addr) error {
	if err := d.recheck(ctx, password, source); err != nil {
		return err
	}
	return d.editCaller(ctx, func(user *fleet.User) error {
		if user.TOTPSecret != "" {
			return status.Error(codes.FailedPrecondition, "you have a second factor; turn it off first")
		}
		user.TOTPSecret, user.TOTPStep = key.Secret(), 0
		endOthers(ctx, user)
		return spendCode(user, code, d.now())
	})
}

// DisableTOTP takes the caller's second factor away.
func (d *Directory) DisableTOTP(ctx context.Context, password string, source netip.Addr) error {
	if err := d.recheck(ctx, password, source); err != nil {
		return err
	}
	return d.editCaller(ctx, func(user *fleet.User) error {
		user.TOTPSecret, user.TOTPStep = "", 0
		return nil
	})
}

// spendCode accepts the code of this time step or of one beside it, and never the same step twice.
func spendCode(user *fleet.User, code string, now time.Time) error {
	code = strings.Join(strings.Fields(code), "")
	current := now.Unix() / totpSeconds
	for step := max(current-1, user.TOTPStep+1); step <= current+1 && user.TOTPSecret != ""; step++ {
		right, err := totp.GenerateCode(user.TOTPSecret, time.Unix(step*totpSeconds, 0))
		if err == nil && subtle.ConstantTimeCompare([]byte(right), []byte(code)) == 1 {
			user.TOTPStep = step
			return nil
		}
	}
	return status.Error(codes.Unauthenticated, "the code is wrong, or was used before; wait for the next one, and check your device's clock")
}
