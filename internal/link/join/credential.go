package join

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/rand"
	"encoding/base64"
	"encoding/hex"
	"strings"
	"time"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/util/redact"
	"github.com/roostmetal/roost/proto/omni"
)

// credential is what a caller that holds no record's unique token has to show.
type credential struct {
	// token is a join token, or the home token.
	token string
	// sealed means that the join token came out of a unique token.
	sealed bool
}

// credential returns the best that a caller has, or why none of it is of use.
func (c caller) credential(r store.Reader) (credential, error) {
	if checkToken(r, c.joinToken) != nil {
		if token := sealedJoinToken(r, c.uniqueToken, c.uuid); token != "" && checkToken(r, token) == nil {
			return credential{token: token, sealed: true}, nil
		}
	}
	return credential{token: c.joinToken}, checkArrival(r, &fleet.Arrival{UUID: c.uuid, JoinToken: c.joinToken})
}

// checkArrival says why an arrival may not have a link, or no longer.
//
// The home token is known to whoever reads a Node. It gets a link only where an administrator may
// want to let the caller in: as a machine on record that lost its unique token, or as one readmitted.
func checkArrival(r store.Reader, a *fleet.Arrival) error {
	switch {
	case !isHomeToken(r, a.JoinToken):
		return checkToken(r, a.JoinToken)
	case len(namesakes(r, a)) > 0 || readmitted(r, a.UUID):
		return nil
	default:
		return errNotOnRecord
	}
}

func checkToken(r store.Reader, token string) error {
	switch intent.TokenState(r, token, time.Now()) {
	case omni.JoinTokenStatusSpec_ACTIVE:
		return nil
	case omni.JoinTokenStatusSpec_REVOKED:
		return errTokenRevoked
	case omni.JoinTokenStatusSpec_EXPIRED:
		return errTokenExpired
	default:
		return errTokenUnknown
	}
}

func installationOf(r store.Reader) *fleet.Installation {
	return store.Installations.Get(r, store.InstallationID)
}

func isHomeToken(r store.Reader, token string) bool {
	return hmac.Equal([]byte(token), []byte(installationOf(r).HomeToken()))
}

// readmissionLife is long enough for Talos's slowest retries.
const readmissionLife = time.Hour

// Readmit lets machines join, once, that were refused as ejected or as not on record. It takes all
// of them or none, and returns those that it looked at, of which the last may be the one at fault.
func (s *Service) Readmit(ctx context.Context, uuids []string) (tried []string, err error) {
	err = s.Store.Update(ctx, func(tx *store.Tx) error {
		for _, uuid := range uuids {
			tried = append(tried, uuid)
			if store.Ejected.Get(tx, uuid) == nil && s.Failures.has(uuid, errNotOnRecord) {
				store.Readmissions.Put(tx, uuid, new(time.Now().Add(readmissionLife)))
			} else if err := intent.Readmit(tx, uuid); err != nil {
				return err
			}
		}
		return nil
	})
	return tried, err
}

func readmitted(r store.Reader, uuid string) bool {
	until := store.Readmissions.Get(r, uuid)
	return until != nil && time.Now().Before(*until)
}

// A unique token is a random secret, a dot, and a seal: the machine's ID and join token, encrypted
// with the secret as the nonce. Masking hides the secret, and the seal is useless without it.
//
// An installed machine has no join token. If Roost has forgotten it, or was restored from a backup
// that is older than its record, the seal stands for the join token, and for that one machine.
const secretBytes = 16

func newUniqueToken(r store.Reader, m *fleet.Machine) string {
	secret := make([]byte, secretBytes)
	rand.Read(secret)
	seal := sealer(r).Seal(nil, secret, []byte(m.ID+" "+m.JoinToken), nil)
	return redact.UniqueTokenPrefix + hex.EncodeToString(secret) + "." + base64.RawURLEncoding.EncodeToString(seal)
}

// sealedJoinToken returns the join token in a unique token that was issued to this UUID, or "".
func sealedJoinToken(r store.Reader, uniqueToken, uuid string) string {
	secretText, sealText, _ := strings.Cut(strings.TrimPrefix(uniqueToken, redact.UniqueTokenPrefix), ".")
	secret, badSecret := hex.DecodeString(secretText)
	seal, badSeal := base64.RawURLEncoding.DecodeString(sealText)
	if badSecret != nil || badSeal != nil || len(secret) != secretBytes {
		return ""
	}
	content, err := sealer(r).Open(nil, secret, seal, nil)
	id, joinToken, _ := strings.Cut(string(content), " ")
	if err != nil || !isIDOf(id, uuid) {
		return ""
	}
	return joinToken
}

// isIDOf reports whether a machine that Roost has given this ID, in META, states this UUID.
func isIDOf(id, uuid string) bool { return uuid == id || uuid == fleet.StandInUUID(id) }

func sealer(r store.Reader) cipher.AEAD {
	// Neither fails for a key of 32 bytes.
	block, _ := aes.NewCipher(installationOf(r).DeriveKey("unique tokens"))
	aead, _ := cipher.NewGCMWithNonceSize(block, secretBytes)
	return aead
}
