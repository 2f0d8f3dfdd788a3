package fleet

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base32"
	"encoding/hex"
	"time"
)

// Installation is what makes one Roost itself to its machines and clients.
type Installation struct {
	// WireGuardKey is the hub's private key.
	WireGuardKey string `json:"wireGuardKey"`
	// Roost's own CA, as PEM.
	CACertificate string `json:"caCertificate"`
	CAKey         string `json:"caKey"`
	// Restored is the last restore, if there was one.
	Restored Restore `json:"restored,omitzero"`
}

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

// Name tells one installation from another, and gives nothing away.
func (i *Installation) Name() string {
	sum := sha256.Sum256([]byte(i.CACertificate))
	return hex.EncodeToString(sum[:4])
}

// Restore says when Roost was restored, and when that backup was taken.
type Restore struct {
	At    time.Time `json:"at"`
	Taken time.Time `json:"taken"`
}
