package nodeconfig

import (
	"crypto/sha256"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Component is one Kubernetes program. Parse fills in the default image of the Talos version.
type Component struct {
	Image     string              `yaml:"image"`
	Disabled  bool                `yaml:"disabled"`
	CertSANs  []string            `yaml:"certSANs"`
	ExtraArgs map[string]Argument `yaml:"extraArgs"`
	NodeIP    struct {
		ValidSubnets []string `yaml:"validSubnets"`
	} `yaml:"nodeIP"`
	// Settings is a digest of the keys that the simulator does not act on, or zero if there are none.
	// The program restarts when it changes.
	Settings [sha256.Size]byte `yaml:"-"`
}

// UnmarshalYAML implements yaml.Unmarshaler.
func (c *Component) UnmarshalYAML(node *yaml.Node) error {
	type fields Component // without this method
	var section struct {
		fields `yaml:",inline"`
		Rest   tree `yaml:",inline"`
	}
	if err := node.Decode(&section); err != nil {
		return err
	}
	*c = Component(section.fields)
	if len(section.Rest) == 0 {
		return nil
	}
	sorted, err := yaml.Marshal(section.Rest)
	c.Settings = sha256.Sum256(sorted)
	return err
}

// Argument is the value of a flag. A flag that is repeated has its values joined by commas.
type Argument string

// UnmarshalYAML implements yaml.Unmarshaler.
func (a *Argument) UnmarshalYAML(node *yaml.Node) error {
	if node.Kind != yaml.SequenceNode {
		return node.Decode((*string)(a))
	}
	var values []string
	err := node.Decode(&values)
	*a = Argument(strings.Join(values, ","))
	return err
}
