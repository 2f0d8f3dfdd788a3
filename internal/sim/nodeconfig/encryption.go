package nodeconfig

import (
	"slices"

	"go.yaml.in/yaml/v3"
)

// labelPrefixes make a partition's label from the name in its document.
var labelPrefixes = map[string]string{"UserVolumeConfig": "u-", "RawVolumeConfig": "r-", "SwapVolumeConfig": "s-"}

type volumeDocument struct {
	Kind       string      `yaml:"kind"`
	Name       string      `yaml:"name"`
	Type       string      `yaml:"volumeType"`
	Encryption *Encryption `yaml:"encryption"`
	// Provisioning gives a volume that is otherwise a directory a partition.
	Provisioning yaml.Node `yaml:"provisioning"`
}

// EtcdHasPartition reports whether etcd's data is kept off EPHEMERAL, as Talos 1.14 allows.
func (c *Config) EtcdHasPartition() bool {
	return slices.ContainsFunc(c.volumes, func(v volumeDocument) bool { return v.label() == "ETCD" && len(v.Provisioning.Content) > 0 })
}

func (v volumeDocument) label() string { return labelPrefixes[v.Kind] + v.Name }

func (c *Config) addVolume(node *yaml.Node) error {
	var volume volumeDocument
	err := node.Decode(&volume)
	c.volumes = append(c.volumes, volume)
	return err
}

// Encryption is that of one volume.
type Encryption struct {
	Provider string `yaml:"provider"`
	Keys     []Key  `yaml:"keys"`
}

// Key is one key slot. One of its sources is set.
type Key struct {
	Slot   int `yaml:"slot"`
	Static *struct {
		Passphrase string `yaml:"passphrase"`
	} `yaml:"static"`
	NodeID *struct{} `yaml:"nodeID"`
	KMS    *struct {
		Endpoint string `yaml:"endpoint"`
	} `yaml:"kms"`
	LockToState bool `yaml:"lockToState"`
}

// Kinds returns the kinds of its keys, each once. Of several sources in one key, the first counts.
func (e *Encryption) Kinds() (kinds []string) {
	for _, key := range e.Keys {
		kind := "tpm"
		switch {
		case key.Static != nil:
			kind = "static"
		case key.NodeID != nil:
			kind = "nodeID"
		case key.KMS != nil:
			kind = "kms"
		}
		if !slices.Contains(kinds, kind) {
			kinds = append(kinds, kind)
		}
	}
	return kinds
}

// EncryptionOf returns the encryption of the partition with a label, or nil. c may be nil.
func (c *Config) EncryptionOf(label string) *Encryption {
	if !c.Complete() || c.Machine == nil {
		return nil
	}
	if i := slices.IndexFunc(c.volumes, func(v volumeDocument) bool { return v.label() == label }); i >= 0 {
		if encryption := c.volumes[i].Encryption; encryption != nil && encryption.Provider != "" {
			return encryption
		}
	}
	switch label {
	case "STATE":
		return c.Machine.Encryption.State
	case "EPHEMERAL":
		return c.Machine.Encryption.Ephemeral
	}
	return nil
}

// UserVolumes returns the labels of the user, raw and swap volumes that need a partition.
func (c *Config) UserVolumes() (labels []string) {
	for _, volume := range c.volumes {
		if labelPrefixes[volume.Kind] != "" && volume.Type != "directory" {
			labels = append(labels, volume.label())
		}
	}
	return labels
}
