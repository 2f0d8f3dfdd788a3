package server

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/siderov1"
	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/link"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/server/frontdoor"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/util/tasks"
)

const (
	adminAccount = "admin"
	keyVariable  = "OMNI_SERVICE_ACCOUNT_KEY"
	// renewWithin is how long before its end the key in admin.env is replaced.
	renewWithin = 90 * 24 * time.Hour
)

// installation returns this Roost's keys, and makes them and the first join token on a new store.
func (s *Server) installation(ctx context.Context) (installed *fleet.Installation, err error) {
	err = s.store.Update(ctx, func(tx *store.Tx) error {
		if installed = store.Installations.Get(tx, store.InstallationID); installed == nil {
			ca := frontdoor.NewAuthority(time.Now())
			installed = &fleet.Installation{
				WireGuardKey: link.NewPrivateKey().String(), CACertificate: string(ca.CertificatePEM()), CAKey: string(ca.KeyPEM()),
			}
			store.Installations.Put(tx, store.InstallationID, installed)
			intent.CreateFirstToken(tx, time.Now().UTC())
		}
		return nil
	})
	return installed, err
}

// writeClientFiles keeps ca.pem and admin.env in step with the server, and returns what they say.
func (s *Server) writeClientFiles(ctx context.Context, trustRoot string) (client.Environment, error) {
	admin := client.Environment{Endpoint: s.URL}
	dir, err := filepath.Abs(s.config.DataDir)
	if err != nil {
		return admin, err
	}
	envPath := filepath.Join(dir, AdminEnvFile)
	if admin.ServiceAccountKey, err = s.adminKey(ctx, envPath); err != nil {
		return admin, err
	}
	env := fmt.Sprintf("OMNI_ENDPOINT=%s\n%s=%s\n", s.URL, keyVariable, admin.ServiceAccountKey)
	if trustRoot != "" {
		admin.CAFile = filepath.Join(dir, CAFile)
		if err := writeFile(admin.CAFile, []byte(trustRoot), 0o644); err != nil {
			return admin, err
		}
		env += "ROOST_CA_FILE=" + quoteForShell(admin.CAFile) + "\n"
	}
	if admin.ServiceAccountKey == "" {
		return admin, nil
	}
	return admin, writeFile(envPath, []byte(env), 0o600)
}

func quoteForShell(text string) string {
	if !strings.ContainsAny(text, " \t$&;()<>|*?#'\"`\\") {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// renewAdminKey keeps admin.env usable on a server that runs for longer than a key lives. A file
// that was taken away stays away until the next start.
func (s *Server) renewAdminKey(ctx context.Context, trustRoot string) {
	for tasks.Sleep(ctx, 24*time.Hour) {
		if !exists(filepath.Join(s.config.DataDir, AdminEnvFile)) {
			continue
		}
		if _, err := s.writeClientFiles(ctx, trustRoot); err != nil && ctx.Err() == nil {
			s.config.Logger.Warn("cannot renew the key in "+AdminEnvFile, "error", err)
		}
	}
}

// adminKey returns the key in admin.env, or a new one if that is missing or near its end: whoever
// has the data directory can always get in. It returns "" once the account has been destroyed in
// favour of another Admin.
func (s *Server) adminKey(ctx context.Context, envPath string) (string, error) {
	r, now := s.store.Snapshot(), time.Now()
	account := store.ServiceAccounts.Get(r, adminAccount)
	env, _ := os.ReadFile(envPath) // a missing file has no key
	for line := range strings.Lines(string(env)) {
		if value, ok := strings.CutPrefix(strings.TrimSpace(line), keyVariable+"="); ok && account != nil {
			_, key, err := siderov1.DecodeServiceAccount(value)
			if err == nil && store.ServiceAccounts.First(r, key.Fingerprint()) == account && key.Public().Expires().Sub(now) > renewWithin {
				return value, nil
			}
		}
	}
	usable := account != nil && account.Role == access.Admin.String()
	if !usable && access.HasAdmin(r, now) {
		return "", nil
	}
	key, err := siderov1.GenerateKey(adminAccount, siderov1.ServiceAccountIdentity(adminAccount), siderov1.MaxServiceAccountLifetime)
	if err != nil {
		return "", err
	}
	armored, err := key.ArmoredPublic()
	if err != nil {
		return "", err
	}
	public, err := access.ParseKey(armored, time.Now(), siderov1.MaxServiceAccountLifetime)
	if err != nil {
		return "", err
	}
	if err := s.store.Update(ctx, func(tx *store.Tx) error {
		stored := store.ServiceAccounts.Get(tx, adminAccount)
		if !usable || stored == nil {
			store.ServiceAccounts.Delete(tx, adminAccount)
			return access.CreateAccount(tx, adminAccount, access.Admin, public)
		}
		// Replicas that start on empty directories each add a key, so the oldest gives way.
		next := *stored
		next.Keys = next.Keys[max(0, len(next.Keys)-access.MaxKeys+1):]
		store.ServiceAccounts.Put(tx, adminAccount, &next)
		return access.AddKey(tx, adminAccount, public)
	}); err != nil {
		return "", err
	}
	return siderov1.EncodeServiceAccount(adminAccount, key)
}
