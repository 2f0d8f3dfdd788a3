package nodeconfig

// Component is one Kubernetes program. Parse fills in the default image of the Talos version.
type Component struct {
	Image    string   `yaml:"image"`
	Disabled bool     `yaml:"disabled"`
	CertSANs []string `yaml:"certSANs"`
}
