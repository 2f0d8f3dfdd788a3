package store

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"

	"github.com/roostmetal/roost/internal/util/yamlfile"
)

const keyIDSize = 4

// MasterKey encrypts every row.
type MasterKey [32]byte

// NewMasterKey returns a random key.
func NewMasterKey() MasterKey {
	var key MasterKey
	rand.Read(key[:])
	return key
}

// ParseMasterKey reads the text that Encode writes.
func ParseMasterKey(text string) (MasterKey, error) {
	raw, err := base64.StdEncoding.DecodeString(strings.TrimSpace(text))
	if err != nil || len(raw) != len(MasterKey{}) {
		return MasterKey{}, errors.New("a master key is 32 bytes in base64, as `openssl rand -base64 32` prints")
	}
	return MasterKey(raw), nil
}

// Encode returns the key as a line of a key file.
func (k MasterKey) Encode() string { return base64.StdEncoding.EncodeToString(k[:]) + "\n" }

// ID names the key without revealing it.
func (k MasterKey) ID() string { return hex.EncodeToString(k.id()) }

func (k MasterKey) id() []byte {
	sum := sha256.Sum256(append([]byte("roost master key id\x00"), k[:]...))
	return sum[:keyIDSize]
}

// Keys is a key file: the key to write with, and then former ones, which only read.
type Keys []MasterKey

// ParseKeys reads a key file, which has one key on each line.
func ParseKeys(text string) (Keys, error) {
	var keys Keys
	for i, line := range strings.Split(string(yamlfile.UTF8([]byte(text))), "\n") {
		if strings.TrimSpace(line) == "" {
			continue
		}
		key, err := ParseMasterKey(line)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", i+1, err)
		}
		keys = append(keys, key)
	}
	if len(keys) == 0 {
		return nil, errors.New("it is empty")
	}
	return keys, nil
}

// Encode returns the text of a key file.
func (k Keys) Encode() (text string) {
	for _, key := range k {
		text += key.Encode()
	}
	return text
}

// Find returns the key with an ID, or ErrWrongKey.
func (k Keys) Find(id string) (MasterKey, error) {
	for _, key := range k {
		if key.ID() == id {
			return key, nil
		}
	}
	return MasterKey{}, fmt.Errorf("%w: the data needs the key with ID %s, and this one has ID %s", ErrWrongKey, id, k[0].ID())
}
