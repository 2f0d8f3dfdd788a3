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
