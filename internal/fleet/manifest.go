package fleet

// AppliedManifest records what a manifest group put into a cluster.
type AppliedManifest struct {
	// Revision is empty while an apply is unfinished.
	Revision string `json:"revision,omitempty"`
	// Objects are removed when they leave the group. A one-time group records none.
	Objects []ObjectRef `json:"objects,omitempty"`
}
