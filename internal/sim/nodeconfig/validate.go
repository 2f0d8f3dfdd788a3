package nodeconfig

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// problems collects every failed check, so that all are reported at once.
type problems []error

func (p *problems) when(failed bool, format string, args ...any) {
	if failed {
		*p = append(*p, fmt.Errorf(format, args...))
	}
}

// Validate makes the checks that need nothing but the config, as `talosctl validate` does.
func (c *Config) Validate(requiresInstall bool) error {
	var p problems
	c.validateLinkDocuments(&p)
	c.validateHostname(&p)
	for _, r := range c.routes {
		_, err := netip.ParseAddr(r.Gateway)
		p.when(r.Gateway != "" && err != nil, "route gateway %q: invalid network address", r.Gateway)
	}
	if !c.v1alpha1 {
		return errors.Join(p...)
	}
	p.when(c.Machine == nil, "the machine section is missing")
	p.when(c.Cluster == nil, "the cluster section is missing")
	p.when(c.persistOff, "persist cannot be turned off")
	if c.Machine != nil && c.Cluster != nil {
		c.validateRole(&p)
		c.validateCluster(&p)
		c.validateConflicts(&p)
		if requiresInstall && !c.kinds["UnattendedInstallConfig"] {
			c.validateInstall(&p)
		}
	}
	return errors.Join(p...)
}

// ValidateOnNode makes the checks that only a machine makes: that the disk selector matches,
// and from Talos 1.11 that it supports the Kubernetes version.
func (c *Config) ValidateOnNode(requiresInstall bool, disks []Disk) error {
	if !c.v1alpha1 {
		return nil
	}
	var p problems
	if install := c.Machine.Install; requiresInstall && install != nil && install.DiskSelector != nil {
		p.when(!slices.ContainsFunc(disks, install.DiskSelector.Matches), "the install disk selector fits no disk")
	}
	if c.version.Minor() >= 11 {
		check := func(name string, component Component) {
			err := c.version.checkKubernetesImage(component.Image)
			p.when(err != nil, "the image of %s will not do: %w", name, err)
		}
		check("kubelet", c.Machine.Kubelet)
		if c.ControlPlane() {
			check("kube-apiserver", c.Cluster.APIServer)
			check("kube-controller-manager", c.Cluster.ControllerManager)
			check("kube-scheduler", c.Cluster.Scheduler)
		}
	}
	return errors.Join(p...)
}

func (c *Config) validateLinkDocuments(p *problems) {
	if c.kinds["SideroLinkConfig"] {
		u, err := url.Parse(c.SideroLinkURL)
		p.when(err != nil || !slices.Contains([]string{"https", "grpc"}, u.Scheme), "SideroLinkConfig: apiUrl starts with neither https:// nor grpc://")
		p.when(err == nil && u.Path != "" && u.Path != "/", "SideroLinkConfig: apiUrl cannot have a path")
	}
	if c.kinds["EventSinkConfig"] {
		_, _, err := net.SplitHostPort(c.EventSink)
		p.when(err != nil, "EventSinkConfig: event sink endpoint: %w", err)
	}
	for _, text := range c.KernelLogURLs {
		u, err := url.Parse(text)
		p.when(err != nil || !slices.Contains([]string{"tcp", "udp"}, u.Scheme), "KmsgLogConfig: url starts with neither tcp:// nor udp://")
		p.when(err == nil && u.Path != "" && u.Path != "/", "KmsgLogConfig: url cannot have a path")
		p.when(err == nil && u.Port() == "", "KmsgLogConfig: url port is required")
	}
}

func (c *Config) validateHostname(p *problems) {
	doc := c.hostname
	if doc == nil {
		return
	}
	auto := doc.Auto != "" && doc.Auto != "off"
	label, _, _ := strings.Cut(doc.Hostname, ".")
	offAlone := doc.Auto == "off" && c.version.takesHostnameOff()
	p.when(!auto && !offAlone && doc.Hostname == "", "HostnameConfig: it has neither auto nor hostname")
	p.when(auto && doc.Hostname != "", "HostnameConfig: it has both auto and hostname")
	p.when(auto && doc.Auto != "stable", "HostnameConfig: invalid value for 'auto': %s", doc.Auto)
	p.when(len(label) > 63, "HostnameConfig: invalid hostname %q", label)
	if c.Machine != nil {
		p.when(c.Machine.Network.Hostname != "", "the v1alpha1 document has a hostname too")
		p.when(c.Machine.Features.StableHostname, "the v1alpha1 document has stableHostname too")
	}
}

// takesHostnameOff reports whether `auto: off` may stand with no host name.
func (v Version) takesHostnameOff() bool {
	var minor, patch int
	_, _ = fmt.Sscanf(string(v), "v1.%d.%d", &minor, &patch) // ParseVersion has checked the form
	in12, in13 := minor == 12 && patch >= 9, minor == 13 && patch >= 3
	return in12 || in13 || minor >= 14
}

func (c *Config) validateRole(p *problems) {
	m := c.Machine
	p.when(len(m.CA.Cert) == 0 && len(m.AcceptedCAs) == 0, "it has neither machine.ca nor machine.acceptedCAs")
	if c.ControlPlane() {
		p.when(len(m.CA.Key) == 0, "a control plane needs machine.ca.key")
		return
	}
	p.when(!slices.Contains([]string{"worker", "join", ""}, m.Type), "%q is no type of machine", m.Type)
	p.when(len(m.CA.Key) > 0, "a worker may not have machine.ca.key")
	p.when(len(c.Cluster.CA.Key) > 0, "a worker may not have cluster.ca.key")
	p.when(c.Cluster.Etcd != nil, "a worker may not have cluster.etcd")
	p.when(m.Features.TalosAPIAccess.Enabled, "a worker may not open the Talos API to pods")
	p.when(slices.ContainsFunc(m.Network.Interfaces, func(d device) bool { return d.VIP != nil }),
		"a worker may not have a virtual IP")
}

func (c *Config) validateCluster(p *problems) {
	cluster := c.Cluster
	if !c.kinds["KubeClusterConfig"] {
		u, err := url.Parse(cluster.ControlPlane.Endpoint)
		p.when(err != nil || u.Host == "", "the cluster's endpoint is missing, or is no URL")
	}
	p.when(c.Machine.Network.KubeSpan.Enabled && !cluster.Discovery.Enabled && !c.kinds["DiscoveryServiceConfig"],
		"KubeSpan needs cluster.discovery")
	if cni := cluster.Network.CNI; cni != nil && c.ControlPlane() {
		p.when(!slices.Contains([]string{"flannel", "custom", "none"}, cni.Name), `the CNI is none of flannel, custom and none`)
		p.when(cni.Name != "custom" && len(cni.URLs) > 0, `the CNI %q takes no urls`, cni.Name)
	}
	names := map[string]bool{}
	for _, manifest := range cluster.InlineManifests {
		p.when(strings.TrimSpace(manifest.Name) == "", "an inline manifest has no name")
		p.when(names[manifest.Name], "two inline manifests are named %q", manifest.Name)
		names[manifest.Name] = true
	}
}

func (c *Config) validateInstall(p *problems) {
	install := c.Machine.Install
	if install == nil {
		p.when(c.version.Minor() < 14, `on metal it needs machine.install`)
		return
	}
	p.when(install.Disk == "" && install.DiskSelector == nil, "machine.install has neither disk nor diskSelector")
	p.when(install.GrubUseUKICmdline && len(install.ExtraKernelArgs) > 0,
		"grubUseUKICmdline rules out extraKernelArgs")
	if s := install.DiskSelector; s != nil {
		p.when(s.Name != "", "the install disk cannot be selected by name")
		p.when(!slices.Contains([]string{"", "ssd", "hdd", "nvme", "sd"}, s.Type), "the install disk selector has the unknown type %q", s.Type)
	}
}
