package join

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/base64"
	"encoding/hex"
	"strings"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/util/redact"
)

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
