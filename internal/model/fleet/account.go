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

// User is a person. Everything that lets them in is part of the row, so it all ends with it.
type User struct {
	// ID is a UUID. A user who is deleted and created again gets another.
	ID string `json:"id"`
	// Email is in lower case.
	Email string `json:"email"`
	Role  string `json:"role"`
	// RoleMapped means that each login at the identity provider sets Role anew.
	RoleMapped bool `json:"roleMapped,omitempty"`
	// Labels come from the identity provider. AccessPolicies select on them.
	Labels    map[string]string `json:"labels,omitempty"`
	Created   time.Time         `json:"created"`
	LastLogin time.Time         `json:"lastLogin,omitzero"`

	// PasswordHash is empty until the user has chosen a password.
	PasswordHash string `json:"passwordHash,omitempty"`
	TOTPSecret   string `json:"totpSecret,omitempty"`
	// TOTPStep is the time step of the last code that was accepted.
	TOTPStep int64 `json:"totpStep,omitempty"`
	// Subjects has, by issuer, who the user was at their first login there.
	Subjects map[string]string `json:"subjects,omitempty"`

	// Link lets its holder choose the password, once.
	Link     *Token    `json:"link,omitempty"`
	Sessions []Token   `json:"sessions,omitempty"`
	Keys     []UserKey `json:"keys,omitempty"`
}

// Token is a secret that a browser holds, and of which Roost keeps only the hash.
type Token struct {
	Hash    string    `json:"hash"`
	Expires time.Time `json:"expires"`
}

// UserKey is a signing key that its user confirmed in a browser.
type UserKey struct {
	AccountKey
	// Role, if set, is the most that the key may do.
	Role string `json:"role,omitempty"`
}

// FormPost records that a browser has sent a form, so that sending it again does nothing.
type FormPost struct {
	// ID is a hash of the form, its content and its sender.
	ID      string    `json:"id"`
	Expires time.Time `json:"expires"`
	// Next is the page that the browser was sent on to, and Message what it was told there. Next is
	// empty while the post runs, and stays so if its outcome is not known.
	Next    string `json:"next,omitempty"`
	Message string `json:"message,omitempty"`
}
