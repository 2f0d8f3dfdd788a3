package joinargs

import "strings"

// proofPrefix cannot begin a join token.
const proofPrefix = "proof."

// WithProof returns a SideroLink URL that has a proof in place of its join token. A changed URL
// makes Talos provision again, and the token is the one part of it that reaches Roost. A member
// does not need its token, since it has a unique one.
func WithProof(apiURL, proof string) string {
	marked := parseURL(apiURL)
	query := marked.Query()
	query.Set("jointoken", proofPrefix+proof)
	marked.RawQuery = query.Encode()
	return marked.String()
}

// ProofIn returns the proof that stands in for a join token, or "".
func ProofIn(joinToken string) string {
	if proof, marked := strings.CutPrefix(joinToken, proofPrefix); marked {
		return proof
	}
	return ""
}
