package web

import (
	"strings"

	"github.com/roostmetal/roost/client"
)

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
