package intent

import (
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/omni"
)

// BootToken returns the join token that a site's hosts boot with, or "" until GiveSiteToken has
// made it. named is the one in their media preset, if any. It is never the default token, since
// the site's agent and whoever is on the site's network can read what hosts boot.
func BootToken(r store.Reader, site, named string) string {
	if named != "" && named != DefaultToken(r) {
		return named
	}
	if token := store.SiteTokens.Get(r, store.SiteKey(site)); token != nil && joinTokens.Get(r, *token) != nil {
		return *token
	}
	return ""
}

// GiveSiteToken makes a site's own join token, unless it has one. That is an ordinary token, so
// revoking it stops the site's hosts from joining, and deleting it gets the site a new one.
func GiveSiteToken(tx *store.Tx, site string, now time.Time) {
	if BootToken(tx, site, "") != "" {
		return
	}
	token := resource.JoinTokens.New(rand.Text(), &omni.JoinTokenSpec{Name: siteTokenName(tx, site)})
	save(tx, nil, token, now)
	store.SiteTokens.Put(tx, store.SiteKey(site), &token.ID)
}

// siteTokenName returns a name that is free and short enough, such as site-berlin.
func siteTokenName(r store.Reader, site string) string {
	stem := "site-" + site
	if site == "" {
		stem = "hosts"
	}
	taken := map[string]bool{}
	for _, token := range joinTokens.All(r) {
		taken[resource.JoinTokens.Spec(token).Name] = true
	}
	name := fmt.Sprintf("%.*s", maxTokenName, stem)
	for n := 2; taken[name]; n++ {
		suffix := fmt.Sprintf("-%d", n)
		name = fmt.Sprintf("%.*s%s", maxTokenName-len(suffix), stem, suffix)
	}
	return name
}

// DropSiteToken ends what a provider that is deleted has been told.
func DropSiteToken(tx *store.Tx, site string) {
	if token := BootToken(tx, site, ""); token != "" {
		joinTokens.Delete(tx, token)
	}
	store.SiteTokens.Delete(tx, store.SiteKey(site))
}

func isSiteToken(r store.Reader, token string) bool {
	return slices.ContainsFunc(store.SiteTokens.All(r), func(own *string) bool { return *own == token })
}
