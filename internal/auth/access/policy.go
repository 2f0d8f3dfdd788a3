package access

import (
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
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

// grantSource is the rows that grants are read from. Either may be nil.
type grantSource struct {
	policy *resource.Resource
	names  *fleet.GrantedNames
}

func grantSourceIn(r store.Reader) grantSource {
	return grantSource{policies.Get(r, resource.AccessPolicyID), store.GrantedNames.Get(r, store.GrantedNamesID)}
}

func grantsTo(r store.Reader, caller *Caller, own Role) grants {
	g := grants{source: grantSourceIn(r)}
	// A provider has its own resources and no more, whatever pattern its name fits.
	if stored := g.source.policy; stored != nil && stored.Phase != resource.TearingDown && own != InfraProvider {
		who := policy.Caller{Address: caller.Identity(), Labels: caller.Labels, ExactCase: caller.account != nil && caller.account.ExactCase}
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
