package access

import (
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/policy"
	"github.com/roostmetal/roost/internal/state/grantee"
	"github.com/roostmetal/roost/internal/state/store"
)

var policies = store.Resources(resource.AccessPolicies.Type)

// grants is what the AccessPolicy gives one caller.
type grants struct {
	policy.Grants
	source grantSource
}

// grantSource has the revisions of the rows that grants are read from.
type grantSource struct{ policy, names store.Revision }

func grantSourceIn(r store.Reader) grantSource {
	return grantSource{policies.Revision(r, resource.AccessPolicyID), store.GrantedNames.Revision(r, store.GrantedNamesID)}
}

func grantsTo(r store.Reader, caller *Caller, own Role) grants {
	g := grants{source: grantSourceIn(r)}
	// A provider has its own resources and no more, whatever pattern its name fits.
	if stored := policies.Get(r, resource.AccessPolicyID); stored != nil && stored.Phase != resource.TearingDown && own != InfraProvider {
		who := policy.Caller{Address: caller.Identity(), Labels: caller.Labels, ExactCase: caller.exactCase}
		g.Grants = policy.For(resource.AccessPolicies.Spec(stored), grantee.Names(r), who)
	}
	return g
}

func (g grants) current(r store.Reader) bool { return g.source == grantSourceIn(r) }

// OperatesByName reports whether the AccessPolicy gives the caller a cluster of exactly this name.
func (c Caller) OperatesByName(cluster string) bool { return c.grants.OperateByName(cluster) }

func (g grants) role(cluster string) Role {
	role, _ := g.On(cluster)
	return role
}

func (g grants) highest() Role { return g.Highest() }

func (g grants) groups(cluster string) []string {
	_, groups := g.On(cluster)
	return groups
}
