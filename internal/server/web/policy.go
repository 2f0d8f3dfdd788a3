package web

import (
	"cmp"
	"maps"
	"strings"

	"github.com/a-h/templ"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/server/web/ui"
	"github.com/roostmetal/roost/proto/omni"
)

var (
	policiesLink = ui.Link{Text: "Policies", URL: "/policies"}
	policyRef    = resource.AccessPolicies.Ref(resource.AccessPolicyID)
)

const policyExample = `usergroups:
  developers:
    users:
      - match: "*@dev.example.com"
clustergroups:
  staging:
    clusters:
      - match: staging-*
rules:
  - users: [group/developers]
    clusters: [group/staging]
    role: Operator
`

func policyPage(v *visit) (screen, error) {
	lapsed, err := v.API.LapsedGrants(v.ctx, "")
	return live(policiesLink.Text, templ.Join(policyView(v.find(policyRef)), lapsedGrantsView(lapsed))), err
}

// editPolicyPage edits the same document as `roost edit`, so that errors name its lines.
func editPolicyPage(v *visit) (screen, error) {
	stored := v.find(policyRef)
	if err := requireUnowned(stored); err != nil {
		return screen{}, err
	}
	header := "metadata:\n  type: " + policyRef.Type + "\n  id: " + policyRef.ID + "\nspec:\n"
	spec := policyExample
	if stored != nil {
		spec = stored.YAML
	}
	text := header + "  " + strings.ReplaceAll(strings.TrimSpace(spec), "\n", "\n  ") + "\n"
	return v.submit("Edit the policy", policyForm(v, text), func() (screen, error) {
		documents, err := resource.Parse("policy", []byte(v.text("policy")))
		switch {
		case err != nil:
			return screen{}, err
		case len(documents) != 1 || documents[0].Ref() != policyRef:
			return screen{}, invalid("The text must be one document, of the type %s with the ID %s.", policyRef.Type, policyRef.ID)
		}
		next := documents[0].Resource
		if stored != nil {
			next = stored.Clone()
			next.Spec = documents[0].Spec
			maps.Copy(next.Labels, documents[0].Labels)
			maps.Copy(next.Annotations, documents[0].Annotations)
		}
		warnings, err := v.save(next)
		return goTo(policiesLink.URL, "Saved the policy.%s", warnings), err
	})
}

func deletePolicyPage(v *visit) (screen, error) {
	return v.askToDelete(policyRef, "policy", "Everyone keeps only their own role.", policiesLink)
}

func groupUsers(group *omni.AccessPolicyUserGroup) string {
	var all []string
	for _, user := range group.GetUsers() {
		all = append(all, cmp.Or(user.Name, user.Match, strings.Join(user.LabelSelectors, " and ")))
	}
	return strings.Join(all, ", ")
}

func groupClusters(group *omni.AccessPolicyClusterGroup) string {
	var all []string
	for _, cluster := range group.GetClusters() {
		all = append(all, cmp.Or(cluster.Name, cluster.Match))
	}
	return strings.Join(all, ", ")
}

// renewGrantsPage has the digest in its address, so that it renews only the rules that were shown.
func renewGrantsPage(v *visit) (screen, error) {
	query := v.r.URL.Query()
	found, err := v.API.LapsedGrants(v.ctx, query.Get("name"))
	if err != nil {
		return screen{}, err
	}
	if len(found) != 1 {
		return screen{}, missing("lapsed grant for", query.Get("name"))
	}
	lapsed := found[0]
	return v.ask(question{
		title: "Pass the grants on to the " + choose(lapsed.HasHolder, "present ", "next ") + lapsed.Name + "?", button: "Pass them on",
		back: policiesLink, danger: true, text: strings.Join(lapsed.Rules, "; "),
		do: func() (string, error) {
			shown := &client.LapsedGrants{Name: lapsed.Name, Digest: query.Get("digest")}
			return "Renewed the grants of " + lapsed.Name + ".", v.API.RenewGrants(v.ctx, shown)
		},
	})
}
