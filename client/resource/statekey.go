package resource

// LabelStateKey is what features.diskEncryption can protect a machine's STATE with: kms or tpm. A
// machine that can have neither lacks the label.
const LabelStateKey = RoostPrefix + "state-key"
