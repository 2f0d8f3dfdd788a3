package intent

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/client/siderov1"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/policy"
	"github.com/roostmetal/roost/internal/state/store"
)

// GrantedNames returns the state of each name. It must not be changed, and may be nil.
//
// It keeps what the AccessPolicy grants by name from passing to the next user, service account or
// cluster of that name. A name's grants go to its first holder, who may come after the policy. When
// a second one comes they lapse, until an Admin renews them. That is stored apart from the policy,
// so a policy that is applied again from a file changes nothing about it.
func GrantedNames(r store.Reader) fleet.GrantedNames {
	if stored := store.GrantedNames.Get(r, store.GrantedNamesID); stored != nil {
		return *stored
	}
	return nil
}

// NamesInPolicy returns the names that the AccessPolicy has now.
func NamesInPolicy(r store.Reader) policy.Names {
	stored := store.Resources(resource.AccessPolicies.Type).Get(r, resource.AccessPolicyID)
	return policy.NamesOf(resource.AccessPolicies.Spec(stored))
}

// NoteNewHolder records that a name has a new holder, and reports whether the policy has grants that it
// does not get.
func NoteNewHolder(tx *store.Tx, name string) (lapsed bool) {
	name = policy.Fold(name)
	named := NamesInPolicy(tx)[name] != nil
	switch heldBefore := GrantedNames(tx)[name] != ""; {
	case heldBefore:
		setNameState(tx, fleet.NameLapsed, name)
		return named
	case named:
		setNameState(tx, fleet.NameHeld, name)
	}
	return false
}

// noteHolders records who has the names of a policy that has just been written.
func noteHolders(tx *store.Tx) {
	known, holders := GrantedNames(tx), NameHolders(tx)
	var held []string
	for name := range NamesInPolicy(tx) {
		if _, hasHolder := holders[name]; hasHolder && known[name] == "" {
			held = append(held, name)
		}
	}
	setNameState(tx, fleet.NameHeld, held...)
}

// LapsedNames returns, sorted, the names in the policy whose holder is gone or has been replaced.
func LapsedNames(r store.Reader) (names []string) {
	known, holders := GrantedNames(r), NameHolders(r)
	for name := range NamesInPolicy(r) {
		_, hasHolder := holders[name]
		holderGone := known[name] == fleet.NameHeld && !hasHolder
		if known[name] == fleet.NameLapsed || holderGone {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// RenewGrants gives a name's grants to its present holder, or else to the next.
func RenewGrants(tx *store.Tx, name string) {
	if _, hasHolder := NameHolders(tx)[name]; hasHolder {
		setNameState(tx, fleet.NameHeld, name)
	} else {
		setNameState(tx, "", name)
	}
}

// NameHolders returns, by name, what tells each user, service account and cluster from earlier ones.
func NameHolders(r store.Reader) map[string]string {
	holders := map[string]string{}
	for _, user := range store.Users.All(r) {
		holders[user.Email] = user.ID
	}
	for _, account := range store.ServiceAccounts.All(r) {
		holders[policy.Fold(siderov1.ServiceAccountIdentity(account.Name))] = account.ID
	}
	for _, cluster := range clusters.All(r) {
		holders[cluster.ID] = cluster.Created.UTC().String()
	}
	return holders
}

// setNameState writes nothing if nothing changes, since each write restarts the watches that a policy limits.
func setNameState(tx *store.Tx, state fleet.NameState, names ...string) {
	known := GrantedNames(tx)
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

func (e *Edit) checkPolicy(_, r *resource.Resource) {
	if r.ID != resource.AccessPolicyID {
		e.refuse(r, "would have no effect: there is one policy", "use the ID "+resource.AccessPolicyID)
	}
	noteHolders(e.tx)
	if !e.thorough {
		return
	}
	for _, name := range LapsedNames(e.tx) {
		e.warnOfLapse(r, name)
	}
	for _, finding := range policy.Check(resource.AccessPolicies.Spec(r)) {
		if finding.Doubt {
			e.warn(r, finding.Message, finding.Fix)
		} else {
			e.refuse(r, finding.Message, finding.Fix)
		}
	}
}

// takeClusterName keeps the grants on an earlier cluster from passing to a new one of its name,
// unless it is those who had them that make it again.
func (e *Edit) takeClusterName(before, cluster *resource.Resource) {
	if before != nil {
		return
	}
	madeByGrantee := e.writer.OperatesByName != nil && e.writer.OperatesByName(cluster.ID)
	if madeByGrantee && GrantedNames(e.tx)[cluster.ID] == fleet.NameHeld {
		return
	}
	if lapsed := NoteNewHolder(e.tx, cluster.ID); lapsed {
		e.warnOfLapse(cluster, cluster.ID)
	}
}

func (e *Edit) warnOfLapse(r *resource.Resource, name string) {
	e.warn(r, fmt.Sprintf("the AccessPolicy's grants for %q were for an earlier holder of that name, and do not pass on", name),
		fmt.Sprintf("an Admin passes them on with `roost grants renew %s`", name))
}

func (e *Edit) checkLabelRule(_, r *resource.Resource) {
	const example = resource.ProviderLabelPrefix + "groups/admins"
	spec := resource.SAMLLabelRules.Spec(r)
	name := cmp.Or(spec.AssignRole, spec.AssignRoleOnRegistration)
	if role, err := policy.ParseRole(name); err != nil || role == policy.InfraProvider {
		e.refuse(r, fmt.Sprintf("a person cannot have the role %.40q", name), "set assignrole to None, Reader, Auditor, Operator or Admin")
	} else if older := spec.AssignRoleOnRegistration; older != "" && !strings.EqualFold(older, name) {
		e.refuse(r, "assignrole and assignroleonregistration differ", "keep only assignrole")
	}
	if len(spec.MatchLabels) == 0 {
		e.refuse(r, "has no matchlabels, and would match everyone", "add one like "+example+", or start the server with --login-default-role")
	}
	for _, selector := range spec.MatchLabels {
		for _, term := range e.checkSelector(r, selector, "match everyone", "write it like "+example) {
			if rest, ours := strings.CutPrefix(term.Key, resource.ProviderLabelPrefix); !ours || !strings.Contains(rest, "/") {
				e.refuse(r, fmt.Sprintf("no identity provider gives the label %.80q", term.Key), "write it like "+example)
			}
		}
	}
}
