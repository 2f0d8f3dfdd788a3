// Package grantee keeps what the AccessPolicy grants by name from passing to the next user, service
// account or cluster of that name.
//
// A name's grants go to its first holder, who may come after the policy. When a second one comes
// they lapse, until an Admin renews them. That is stored apart from the policy, so a policy that is
// applied again from a file changes nothing about it.
package grantee

import (
	"maps"
	"slices"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/client/siderov1"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/policy"
	"github.com/roostmetal/roost/internal/state/store"
)

// Names returns the state of each name. It must not be changed, and may be nil.
func Names(r store.Reader) fleet.GrantedNames {
	if stored := store.GrantedNames.Get(r, store.GrantedNamesID); stored != nil {
		return *stored
	}
	return nil
}

// InPolicy returns the names that the AccessPolicy has now.
func InPolicy(r store.Reader) policy.Names {
	stored := store.Resources(resource.AccessPolicies.Type).Get(r, resource.AccessPolicyID)
	return policy.NamesOf(resource.AccessPolicies.Spec(stored))
}

// Arrive records that a name has a new holder, and reports whether the policy has grants that it
// does not get.
func Arrive(tx *store.Tx, name string) (lapsed bool) {
	name = policy.Fold(name)
	named := InPolicy(tx)[name] != nil
	switch heldBefore := Names(tx)[name] != ""; {
	case heldBefore:
		set(tx, fleet.NameLapsed, name)
		return named
	case named:
		set(tx, fleet.NameHeld, name)
	}
	return false
}

// NoteHolders records who has the names of a policy that has just been written.
func NoteHolders(tx *store.Tx) {
	known, holders := Names(tx), Holders(tx)
	var held []string
	for name := range InPolicy(tx) {
		if _, hasHolder := holders[name]; hasHolder && known[name] == "" {
			held = append(held, name)
		}
	}
	set(tx, fleet.NameHeld, held...)
}

// Lapsed returns, sorted, the names in the policy whose holder is gone or has been replaced.
func Lapsed(r store.Reader) (names []string) {
	known, holders := Names(r), Holders(r)
	for name := range InPolicy(r) {
		_, hasHolder := holders[name]
		holderGone := known[name] == fleet.NameHeld && !hasHolder
		if known[name] == fleet.NameLapsed || holderGone {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// Renew gives a name's grants to its present holder, or else to the next.
func Renew(tx *store.Tx, name string) {
	if _, hasHolder := Holders(tx)[name]; hasHolder {
		set(tx, fleet.NameHeld, name)
	} else {
		set(tx, "", name)
	}
}

// Holders returns, by name, what tells each user, service account and cluster from earlier ones.
func Holders(r store.Reader) map[string]string {
	holders := map[string]string{}
	for _, user := range store.Users.All(r) {
		holders[user.Email] = user.ID
	}
	for _, account := range store.ServiceAccounts.All(r) {
		holders[policy.Fold(siderov1.ServiceAccountIdentity(account.Name))] = account.ID
	}
	for _, cluster := range store.Resources(resource.Clusters.Type).All(r) {
		holders[cluster.ID] = cluster.Created.UTC().String()
	}
	return holders
}

// set writes nothing if nothing changes, since each write restarts the watches that a policy limits.
func set(tx *store.Tx, state fleet.NameState, names ...string) {
	known := Names(tx)
	if !slices.ContainsFunc(names, func(name string) bool { return known[name] != state }) {
		return
	}
	next := fleet.GrantedNames{}
	maps.Copy(next, known)
	for _, name := range names {
		if next[name] = state; state == "" {
			delete(next, name)
		}
	}
	store.GrantedNames.Put(tx, store.GrantedNamesID, &next)
}
