package terraform

import (
	tf "github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/proto/omni"
)

type policyModel struct {
	record
	UserGroups    map[string]userGroup    `tfsdk:"user_groups"`
	ClusterGroups map[string]clusterGroup `tfsdk:"cluster_groups"`
	Rules         []policyRule            `tfsdk:"rules"`
	Tests         []policyTest            `tfsdk:"tests"`
}

type userGroup struct {
	Users []userMatch `tfsdk:"users"`
}

type clusterGroup struct {
	Clusters []nameMatch `tfsdk:"clusters"`
}

type nameMatch struct {
	Name  *string `tfsdk:"name"`
	Match *string `tfsdk:"match"`
}

type userMatch struct {
	nameMatch
	LabelSelectors []string `tfsdk:"label_selectors"`
}

type grant struct {
	Role   *string  `tfsdk:"role"`
	Groups []string `tfsdk:"kubernetes_groups"`
}

type policyRule struct {
	grant
	Users    []string `tfsdk:"users"`
	Clusters []string `tfsdk:"clusters"`
}

type policyTest struct {
	grant
	Name       string            `tfsdk:"name"`
	User       string            `tfsdk:"user"`
	UserLabels map[string]string `tfsdk:"user_labels"`
	Cluster    string            `tfsdk:"cluster"`
}

func newAccessPolicy() tf.Resource {
	name, match := optional("An exact name."), optional("A glob.")
	groups := func(description, key string, member attributes) schema.MapNestedAttribute {
		return schema.MapNestedAttribute{Optional: true, Description: description, NestedObject: schema.NestedAttributeObject{
			Attributes: attributes{key: objects("Each sets exactly one attribute.", member)},
		}}
	}
	r := newStored[policyModel]("access_policy", resource.AccessPolicies.Definition, "Roles on single clusters. A server has at most one policy.", attributes{
		"user_groups":    groups("Named groups of users.", "users", attributes{"name": name, "match": match, "label_selectors": list("Selectors that must all match.")}),
		"cluster_groups": groups("Named groups of clusters.", "clusters", attributes{"name": name, "match": match}),
		"rules": objects("Who gets what, where.", attributes{
			"users": list("Names, or group/NAME."), "clusters": list("Names, or group/NAME."),
			"role": optional("The role on those clusters."), "kubernetes_groups": list("The groups in those clusters."),
		}),
		"tests": objects("A policy that fails one of these is not stored.", attributes{
			"name": required("What it shows."), "user": required("A user's name."), "user_labels": mapping("That user's labels."), "cluster": required("A cluster's name."),
			"role": optional("The role expected."), "kubernetes_groups": list("The groups expected."),
		}),
	})
	r.check = dryRun
	return r
}

func (g grant) kubernetes() *omni.AccessPolicyRule_Kubernetes {
	if len(g.Groups) == 0 {
		return nil
	}
	return &omni.AccessPolicyRule_Kubernetes{Impersonate: &omni.AccessPolicyRule_Kubernetes_Impersonate{Groups: g.Groups}}
}

func grantOf(role string, kubernetes *omni.AccessPolicyRule_Kubernetes) grant {
	return grant{unlessZero(role), kubernetes.GetImpersonate().GetGroups()}
}

// eachValue converts a map, and keeps a null one null.
func eachValue[From, To any](items map[string]From, convert func(From) To) map[string]To {
	if items == nil {
		return nil
	}
	converted := map[string]To{}
	for key, item := range items {
		converted[key] = convert(item)
	}
	return converted
}

func (m *policyModel) build() *resource.Resource {
	return resource.AccessPolicies.New(resource.AccessPolicyID, &omni.AccessPolicySpec{
		UserGroups: eachValue(m.UserGroups, func(g userGroup) *omni.AccessPolicyUserGroup {
			return &omni.AccessPolicyUserGroup{Users: each(g.Users, func(u userMatch) *omni.AccessPolicyUserGroup_User {
				return &omni.AccessPolicyUserGroup_User{Name: value(u.Name), Match: value(u.Match), LabelSelectors: u.LabelSelectors}
			})}
		}),
		ClusterGroups: eachValue(m.ClusterGroups, func(g clusterGroup) *omni.AccessPolicyClusterGroup {
			return &omni.AccessPolicyClusterGroup{Clusters: each(g.Clusters, func(c nameMatch) *omni.AccessPolicyClusterGroup_Cluster {
				return &omni.AccessPolicyClusterGroup_Cluster{Name: value(c.Name), Match: value(c.Match)}
			})}
		}),
		Rules: each(m.Rules, func(r policyRule) *omni.AccessPolicyRule {
			return &omni.AccessPolicyRule{Users: r.Users, Clusters: r.Clusters, Role: value(r.Role), Kubernetes: r.kubernetes()}
		}),
		Tests: each(m.Tests, func(t policyTest) *omni.AccessPolicyTest {
			return &omni.AccessPolicyTest{
				Name: t.Name, User: &omni.AccessPolicyTest_User{Name: t.User, Labels: t.UserLabels}, Cluster: &omni.AccessPolicyTest_Cluster{Name: t.Cluster},
				Expected: &omni.AccessPolicyTest_Expected{Role: value(t.Role), Kubernetes: t.kubernetes()},
			}
		}),
	})
}

func (m *policyModel) load(item *resource.Resource) {
	spec := resource.AccessPolicies.Spec(item)
	m.UserGroups = eachValue(spec.UserGroups, func(g *omni.AccessPolicyUserGroup) userGroup {
		return userGroup{each(g.GetUsers(), func(u *omni.AccessPolicyUserGroup_User) userMatch {
			return userMatch{nameMatch{unlessZero(u.Name), unlessZero(u.Match)}, u.LabelSelectors}
		})}
	})
	m.ClusterGroups = eachValue(spec.ClusterGroups, func(g *omni.AccessPolicyClusterGroup) clusterGroup {
		return clusterGroup{each(g.GetClusters(), func(c *omni.AccessPolicyClusterGroup_Cluster) nameMatch {
			return nameMatch{unlessZero(c.Name), unlessZero(c.Match)}
		})}
	})
	m.Rules = each(spec.Rules, func(r *omni.AccessPolicyRule) policyRule {
		return policyRule{grantOf(r.Role, r.Kubernetes), r.Users, r.Clusters}
	})
	m.Tests = each(spec.Tests, func(t *omni.AccessPolicyTest) policyTest {
		return policyTest{grantOf(t.Expected.GetRole(), t.Expected.GetKubernetes()), t.Name, t.User.GetName(), t.User.GetLabels(), t.Cluster.GetName()}
	})
}
