package nodeconfig

import (
	"encoding/base64"
	"fmt"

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
