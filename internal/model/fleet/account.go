package fleet

import "time"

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

// GrantedNames has each name that the AccessPolicy has ever given to a user, a service account or
// a cluster. It outlives both them and the policy. An address is in lower case, and only an address
// holds an @.
type GrantedNames map[string]NameState

// NameState says whether a name's grants are in force. It is empty until the name has a holder.
type NameState string

const (
	// NameHeld means that the grants went to the name's present or last holder.
	NameHeld NameState = "held"
	// NameLapsed means that the name has passed to another since. Its grants count for nothing.
	NameLapsed NameState = "lapsed"
)

// KubeToken lets automation into one cluster through the Kubernetes proxy.
type KubeToken struct {
	ID string `json:"id"`
	// Hash is the SHA-256 of the whole token, which is not kept.
	Hash    []byte `json:"hash"`
	Cluster string `json:"cluster"`
	// ClusterUUID tells the cluster from a later one of the same name.
	ClusterUUID string    `json:"clusterUUID"`
	User        string    `json:"user"`
	Groups      []string  `json:"groups,omitempty"`
	Maker       Maker     `json:"maker"`
	Created     time.Time `json:"created"`
	Expires     time.Time `json:"expires"`
}

// Maker is the user or service account that answers for a token.
type Maker struct {
	Name   string `json:"name"`
	Person bool   `json:"person,omitempty"`
	// ID tells it from a later one of the same name.
	ID string `json:"id"`
}
