package fleet

import (
	"slices"
	"time"
)

// Trial is the try of a config that could cut a machine's way home. A link that stays up proves
// little, since Talos resolves Roost's name, checks its certificate and uses the proxy only when it
// provisions. So the tried config makes it provision again, and is kept only if it does.
type Trial struct {
	// At is when the config was sent in try mode.
	At time.Time `json:"at,omitzero"`
	// Proof is what that Provision must carry.
	Proof string `json:"proof,omitempty"`
	// Lasts is how long the machine keeps the tried config unless it is confirmed.
	Lasts time.Duration `json:"lasts,omitempty"`
	// The hashes of the config from before, of the one being tried, and of the one that confirms it.
	Before string `json:"before,omitempty"`
	Tried  string `json:"tried,omitempty"`
	Kept   string `json:"kept,omitempty"`
	// Variables are the proxy variables that the try has set. Talos's revert does not unset them.
	Variables []string `json:"variables,omitempty"`
	// Objection is why the config was not confirmed, although the machine dialled home with it.
	Objection string `json:"objection,omitempty"`
	// Impossible means that Talos takes the risky part only at boot, so that there is nothing to try.
	Impossible bool `json:"impossible,omitempty"`
}

// Redial is the latest Provision that a machine made on a boot that had a link already.
type Redial struct {
	Boot string `json:"boot"`
	// Proof is that of the Trial under which it was made, if any.
	Proof string `json:"proof,omitempty"`
	// Asked is when the machine first came with that proof.
	Asked time.Time `json:"asked,omitzero"`
	// Answered is false while it comes too early to prove anything, and is told to come again.
	Answered bool `json:"answered,omitempty"`
}

// Canary is what an operation tests for the machines that follow.
type Canary struct {
	// Suspects are the parts of the change that go to one machine first.
	Suspects []PatchRef `json:"suspects,omitempty"`
	// Proven are those of them that other machines had shown to be safe when it began.
	Proven []PatchRef `json:"proven,omitempty"`
	Soak   Soak       `json:"soak,omitzero"`
}

// OnTrial returns the suspects that this machine is the first to get.
func (c Canary) OnTrial() []PatchRef {
	return slices.DeleteFunc(slices.Clone(c.Suspects), func(suspect PatchRef) bool { return slices.Contains(c.Proven, suspect) })
}

// GoesFirst reports whether there are any.
func (c Canary) GoesFirst() bool { return len(c.Suspects) > len(c.Proven) }

// Soak is how long a canary has been healthy without a break.
type Soak struct {
	Since time.Time `json:"since,omitzero"`
	// Kubelet is the kubelet's Changed at that time.
	Kubelet time.Time `json:"kubelet,omitzero"`
	// Breaks counts the times that it had to begin again.
	Breaks int `json:"breaks,omitempty"`
}
