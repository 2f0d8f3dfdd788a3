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

// WhyNoTPMKey says why a machine is not known to be able to seal a key with its TPM, or is empty.
// certain means that it cannot. Only under Secure Boot does Roost install a signed image, whose
// PCR policy the key needs at every boot. h may be nil.
func (h *Hardware) WhyNoTPMKey(tpm TPM) (why string, certain bool) {
	switch {
	case h == nil:
		return "it has not been read yet", false
	case !h.Security.SecureBoot:
		return "it does not boot with Secure Boot", !h.Security.SignedPCRs || !h.Installed()
	case tpm == TPMAbsent:
		return "it has no TPM 2.0", true
	case !h.Security.SignedPCRs || h.Schematic.ID == "":
		return "it did not boot an image with the image factory's signed PCR policy", false
	case tpm != TPMPresent:
		return "its kernel log has not told Roost of one, which it does at each boot", false
	default:
		return "", false
	}
}

// BestStateKey returns the best key that a machine's STATE can have. Talos reads no config document
// before STATE is open, so a machine that needs one to reach Roost could never fetch that key.
func (m *Machine) BestStateKey(hardware *Hardware) StateKey {
	if m.Origin.TrustRoot == "" && m.Origin.Documents == "" {
		return StateKeyKMS
	}
	if why, _ := hardware.WhyNoTPMKey(m.TPM); why == "" {
		return StateKeyTPM
	}
	return StateKeyNone
}
