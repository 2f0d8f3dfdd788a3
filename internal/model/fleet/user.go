package fleet

import "time"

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
