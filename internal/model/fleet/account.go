package fleet

import (
	"crypto/sha256"
	"encoding/hex"
	"time"
)

// ServiceAccount is a caller that is not a person.
type ServiceAccount struct {
	// ID tells the account from an earlier one of the same name.
	ID   string       `json:"id,omitempty"`
	Name string       `json:"name"`
	Role string       `json:"role"`
	Keys []AccountKey `json:"keys"`
	// ExactCase marks an account that had a twin, such as ci and CI, when that was still allowed.
	// The AccessPolicy must spell its name exactly.
	ExactCase bool `json:"exactCase,omitempty"`
}

// AccountKey is the public half of a signing key.
type AccountKey struct {
	Fingerprint string    `json:"fingerprint"`
	Armored     string    `json:"armored"`
	Created     time.Time `json:"created"`
	Expires     time.Time `json:"expires"`
}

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
