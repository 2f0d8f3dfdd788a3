// Package nodeconfig reads what a simulated machine is told: its kernel command line and its
// machine config, as a given Talos version would.
//
// It shares nothing with Roost's config generator, so a mistake there cannot be hidden by the
// same mistake here. It checks less than Talos does, and aims never to refuse what Talos accepts.
package nodeconfig

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Config is a parsed machine config. It is never modified after Parse.
// Complete and ControlPlane may be called on nil, which stands for no config.
type Config struct {
	// Raw is the text exactly as submitted.
	Raw []byte
	// Machine and Cluster are nil in a partial config.
	Machine *Machine
	Cluster *Cluster

	SideroLinkURL string
	UniqueToken   string
	EventSink     string
	KernelLogURLs []string
	TrustedRoots  []string
	Env           map[string]string
	Network

	version      Version
	kinds        map[string]bool
	v1alpha1     bool
	persistOff   bool
	rebootFields tree
	hostname     *hostnameDocument
	volumes      []volumeDocument
	blockIngress bool
	firewall     []firewallRule
}

// tree is a YAML mapping with no fixed shape.
type tree = map[string]any

// Parse decodes a config and refuses keys and kinds that Talos v does not know.
func Parse(data []byte, v Version) (*Config, error) {
	c := &Config{Raw: data, version: v, kinds: map[string]bool{}, Env: map[string]string{}}
	seen := map[string]bool{}
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var node yaml.Node
		if err := decoder.Decode(&node); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, fmt.Errorf("decode error: %w", err)
		}
		var fields tree
		if err := node.Decode(&fields); err != nil {
			return nil, fmt.Errorf("decode error: %w", err)
		}
		if fields == nil {
			continue
		}
		id, err := c.addDocument(&node, fields)
		if err != nil {
			return nil, fmt.Errorf("the document %s at line %d cannot be read: %w", id, node.Line, err)
		}
		if seen[id] {
			return nil, fmt.Errorf("duplicate document: %s", id)
		}
		seen[id] = true
	}
	if len(seen) == 0 {
		return nil, errors.New("there is no document in the config")
	}
	return c, nil
}

// Load parses and validates a config on a machine that has nothing to install.
func Load(data []byte, v Version) (*Config, error) {
	c, err := Parse(data, v)
	if err != nil {
		return nil, err
	}
	if err := c.Validate(false); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *Config) addDocument(node *yaml.Node, fields tree) (id string, err error) {
	var head struct {
		Version    string `yaml:"version"`
		APIVersion string `yaml:"apiVersion"`
		Kind       string `yaml:"kind"`
		Name       string `yaml:"name"`
	}
	if err := node.Decode(&head); err != nil {
		return "", err
	}
	if head.Kind == "" {
		if head.Version != "v1alpha1" && fields["machine"] == nil && fields["cluster"] == nil {
			return "", errors.New("missing kind")
		}
		if err := checkKeys(fields, "", c.version); err != nil {
			return "v1alpha1", err
		}
		return "v1alpha1", c.addV1Alpha1(node, fields)
	}
	id = strings.TrimSuffix(head.Kind+"/"+head.Name, "/")
	switch {
	case head.APIVersion == "":
		return id, errors.New("missing apiVersion")
	case head.APIVersion != "v1alpha1" || !knowsKind(head.Kind, c.version):
		return id, fmt.Errorf("%q %q: not registered", head.Kind, head.APIVersion)
	case head.Kind == "KmsgLogConfig" && head.Name == "":
		return id, errors.New("it needs a name")
	}
	if err := checkKeys(fields, head.Kind, c.version); err != nil {
		return id, err
	}
	c.kinds[head.Kind] = true
	return id, c.addKind(node, head.Kind)
}

func (c *Config) addV1Alpha1(node *yaml.Node, fields tree) error {
	var doc struct {
		Persist *bool    `yaml:"persist"`
		Machine *Machine `yaml:"machine"`
		Cluster *Cluster `yaml:"cluster"`
	}
	if err := node.Decode(&doc); err != nil {
		return err
	}
	c.v1alpha1, c.Machine, c.Cluster = true, doc.Machine, doc.Cluster
	c.persistOff = doc.Persist != nil && !*doc.Persist
	c.rebootFields = rebootFields(fields)
	if c.Cluster == nil && c.version.Minor() >= 14 {
		c.Cluster = &Cluster{}
	}
	if c.Machine == nil || c.Cluster == nil {
		return nil // Validate says which
	}
	maps.Copy(c.Env, c.Machine.Env)
	c.addSections(c.Machine.Network, c.Machine.Time)
	for repository, component := range map[string]*Component{
		"ghcr.io/siderolabs/kubelet":              &c.Machine.Kubelet,
		"registry.k8s.io/kube-apiserver":          &c.Cluster.APIServer,
		"registry.k8s.io/kube-controller-manager": &c.Cluster.ControllerManager,
		"registry.k8s.io/kube-scheduler":          &c.Cluster.Scheduler,
		"registry.k8s.io/kube-proxy":              &c.Cluster.Proxy,
	} {
		component.Image = cmp.Or(component.Image, fmt.Sprintf("%s:v1.%d.0", repository, c.version.newestKubernetes()))
	}
	return nil
}

func (c *Config) addKind(node *yaml.Node, kind string) error {
	switch kind {
	case "SideroLinkConfig", "EventSinkConfig", "KmsgLogConfig", "TrustedRootsConfig":
		return c.addLinkDocument(node, kind)
	case "VolumeConfig", "UserVolumeConfig", "RawVolumeConfig", "SwapVolumeConfig":
		return c.addVolume(node)
	case "HostnameConfig":
		return node.Decode(&c.hostname)
	case "NetworkRuleConfig":
		var rule firewallRule
		err := node.Decode(&rule)
		c.firewall = append(c.firewall, rule)
		return err
	case "NetworkDefaultActionConfig":
		var doc struct {
			Ingress string `yaml:"ingress"`
		}
		err := node.Decode(&doc)
		c.blockIngress = doc.Ingress == "block"
		return err
	case "LinkConfig", "BondConfig", "BridgeConfig", "VLANConfig", "DummyLinkConfig",
		"DHCPv4Config", "ResolverConfig", "StaticHostConfig", "TimeSyncConfig":
		return c.addNetworkDocument(node, kind)
	case "EnvironmentConfig":
		var doc struct {
			Variables map[string]string `yaml:"variables"`
		}
		err := node.Decode(&doc)
		maps.Copy(c.Env, doc.Variables)
		return err
	}
	return nil
}

func (c *Config) addLinkDocument(node *yaml.Node, kind string) error {
	var doc struct {
		APIURL       string `yaml:"apiUrl"`
		UniqueToken  string `yaml:"uniqueToken"`
		Endpoint     string `yaml:"endpoint"`
		URL          string `yaml:"url"`
		Certificates string `yaml:"certificates"`
	}
	if err := node.Decode(&doc); err != nil {
		return err
	}
	switch kind {
	case "SideroLinkConfig":
		c.SideroLinkURL, c.UniqueToken = doc.APIURL, doc.UniqueToken
	case "EventSinkConfig":
		c.EventSink = doc.Endpoint
	case "KmsgLogConfig":
		c.KernelLogURLs = append(c.KernelLogURLs, doc.URL)
	default:
		c.TrustedRoots = append(c.TrustedRoots, doc.Certificates)
	}
	return nil
}

// Complete reports whether the config has the v1alpha1 document, and so ends maintenance mode.
func (c *Config) Complete() bool { return c != nil && c.v1alpha1 }

// ControlPlane reports whether the config makes the machine a control plane.
func (c *Config) ControlPlane() bool {
	return c.Complete() && c.Machine != nil && slices.Contains([]string{"controlplane", "init"}, c.Machine.Type)
}

// Hostname returns the static host name, if any, and whether a stable one is to be generated.
func (c *Config) Hostname() (static string, stable bool) {
	switch {
	case c.hostname != nil:
		return c.hostname.Hostname, c.hostname.Auto == "stable"
	case c.Machine != nil:
		return c.Machine.Network.Hostname, c.Machine.Features.StableHostname
	}
	return "", false
}
