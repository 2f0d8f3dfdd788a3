package diskkey

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/roostmetal/roost/internal/model/fleet"
)

// A sealed key is the format, the claim, the length of the machine's ID, the ID, and the disk's key
// under AES-GCM. It stays on disks for years.
const (
	format     = 1
	fixedBytes = 1 + 8 + 1
)

var errNotOurs = errors.New("this Roost did not seal that key")

// owner is whom a key was sealed for.
type owner struct {
	machine string
	// claim tells one stay in a cluster from the next, so that a reset ends the old keys.
	claim uint64
}

func ownerOf(member *fleet.Member) owner {
	return owner{member.Machine, uint64(member.Since.UnixNano())}
}

func (o owner) encode() []byte {
	return append(append(binary.BigEndian.AppendUint64([]byte{format}, o.claim), byte(len(o.machine))), o.machine...)
}

// cipherOf derives from the one secret that never changes in an installation's life, so that any
// backup, however old, has every key.
func cipherOf(installation *fleet.Installation, o owner) (cipher.AEAD, error) {
	key, err := hkdf.Key(sha256.New, []byte(installation.WireGuardKey), nil, "roost disk key\x00"+string(o.encode()), 32)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

func seal(installation *fleet.Installation, o owner, key []byte) ([]byte, error) {
	aead, err := cipherOf(installation, o)
	if err != nil {
		return nil, err
	}
	return slices.Concat(o.encode(), aead.Seal(nil, nil, key, nil)), nil
}

func unseal(installation *fleet.Installation, sealed []byte) (owner, []byte, error) {
	if len(sealed) < fixedBytes || sealed[0] != format {
		return owner{}, nil, errNotOurs
	}
	end := fixedBytes + int(sealed[fixedBytes-1])
	if len(sealed) < end {
		return owner{}, nil, errNotOurs
	}
	o := owner{string(sealed[fixedBytes:end]), binary.BigEndian.Uint64(sealed[1:])}
	aead, err := cipherOf(installation, o)
	if err != nil {
		return owner{}, nil, err
	}
	key, err := aead.Open(nil, nil, sealed[end:], nil)
	if err != nil {
		return owner{}, nil, errNotOurs
	}
	return o, key, nil
}
