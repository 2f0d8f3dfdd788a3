package intent

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/policy"
)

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
		query, err := resource.ParseSelector(selector)
		if err != nil {
			e.refuse(r, err.Error(), "")
		} else if len(query.GetTerms()) == 0 {
			e.refuse(r, "has an empty selector, which would match everyone", "write it like "+example)
		}
		for _, term := range query.GetTerms() {
			if rest, ours := strings.CutPrefix(term.Key, resource.ProviderLabelPrefix); !ours || !strings.Contains(rest, "/") {
				e.refuse(r, fmt.Sprintf("no identity provider gives the label %.80q", term.Key), "write it like "+example)
			}
		}
	}
}
