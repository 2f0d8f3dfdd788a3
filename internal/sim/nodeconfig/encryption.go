package nodeconfig

import "go.yaml.in/yaml/v3"

type volumeDocument struct {
	Name       string      `yaml:"name"`
	Encryption *Encryption `yaml:"encryption"`
}

func (c *Config) addVolume(node *yaml.Node) error {
	var volume volumeDocument
	err := node.Decode(&volume)
	c.volumes = append(c.volumes, volume)
	return err
}

// Encryption is that of one system volume.
type Encryption struct {
	Keys []struct {
		// KMS is nil for a key of any other kind.
		KMS *struct {
			Endpoint string `yaml:"endpoint"`
		} `yaml:"kms"`
	} `yaml:"keys"`
}
