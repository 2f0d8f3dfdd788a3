package store

import (
	"strings"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/policy"
)

// recordGrantedNames takes every name in the policy as held. Format 1 cannot tell a name whose
// holder was deleted from one that waits for its first, so neither passes its grants on unasked.
func recordGrantedNames(tx *Tx) {
	spec := resource.AccessPolicies.Spec(Resources(resource.AccessPolicies.Type).Get(tx, resource.AccessPolicyID))
	names := fleet.GrantedNames{}
	for name := range policy.NamesOf(spec) {
		names[name] = fleet.NameHeld
	}
	if len(names) > 0 {
		GrantedNames.Put(tx, GrantedNamesID, &names)
	}
}

// separateAccountTwins keeps service accounts whose names differ only in case from sharing grants.
func separateAccountTwins(tx *Tx) {
	spellings := map[string]int{}
	for _, account := range ServiceAccounts.All(tx) {
		spellings[strings.ToLower(account.Name)]++
	}
	for _, account := range ServiceAccounts.All(tx) {
		if spellings[strings.ToLower(account.Name)] > 1 {
			twin := *account
			twin.ExactCase = true
			ServiceAccounts.Put(tx, twin.Name, &twin)
		}
	}
}
