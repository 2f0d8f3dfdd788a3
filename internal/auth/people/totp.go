package people

import (
	"context"
	"crypto/subtle"
	"encoding/base32"
	"net/netip"
	"strings"
	"time"

	"github.com/pquerna/otp"
	"github.com/pquerna/otp/totp"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/model/fleet"
)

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
