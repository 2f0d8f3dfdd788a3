package store

import "github.com/roostmetal/roost/internal/model/fleet"

// Users are by e-mail address, and indexed by key fingerprint, Session and PasswordLink.
var Users = jsonTable("users", func(u *fleet.User) []string {
	var keys []string
	for _, key := range u.Keys {
		keys = append(keys, key.Fingerprint)
	}
	for _, session := range u.Sessions {
		keys = append(keys, Session(session.Hash))
	}
	if u.Link != nil {
		keys = append(keys, PasswordLink(u.Link.Hash))
	}
	return keys
})

// Session is the index key of the user whose browser session has this hash.
func Session(hash string) string { return "session/" + hash }

// PasswordLink is the index key of the user whose invitation or reset link has this hash.
func PasswordLink(hash string) string { return "link/" + hash }
