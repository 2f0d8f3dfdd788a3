package fleet

// StateKey is the key that features.diskEncryption gives a machine's STATE, which holds the
// cluster's keys. It is empty in a cluster without that feature.
type StateKey string

// The keys, the best first.
const (
	// StateKeyKMS is sealed by Roost.
	StateKeyKMS StateKey = "kms"
	// StateKeyTPM is sealed by the machine's TPM.
	StateKeyTPM StateKey = "tpm"
	// StateKeyUUID follows from the machine's UUID. Only a cluster with UUIDKeys gets it.
	StateKeyUUID StateKey = "nodeID"
	// StateKeyNone leaves STATE to the cluster's patches.
	StateKeyNone StateKey = "none"
)

// TPM is what a machine's kernel log last said of a TPM 2.0. It is empty if that is not known.
type TPM string

// What the log can say.
const (
	TPMPresent TPM = "present"
	TPMAbsent  TPM = "absent"
)
