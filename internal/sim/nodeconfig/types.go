package nodeconfig

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Machine holds the fields of the `machine` section that the simulator acts on.
type Machine struct {
	Type        string            `yaml:"type"`
	Token       string            `yaml:"token"`
	CA          KeyPair           `yaml:"ca"`
	AcceptedCAs []KeyPair         `yaml:"acceptedCAs"`
	CertSANs    []string          `yaml:"certSANs"`
	Install     *Install          `yaml:"install"`
	Env         map[string]string `yaml:"env"`
	NodeLabels  map[string]string `yaml:"nodeLabels"`
	Annotations map[string]string `yaml:"nodeAnnotations"`
	NodeTaints  map[string]string `yaml:"nodeTaints"`
	Kubelet     Component         `yaml:"kubelet"`
	Files       []File            `yaml:"files"`
	Network     networkSection    `yaml:"network"`
	Time        timeSection       `yaml:"time"`
	Features    struct {
		RBAC           bool   `yaml:"rbac"`
		StableHostname bool   `yaml:"stableHostname"`
		CheckKeyUsage  bool   `yaml:"apidCheckExtKeyUsage"`
		TalosAPIAccess toggle `yaml:"kubernetesTalosAPIAccess"`
	} `yaml:"features"`
	Encryption struct {
		State     *Encryption `yaml:"state"`
		Ephemeral *Encryption `yaml:"ephemeral"`
	} `yaml:"systemDiskEncryption"`
}

// Cluster holds the fields of the `cluster` section that the simulator acts on.
type Cluster struct {
	ID             string    `yaml:"id"`
	Name           string    `yaml:"clusterName"`
	Token          string    `yaml:"token"`
	CA             KeyPair   `yaml:"ca"`
	AcceptedCAs    []KeyPair `yaml:"acceptedCAs"`
	AggregatorCA   KeyPair   `yaml:"aggregatorCA"`
	ServiceAccount KeyPair   `yaml:"serviceAccount"`
	ControlPlane   struct {
		Endpoint string `yaml:"endpoint"`
	} `yaml:"controlPlane"`
	Network struct {
		CNI *struct {
			Name string   `yaml:"name"`
			URLs []string `yaml:"urls"`
		} `yaml:"cni"`
		ServiceSubnets []string `yaml:"serviceSubnets"`
	} `yaml:"network"`
	APIServer         Component `yaml:"apiServer"`
	ControllerManager Component `yaml:"controllerManager"`
	Scheduler         Component `yaml:"scheduler"`
	Proxy             Component `yaml:"proxy"`
	CoreDNS           Component `yaml:"coreDNS"`
	Etcd              *Etcd     `yaml:"etcd"`
	Discovery         toggle    `yaml:"discovery"`
	ExtraManifests    []string  `yaml:"extraManifests"`
	InlineManifests   []struct {
		Name     string `yaml:"name"`
		Contents string `yaml:"contents"`
	} `yaml:"inlineManifests"`
	ScheduleOnControlPlanes bool `yaml:"allowSchedulingOnControlPlanes"`
}

// File is an entry of machine.files.
type File struct {
	Path    string `yaml:"path"`
	Op      string `yaml:"op"`
	Content string `yaml:"content"`
}

// KeyPair holds PEM text. Either half may be empty.
type KeyPair struct {
	Cert Base64 `yaml:"crt"`
	Key  Base64 `yaml:"key"`
}

// Base64 is a byte string that is written in base64.
type Base64 []byte

// UnmarshalYAML implements yaml.Unmarshaler.
func (b *Base64) UnmarshalYAML(node *yaml.Node) error {
	var text string
	if err := node.Decode(&text); err != nil {
		return err
	}
	decoded, err := base64.StdEncoding.DecodeString(text)
	if err != nil {
		return fmt.Errorf("line %d: %w", node.Line, err)
	}
	*b = decoded
	return nil
}

type toggle struct {
	Enabled bool `yaml:"enabled"`
}

type hostnameDocument struct {
	Hostname string `yaml:"hostname"`
	Auto     string `yaml:"auto"`
}

type firewallRule struct {
	PortSelector struct {
		Ports    []string `yaml:"ports"`
		Protocol string   `yaml:"protocol"`
	} `yaml:"portSelector"`
	Ingress []struct {
		Subnet string `yaml:"subnet"`
		Except string `yaml:"except"`
	} `yaml:"ingress"`
}

// Install is read only when installing or upgrading.
type Install struct {
	Disk              string        `yaml:"disk"`
	DiskSelector      *DiskSelector `yaml:"diskSelector"`
	Image             string        `yaml:"image"`
	ExtraKernelArgs   []string      `yaml:"extraKernelArgs"`
	GrubUseUKICmdline bool          `yaml:"grubUseUKICmdline"`
}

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
