package intent

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/policy"
	"github.com/roostmetal/roost/internal/state/grantee"
)

func (e *Edit) checkPolicy(_, r *resource.Resource) {
	if r.ID != resource.AccessPolicyID {
		e.refuse(r, "would have no effect: there is one policy", "use the ID "+resource.AccessPolicyID)
	}
	grantee.NoteHolders(e.tx)
	if !e.thorough {
		return
	}
	for _, name := range grantee.Lapsed(e.tx) {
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
	if madeByGrantee && grantee.Names(e.tx)[cluster.ID] == fleet.NameHeld {
		return
	}
	if lapsed := grantee.Arrive(e.tx, cluster.ID); lapsed {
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
