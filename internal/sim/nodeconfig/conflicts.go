package nodeconfig

import (
	"bytes"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// controlPlaneKinds are refused on a worker.
var controlPlaneKinds = strings.Fields(`KubeAPIServerConfig KubeAdmissionControlConfig KubeAggregatorCAConfig
	KubeAuditPolicyConfig KubeAuthenticationConfig KubeAuthorizerConfig KubeControllerManagerConfig KubeCoreDNSConfig
	KubeEtcdEncryptionConfig KubeFlannelCNIConfig KubeProxyConfig KubeSchedulerConfig KubeServiceAccountConfig
	KubeTalosAPIAccessConfig`)

// refusedBesideKey gives, for a key of the main document, the kinds that Talos refuses whenever
// that key is there at all.
var refusedBesideKey = map[string]string{
	".cluster.aggregatorCA":                      "KubeAggregatorCAConfig",
	".cluster.allowSchedulingOnControlPlanes":    "KubeNodeConfig",
	".cluster.allowSchedulingOnMasters":          "KubeNodeConfig",
	".cluster.apiServer":                         "KubeAPIServerConfig",
	".cluster.ca":                                "KubeAPIServerCAConfig",
	".cluster.controlPlane.endpoint":             "KubeClusterConfig",
	".cluster.controllerManager":                 "KubeControllerManagerConfig",
	".cluster.coreDNS":                           "KubeCoreDNSConfig",
	".cluster.discovery":                         "DiscoveryServiceConfig",
	".cluster.network":                           "KubeNetworkConfig KubeFlannelCNIConfig",
	".cluster.proxy":                             "KubeProxyConfig",
	".cluster.scheduler":                         "KubeSchedulerConfig",
	".cluster.serviceAccount":                    "KubeServiceAccountConfig",
	".machine.baseRuntimeSpecOverrides":          "CRIBaseRuntimeSpecConfig",
	".machine.controlPlane.controllerManager":    "KubeControllerManagerConfig",
	".machine.controlPlane.scheduler":            "KubeSchedulerConfig",
	".machine.features.imageCache":               "ImageCacheConfig",
	".machine.features.kubePrism":                "KubePrismConfig",
	".machine.features.kubernetesTalosAPIAccess": "KubeTalosAPIAccessConfig",
	".machine.install":                           "UnattendedInstallConfig",
	".machine.kubelet":                           "KubeletConfig KubeCredentialProviderConfig",
	".machine.kubelet.nodeIP":                    "KubeNodeConfig",
	".machine.kubelet.registerWithFQDN":          "KubeNodeConfig",
	".machine.kubelet.skipNodeRegistration":      "KubeNodeConfig",
	".machine.network.kubespan":                  "KubeSpanConfig",
	".machine.network.searchDomains":             "ResolverConfig",
	".machine.nodeAnnotations":                   "KubeNodeConfig",
	".machine.nodeLabels":                        "KubeNodeConfig",
	".machine.nodeTaints":                        "KubeNodeConfig",
}

// refusedBesideValue is the same for keys that count only if they are not empty, zero or false.
var refusedBesideValue = map[string]string{
	".cluster.aescbcEncryptionSecret":          "KubeEtcdEncryptionConfig",
	".cluster.apiServer.admissionControl":      "KubeAdmissionControlConfig KubeAuthorizerConfig",
	".cluster.apiServer.auditPolicy":           "KubeAuditPolicyConfig",
	".cluster.clusterName":                     "KubeClusterConfig",
	".cluster.controlPlane.localAPIServerPort": "KubeAPIServerConfig",
	".cluster.id":                              "DiscoveryIdentityConfig",
	".cluster.secret":                          "DiscoveryIdentityConfig",
	".cluster.secretboxEncryptionSecret":       "KubeEtcdEncryptionConfig",
	".machine.network.disableSearchDomain":     "ResolverConfig",
	".machine.network.nameservers":             "ResolverConfig",
	".machine.time.bootTimeout":                "TimeSyncConfig",
	".machine.time.disabled":                   "TimeSyncConfig",
	".machine.time.servers":                    "TimeSyncConfig",
}

// validateConflicts refuses documents that say again what the main one says, or do not suit the role.
func (c *Config) validateConflicts(p *problems) {
	for _, kind := range controlPlaneKinds {
		p.when(c.kinds[kind] && !c.ControlPlane(), "only a control plane may have documents of these kinds: [%s]", kind)
	}
	// Few configs have such a kind, so the text is read again only for those.
	refuse := func(kindsByPath map[string]string, counts func(*yaml.Node) bool) {
		for _, path := range slices.Sorted(maps.Keys(kindsByPath)) {
			for kind := range strings.FieldsSeq(kindsByPath[path]) {
				p.when(c.kinds[kind] && counts(c.nodeAt("", path)), "%s: the v1alpha1 document has %s too", kind, path)
			}
		}
	}
	refuse(refusedBesideKey, isGiven)
	refuse(refusedBesideValue, hasValue)
	if c.kinds["ResolverConfig"] && hasValue(c.nodeAt("ResolverConfig", ".hostDNS")) {
		refuse(map[string]string{".machine.features.hostDNS": "ResolverConfig"}, isGiven)
	}
}

func isGiven(node *yaml.Node) bool { return node != nil && node.ShortTag() != "!!null" }

func hasValue(node *yaml.Node) bool {
	if !isGiven(node) {
		return false
	}
	return len(node.Content) > 0 || !slices.Contains([]string{"", "0", "0s", "false"}, node.Value)
}

// nodeAt returns what is at a path in the first document of a kind, or nil. The main document has no kind.
func (c *Config) nodeAt(kind, path string) *yaml.Node {
	for decoder := yaml.NewDecoder(bytes.NewReader(c.Raw)); ; {
		var fields map[string]yaml.Node
		if decoder.Decode(&fields) != nil {
			return nil
		}
		if fields == nil || fields["kind"].Value != kind {
			continue
		}
		var node yaml.Node
		for key := range strings.SplitSeq(path[1:], ".") {
			var found bool
			if node, found = fields[key]; !found {
				return nil
			}
			fields = nil
			_ = node.Decode(&fields) // fails for what is no mapping, and then no further key is found
		}
		return &node
	}
}
