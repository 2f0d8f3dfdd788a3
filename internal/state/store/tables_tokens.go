package store

import "time"

var (
	// SiteTokens has, by SiteKey, the ID of the join token that a site's hosts boot with.
	SiteTokens = jsonTable[string]("site-tokens", nil)
	// ExposedTokens has, by join token, the first member that showed it to its cluster.
	ExposedTokens = jsonTable[string]("exposed-tokens", nil)
	// Readmissions has, by UUID, until when an installed machine that is not on record may join.
	Readmissions = jsonTable[time.Time]("readmissions", nil)
)

// SiteKey is a site's row in SiteTokens. The server's own site has no name.
func SiteKey(site string) string { return "site/" + site }
