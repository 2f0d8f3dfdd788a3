package roost

// Metadata with which a client says how it writes. It keeps tools from undoing each other's work,
// and grants nothing.
const (
	// ManagerHeader names the manager that writes. Of several values the last counts.
	ManagerHeader = "roost-manager"
	// ForceHeader, with any value, overrides other managers.
	ForceHeader = "roost-force"
)

// CutOffHeader with any value lets a call revoke or delete a join token that machines still need.
const CutOffHeader = "roost-cut-off-machines"

// LeanWatchHeader says, with any value, that a watcher needs neither the old state with an update
// nor the YAML form of a spec. Together they are most of what an event costs.
const LeanWatchHeader = "roost-lean-watch"
