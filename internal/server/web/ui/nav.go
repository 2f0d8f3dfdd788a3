package ui

import "slices"

// The pages of sign-in that the Shell links to. SignOutURL takes a POST.
const (
	LoginURL   = "/login"
	AccountURL = "/account"
	SignOutURL = "/logout"
)

type navGroup struct {
	title string
	// roles may follow its entries. Without any, everyone may.
	roles   []string
	entries []navEntry
}

const auditURL = "/audit"

// open returns the entries that lead somewhere for a viewer.
func (g navGroup) open(viewer Viewer) []navEntry {
	return slices.DeleteFunc(slices.Clone(g.entries), func(entry navEntry) bool {
		audits := entry.url == auditURL && viewer.Role == "Auditor"
		return g.roles != nil && !slices.Contains(g.roles, viewer.Role) && !audits
	})
}

// navEntry's icon is an SVG path, stroked on a 20 by 20 grid.
type navEntry struct{ text, url, icon string }

var navigation = []navGroup{
	{entries: []navEntry{
		{"Home", "/", "M3 9.5 10 3.5l7 6M5 8v8.5h10V8"},
		{"Clusters", "/clusters", "M7.5 3h5v5h-5zM2.5 12h5v5h-5zM12.5 12h5v5h-5zM10 8v2M5 12v-2h10v2"},
		{"Machines", "/machines", "M3 4h14v5H3zM3 11h14v5H3zM6 6.5h.5M6 13.5h.5"},
	}},
	{title: "Provision", roles: []string{"Reader", "Auditor", "Operator", "Admin"}, entries: []navEntry{
		{"Machine classes", "/classes", "M3 4h14l-5.5 6.5V16l-3-1.5v-4z"},
		{"Installation media", "/media", "M10 3v9M6.5 8.5 10 12l3.5-3.5M3.5 13v3.5h13V13"},
		{"Joining", "/joining", "M3 10h9M9 6.5l3.5 3.5L9 13.5M11.5 3.5h5v13h-5"},
		{"BMC hosts", "/hosts", "M10 3v7M6 5.5a6 6 0 1 0 8 0"},
	}},
	{title: "Administer", roles: []string{"Admin"}, entries: []navEntry{
		{"Users", "/users", "M10 3.5a3 3 0 1 0 0 6 3 3 0 0 0 0-6M4 16.5c.5-6 11.5-6 12 0"},
		{"Service accounts", "/service-accounts", "M6.5 10a3.2 3.2 0 1 0 .01 0M9 11l7-7M13.5 6.5l2.5 2.5"},
		{"Policies", "/policies", "M10 3 4 5v5c0 3.5 2.5 5.8 6 7 3.5-1.2 6-3.5 6-7V5z"},
		{"Audit log", auditURL, "M5 3h10v14H5zM8 7h4M8 10h4M8 13h2"},
		{"Backups", "/backups", "M3 4h14v3.5H3zM4.5 7.5v9h11v-9M8 11h4"},
	}},
}
