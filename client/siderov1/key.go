// Package siderov1 signs and verifies gRPC calls the way Omni's clients and talosctl do.
//
// A signature covers the method, the time and ten routing headers. It does not cover the request
// body or the singular "node" header, and it has no nonce, so it relies on TLS and must never be
// passed on to another party. The package holds no state: finding a key by its fingerprint, and
// deciding what its owner may do, is the caller's job.
package siderov1

import (
	"bytes"
	"crypto"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/mail"
	"strings"
	"time"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/armor"
	"github.com/ProtonMail/go-crypto/openpgp/packet"
)

// Limits on time.
const (
	// MaxClockSkew is how far a caller's clock may be from the server's, either way.
	MaxClockSkew = 5 * time.Minute
	// MaxUserKeyLifetime is the longest life of a person's key.
	MaxUserKeyLifetime = 8 * time.Hour
	// MaxServiceAccountLifetime is the longest life of a service account's key.
	MaxServiceAccountLifetime = 365 * 24 * time.Hour
)

// maxArmoredSize leaves room for a large RSA key and bounds the work of parsing.
const maxArmoredSize = 64 << 10

// ErrKeyExpired is wrapped by the errors that an expired key causes.
var ErrKeyExpired = errors.New("the key expired")

// Key is a private key. It is safe for concurrent use.
type Key struct {
	entity *openpgp.Entity
}

// GenerateKey makes an EdDSA key that is valid from now for lifetime, in whole seconds.
func GenerateKey(name, email string, lifetime time.Duration) (*Key, error) {
	if lifetime < time.Second || lifetime/time.Second > math.MaxUint32 {
		return nil, fmt.Errorf("a key cannot live for %s; give a lifetime of at least 1s, such as 24h", lifetime)
	}
	entity, err := openpgp.NewEntity(name, "", email, &packet.Config{
		Algorithm:       packet.PubKeyAlgoEdDSA,
		DefaultHash:     crypto.SHA512,
		KeyLifetimeSecs: uint32(lifetime / time.Second),
	})
	if err != nil {
		return nil, fmt.Errorf("generate a key for %q: %w", email, err)
	}
	return &Key{entity}, nil
}

// ParsePrivateKey reads one armored private key that has no passphrase.
func ParsePrivateKey(armored string) (*Key, error) {
	entity, err := readEntity(armored)
	switch {
	case err != nil:
		return nil, err
	case entity.PrivateKey == nil:
		return nil, errors.New("the key is the public half; signing needs the private key")
	case entity.PrivateKey.Encrypted:
		return nil, errors.New("the key has a passphrase; use one without")
	}
	return &Key{entity}, nil
}

// Public returns the half that verifies.
func (k *Key) Public() *PublicKey { return &PublicKey{k.entity} }

// Fingerprint returns the key's ID on the server, in lower-case hex.
func (k *Key) Fingerprint() string { return k.Public().Fingerprint() }

// ArmoredPublic returns the public half as it is registered.
func (k *Key) ArmoredPublic() (string, error) {
	return encodeArmor(openpgp.PublicKeyType, k.entity.Serialize)
}

// ArmoredPrivate returns the whole key, as ParsePrivateKey reads it.
func (k *Key) ArmoredPrivate() (string, error) {
	return encodeArmor(openpgp.PrivateKeyType, func(w io.Writer) error {
		return k.entity.SerializePrivateWithoutSigning(w, nil)
	})
}

func (k *Key) sign(payload []byte, now time.Time) ([]byte, error) {
	public := k.Public()
	if err := public.checkExpiry(now); err != nil {
		return nil, err
	}
	// A key may come from a machine whose clock is ahead; the server judges that.
	if now.Before(public.Created()) {
		now = public.Created()
	}
	var signature bytes.Buffer
	config := &packet.Config{DefaultHash: crypto.SHA512, Time: func() time.Time { return now }}
	if err := openpgp.DetachSign(&signature, k.entity, bytes.NewReader(payload), config); err != nil {
		return nil, fmt.Errorf("sign with key %s: %w", k.Fingerprint(), err)
	}
	return signature.Bytes(), nil
}

// PublicKey verifies signatures. It is safe for concurrent use.
type PublicKey struct {
	entity *openpgp.Entity
}

// ParsePublicKey reads one armored public key. It refuses private key material, so that none is
// stored by mistake.
func ParsePublicKey(armored string) (*PublicKey, error) {
	entity, err := readEntity(armored)
	if err != nil {
		return nil, err
	}
	private := entity.PrivateKey != nil
	for _, subkey := range entity.Subkeys {
		private = private || subkey.PrivateKey != nil
	}
	if private {
		return nil, errors.New("the key is private; send only its public half")
	}
	return &PublicKey{entity}, nil
}

// Fingerprint returns the key's ID on the server, in lower-case hex.
func (p *PublicKey) Fingerprint() string { return hex.EncodeToString(p.entity.PrimaryKey.Fingerprint) }

// Created returns the time the key was made, by its maker's clock.
func (p *PublicKey) Created() time.Time { return p.entity.PrimaryKey.CreationTime }

// Expires returns the end of the key's life, or the zero time if it has none.
func (p *PublicKey) Expires() time.Time {
	self, _ := p.entity.PrimarySelfSignature()
	if self == nil || self.KeyLifetimeSecs == nil || *self.KeyLifetimeSecs == 0 {
		return time.Time{}
	}
	return p.Created().Add(time.Duration(*self.KeyLifetimeSecs) * time.Second)
}

// CheckRegistration says why a server should not accept this key, if there is a reason.
func (p *PublicKey) CheckRegistration(now time.Time, maxLifetime time.Duration) error {
	identity := p.entity.PrimaryIdentity()
	switch {
	case p.entity.Revoked(now.Add(p.skew())):
		return errors.New("the key is revoked; generate a new one")
	case identity == nil || !isMailAddress(identity.Name):
		return errors.New("the key's user ID is not a mail address; use the form Name <name@example.com>")
	case p.Expires().IsZero():
		return fmt.Errorf("the key never expires; give it a lifetime of at most %s", maxLifetime)
	case p.Created().After(now.Add(p.skew())):
		return fmt.Errorf("the key was made %s in the future; correct the clock of the machine that made it",
			p.Created().Sub(now).Round(time.Second))
	case p.Expires().After(now.Add(maxLifetime + time.Minute)):
		return fmt.Errorf("the key lives until %s; give it a lifetime of at most %s",
			p.Expires().UTC().Format(time.RFC3339), maxLifetime)
	}
	return p.checkExpiry(now)
}

func (p *PublicKey) checkExpiry(now time.Time) error {
	if end := p.Expires(); !end.IsZero() && now.After(end) {
		return fmt.Errorf("%w at %s", ErrKeyExpired, end.UTC().Format(time.RFC3339))
	}
	return nil
}

// skew is how far ahead the clock that uses this key may be.
func (p *PublicKey) skew() time.Duration {
	if p.Expires().IsZero() {
		return MaxClockSkew
	}
	return min(MaxClockSkew, p.Expires().Sub(p.Created())/2)
}

// isMailAddress also accepts a display name that mail would have to quote, such as an
// infrastructure provider's "infra-provider:metal".
func isMailAddress(userID string) bool {
	if at := strings.LastIndex(userID, "<"); at > 0 {
		userID = userID[at:]
	}
	_, err := mail.ParseAddress(userID)
	return err == nil
}

func readEntity(armored string) (*openpgp.Entity, error) {
	if len(armored) > maxArmoredSize {
		return nil, fmt.Errorf("the key is larger than the limit of %d KiB", maxArmoredSize>>10)
	}
	entities, err := openpgp.ReadArmoredKeyRing(strings.NewReader(armored))
	if err != nil {
		return nil, fmt.Errorf("not an armored OpenPGP key: %w", err)
	}
	if len(entities) != 1 {
		return nil, fmt.Errorf("found %d OpenPGP keys; give exactly one", len(entities))
	}
	return entities[0], nil
}

func encodeArmor(blockType string, write func(io.Writer) error) (string, error) {
	var text strings.Builder
	block, err := armor.Encode(&text, blockType, nil)
	if err == nil {
		err = errors.Join(write(block), block.Close())
	}
	if err != nil {
		return "", fmt.Errorf("encode the key: %w", err)
	}
	return text.String(), nil
}

const serviceAccountDomain = "serviceaccount.omni.sidero.dev"

type serviceAccountJSON struct {
	Name   string `json:"name"`
	PGPKey string `json:"pgp_key"`
}

// ServiceAccountIdentity returns the mail address that stands for a service account.
func ServiceAccountIdentity(name string) string {
	if id, ok := strings.CutPrefix(name, "infra-provider:"); ok {
		return id + "@infra-provider." + serviceAccountDomain
	}
	return name + "@" + serviceAccountDomain
}

// EncodeServiceAccount returns the value of OMNI_SERVICE_ACCOUNT_KEY.
func EncodeServiceAccount(name string, key *Key) (string, error) {
	private, err := key.ArmoredPrivate()
	if err != nil {
		return "", err
	}
	text, err := json.Marshal(serviceAccountJSON{Name: name, PGPKey: private})
	if err != nil {
		return "", fmt.Errorf("encode service account %q: %w", name, err)
	}
	return base64.StdEncoding.EncodeToString(text), nil
}

// DecodeServiceAccount reads the value of OMNI_SERVICE_ACCOUNT_KEY. It tolerates the quotes,
// white space and line breaks that a value picks up in env files and secret stores. Its errors
// never repeat the value.
func DecodeServiceAccount(value string) (name string, key *Key, err error) {
	value = strings.Trim(strings.Join(strings.Fields(value), ""), `"'`)
	if strings.Contains(value, "_KEY=") {
		return "", nil, errors.New("the service account key starts with a variable's name; give only what follows the = sign")
	}
	var account serviceAccountJSON
	text, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(value, "="))
	if err != nil || json.Unmarshal(text, &account) != nil || account.Name == "" {
		return "", nil, errors.New("the service account key is cut short or is not one; " +
			"copy the whole value that `roost serviceaccount create` printed")
	}
	if key, err = ParsePrivateKey(account.PGPKey); err != nil {
		return "", nil, fmt.Errorf("service account %q: %w", account.Name, err)
	}
	return account.Name, key, nil
}
