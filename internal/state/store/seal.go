package store

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
)

// sealer turns rows into entries: key ID, then nonce and AES-GCM of the row's ID and value. The
// entry's key is authenticated, so an entry cannot be moved to another row.
type sealer struct {
	keyID []byte
	aead  cipher.AEAD
	// naming keys the hash of row IDs.
	naming []byte
	// former opens what an earlier key sealed.
	former *sealer
}

func newSealer(keys Keys) (*sealer, error) {
	key, former := keys[0], (*sealer)(nil)
	if len(keys) > 1 {
		var err error
		if former, err = newSealer(keys[1:]); err != nil {
			return nil, err
		}
	}
	block, err := aes.NewCipher(key[:])
	if err != nil {
		return nil, err
	}
	naming, err := hkdf.Key(sha256.New, key[:], nil, "roost row names", sha256.Size)
	if err != nil {
		return nil, err
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	return &sealer{keyID: key.id(), aead: aead, naming: naming, former: former}, err
}

// entryKey hides the ID, since some are secrets. The hash is keyed, so a guess cannot be confirmed.
func (s *sealer) entryKey(tableName, id string) string {
	hash := hmac.New(sha256.New, s.naming)
	hash.Write([]byte(tableName + "/" + id))
	return rowPrefix + tableName + "/" + hex.EncodeToString(hash.Sum(nil)[:16])
}

func (s *sealer) seal(key, id string, value []byte) []byte {
	plain := binary.AppendUvarint(make([]byte, 0, len(id)+len(value)+binary.MaxVarintLen16), uint64(len(id)))
	plain = append(append(plain, id...), value...)
	return s.aead.Seal(bytes.Clone(s.keyID), nil, plain, []byte(key))
}

// sealerOf returns the sealer whose key an entry is under, or nil.
func (s *sealer) sealerOf(entry Entry) *sealer {
	for s != nil && !bytes.HasPrefix(entry.Value, s.keyID) {
		s = s.former
	}
	return s
}

func (s *sealer) open(entry Entry) (id string, value []byte, err error) {
	own := s.sealerOf(entry)
	if own == nil {
		return "", nil, fmt.Errorf("it was encrypted with another key, with ID %.4x", entry.Value)
	}
	plain, err := own.aead.Open(nil, nil, entry.Value[keyIDSize:], []byte(entry.Key))
	if err != nil {
		return "", nil, fmt.Errorf("it was altered: %w", err)
	}
	size, n := binary.Uvarint(plain)
	if n <= 0 || size > uint64(len(plain)-n) {
		return "", nil, errors.New("it has no ID")
	}
	return string(plain[n : n+int(size)]), plain[n+int(size):], nil
}

// sealRow returns the entry that stores a row, or deletes it if value is nil.
func (s *sealer) sealRow(t table, id string, value any) (Entry, error) {
	entry := Entry{Key: s.entryKey(t.Name(), id)}
	if value == nil {
		return entry, nil
	}
	data, err := t.marshal(value)
	if err != nil {
		return entry, fmt.Errorf("encode a row of %s: %w", t.Name(), err)
	}
	entry.Value = s.seal(entry.Key, id, data)
	return entry, nil
}
