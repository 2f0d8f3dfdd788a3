package config

// KeySupport says which disk keys a machine can have.
type KeySupport struct {
	// NoTPM says why Talos cannot make a tpm key on it. It is empty if it can, or if that is not known.
	NoTPM string
	// NoStateKey says why Roost has no key for a STATE that must be encrypted.
	NoStateKey string
}
