// Package fleet is Roost's plain vocabulary: what people want (intent), what Roost has decided
// (decisions), and what it has seen (observations). It does no I/O.
//
// Values are shared between goroutines and never changed in place: copy, change the copy, and
// store it. The JSON names of stored types are part of the store's format.
package fleet

import (
	"crypto/sha256"
	"encoding/hex"
)

// HashConfig returns the hash by which configs and other documents are compared.
func HashConfig(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:16])
}

// HashStrings returns a hash of lists of text.
func HashStrings(lists ...[]string) string {
	data := make([]byte, 0, 2048)
	for _, list := range lists {
		for _, text := range list {
			data = append(append(data, text...), 0)
		}
		data = append(data, 1)
	}
	return HashConfig(data)
}
