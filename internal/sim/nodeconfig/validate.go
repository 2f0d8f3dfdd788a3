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
	p.when(c.Machine == nil, "machine instructions are required")
	p.when(c.Cluster == nil, "cluster instructions are required")
	p.when(c.persistOff, ".persist should be enabled")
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
		p.when(!slices.ContainsFunc(disks, install.DiskSelector.Matches), "no disks matched the expression of the install disk selector")
	}
	if c.version.Minor() >= 11 {
		check := func(name string, component Component) {
			err := c.version.checkKubernetesImage(component.Image)
			p.when(err != nil, "%s image is not valid: %w", name, err)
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
		p.when(err != nil || u.Scheme != "https" && u.Scheme != "grpc", "SideroLinkConfig: apiUrl scheme must be https:// or grpc://")
		p.when(err == nil && u.Path != "" && u.Path != "/", "SideroLinkConfig: apiUrl path must be empty")
	}
	if c.kinds["EventSinkConfig"] {
		_, _, err := net.SplitHostPort(c.EventSink)
		p.when(err != nil, "EventSinkConfig: event sink endpoint: %w", err)
	}
	for _, text := range c.KernelLogURLs {
		u, err := url.Parse(text)
		p.when(err != nil || u.Scheme != "tcp" && u.Scheme != "udp", "KmsgLogConfig: url scheme must be tcp:// or udp://")
		p.when(err == nil && u.Path != "" && u.Path != "/", "KmsgLogConfig: url path must be empty")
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
	p.when(!auto && !offAlone && doc.Hostname == "", "HostnameConfig: either 'auto' or 'hostname' must be set")
	p.when(auto && doc.Hostname != "", "HostnameConfig: 'auto' and 'hostname' cannot be set at the same time")
	p.when(auto && doc.Auto != "stable", "HostnameConfig: invalid value for 'auto': %s", doc.Auto)
	p.when(len(label) > 63, "HostnameConfig: invalid hostname %q", label)
	if c.Machine != nil {
		p.when(c.Machine.Network.Hostname != "", "static hostname is already set in v1alpha1 config")
		p.when(c.Machine.Features.StableHostname, "stable hostname is already set in v1alpha1 config")
	}
}

// takesHostnameOff reports whether `auto: off` may stand with no host name.
func (v Version) takesHostnameOff() bool {
	var minor, patch int
	_, _ = fmt.Sscanf(string(v), "v1.%d.%d", &minor, &patch) // ParseVersion has checked the form
	return minor == 12 && patch >= 9 || minor == 13 && patch >= 3 || minor >= 14
}

func (c *Config) validateRole(p *problems) {
	m := c.Machine
	p.when(len(m.CA.Cert) == 0 && len(m.AcceptedCAs) == 0, "issuing CA or some accepted CAs are required (.machine.ca, machine.acceptedCAs)")
	if c.ControlPlane() {
		p.when(len(m.CA.Key) == 0, "issuing CA key is required for controlplane nodes (.machine.ca.key)")
		return
	}
	p.when(!slices.Contains([]string{"worker", "join", ""}, m.Type), "unknown machine type %q", m.Type)
	p.when(len(m.CA.Key) > 0, "issuing Talos API CA key is not allowed on non-controlplane nodes (.machine.ca)")
	p.when(len(c.Cluster.CA.Key) > 0, "issuing Kubernetes API CA key is not allowed on non-controlplane nodes (.cluster.ca)")
	p.when(c.Cluster.Etcd != nil, "etcd config is only allowed on control plane machines")
	p.when(m.Features.TalosAPIAccess.Enabled, "feature Kubernetes Talos API Access can only be enabled on control plane machines")
	p.when(slices.ContainsFunc(m.Network.Interfaces, func(d device) bool { return d.VIP != nil }),
		"virtual (shared) IP is not allowed on non-controlplane nodes")
}

func (c *Config) validateCluster(p *problems) {
	cluster := c.Cluster
	if !c.kinds["KubeClusterConfig"] {
		u, err := url.Parse(cluster.ControlPlane.Endpoint)
		p.when(err != nil || u.Host == "", "cluster controlplane endpoint is required, as a URL")
	}
	p.when(c.Machine.Network.KubeSpan.Enabled && !cluster.Discovery.Enabled && !c.kinds["DiscoveryServiceConfig"],
		".cluster.discovery should be enabled when .machine.network.kubespan is enabled")
	if cni := cluster.Network.CNI; cni != nil && c.ControlPlane() {
		p.when(!slices.Contains([]string{"flannel", "custom", "none"}, cni.Name), `cni name should be one of ["flannel", "custom", "none"]`)
		p.when(cni.Name != "custom" && len(cni.URLs) > 0, `"urls" field should be empty for %q CNI`, cni.Name)
	}
	names := map[string]bool{}
	for _, manifest := range cluster.InlineManifests {
		p.when(strings.TrimSpace(manifest.Name) == "", "inline manifest name can't be empty")
		p.when(names[manifest.Name], "inline manifest name %q is duplicate", manifest.Name)
		names[manifest.Name] = true
	}
}

func (c *Config) validateInstall(p *problems) {
	install := c.Machine.Install
	if install == nil {
		p.when(c.version.Minor() < 14, `install instructions are required in "metal" mode`)
		return
	}
	p.when(install.Disk == "" && install.DiskSelector == nil, "either install disk or diskSelector should be defined")
	p.when(install.GrubUseUKICmdline && len(install.ExtraKernelArgs) > 0,
		"install.extraKernelArgs and install.grubUseUKICmdline can't be used together")
	if s := install.DiskSelector; s != nil {
		p.when(s.Name != "", "install disk selector is invalid: selector on name is not supported")
		p.when(!slices.Contains([]string{"", "ssd", "hdd", "nvme", "sd"}, s.Type), "install disk selector is invalid: unsupported disk type %q", s.Type)
	}
}
