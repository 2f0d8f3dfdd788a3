package frontdoor

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/caddyserver/certmagic"
	"github.com/mholt/acmez/v3/acme"
)

// acmeStorage gives each CA its own folder, so that a certificate from a staging CA does not
// outlive the switch to the real one.
func acmeStorage(settings ACME) *certmagic.FileStorage {
	digest := sha256.Sum256([]byte(settings.DirectoryURL))
	return &certmagic.FileStorage{Path: filepath.Join(settings.CacheDir, fmt.Sprintf("%x", digest[:8]))}
}

// acmeFiles is one name's certificate, where certmagic keeps it.
type acmeFiles struct {
	storage      *certmagic.FileStorage
	issuer, host string
}

func (f acmeFiles) chain() string    { return certmagic.StorageKeys.SiteCert(f.issuer, f.host) }
func (f acmeFiles) key() string      { return certmagic.StorageKeys.SitePrivateKey(f.issuer, f.host) }
func (f acmeFiles) metadata() string { return certmagic.StorageKeys.SiteMeta(f.issuer, f.host) }

// load returns nil and no error if no certificate has been saved.
func (f acmeFiles) load() (*tls.Certificate, error) {
	pair, err := tls.LoadX509KeyPair(f.storage.Filename(f.chain()), f.storage.Filename(f.key()))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return &pair, nil
}

// migrate takes over what a data directory of format 1 holds: account.key, and HOST.pem with a key
// and then its chain. It leaves both files, and replaces nothing that certmagic has saved.
func (f acmeFiles) migrate(issuer *certmagic.ACMEIssuer) error {
	if err := os.MkdirAll(f.storage.Path, 0o700); err != nil {
		return err
	}
	ctx := context.Background() // files take no notice of it
	if text, err := f.storage.Load(ctx, "account.key"); err == nil {
		key, err := certmagic.PEMDecodePrivateKey(text)
		if err != nil {
			return fmt.Errorf("%s is damaged; restore it, or delete it to register a new account", f.storage.Filename("account.key"))
		}
		// Asked to register a key that it knows, a CA answers with that key's account.
		issuer.NewAccountFunc = func(_ context.Context, _ *certmagic.ACMEIssuer, account acme.Account) (acme.Account, error) {
			account.PrivateKey = key
			return account, nil
		}
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}

	text, _ := f.storage.Load(ctx, f.host+".pem") // one that cannot be read is ordered again
	key, chain := pem.Decode(text)
	if key == nil || f.storage.Exists(ctx, f.metadata()) {
		return nil
	}
	if err := errors.Join(f.storage.Store(ctx, f.key(), pem.EncodeToMemory(key)), f.storage.Store(ctx, f.chain(), chain)); err != nil {
		return err
	}
	return f.storage.Store(ctx, f.metadata(), []byte("{}")) // last, as it marks the copy as whole
}
