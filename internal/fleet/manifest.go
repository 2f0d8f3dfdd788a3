package fleet

// AppliedManifest records what a manifest group put into a cluster.
type AppliedManifest struct {
	// Revision is empty while an apply is unfinished.
	Revision string `json:"revision,omitempty"`
	// Objects are removed when they leave the group. A one-time group records none.
	Objects []ObjectRef `json:"objects,omitempty"`
}

// ObjectRef names a Kubernetes object.
type ObjectRef struct {
	Group     string `json:"group,omitempty"`
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}
