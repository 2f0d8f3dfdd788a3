package fleet

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base32"
)

// DeriveKey returns a secret for one purpose. It follows from the WireGuard key, which never
// changes, so every backup of the installation gives the same one.
func (i *Installation) DeriveKey(purpose string) []byte {
	mac := hmac.New(sha256.New, []byte(i.WireGuardKey))
	mac.Write([]byte(purpose))
	return mac.Sum(nil)
}

// HomeToken stands where the join token stood in all that Roost installs, since whoever reads a
// Node can read that. It admits nobody: a machine comes home by its unique token. It is the same
// for every machine, so that they share installers, and is no longer than a join token.
func (i *Installation) HomeToken() string {
	return "home." + base32.StdEncoding.EncodeToString(i.DeriveKey("home token"))[:20]
}
