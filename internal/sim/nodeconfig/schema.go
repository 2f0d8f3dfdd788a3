package nodeconfig

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// kindsByMinor lists each document kind under the Talos minor that introduced it.
var kindsByMinor = map[int]string{
	9: `EventSinkConfig ExtensionServiceConfig KmsgLogConfig KubeSpanEndpointsConfig NetworkDefaultActionConfig
		NetworkRuleConfig SideroLinkConfig TrustedRootsConfig VolumeConfig WatchdogTimerConfig`,
	10: `EthernetConfig PCIDriverRebindConfig UserVolumeConfig`,
	11: `ExistingVolumeConfig RawVolumeConfig SwapVolumeConfig ZswapConfig`,
	12: `BondConfig BridgeConfig DHCPv4Config DHCPv6Config DummyLinkConfig HCloudVIPConfig HostnameConfig
		Layer2VIPConfig LinkAliasConfig LinkConfig OOMConfig RegistryAuthConfig RegistryMirrorConfig
		RegistryTLSConfig ResolverConfig StaticHostConfig TimeSyncConfig VLANConfig WireguardConfig`,
	13: `BlackholeRouteConfig EnvironmentConfig ExternalVolumeConfig ImageVerificationConfig KubeSpanConfig
		RoutingRuleConfig TCPProbeConfig VRFConfig`,
	14: `BGPInstanceConfig CRIBaseRuntimeSpecConfig CRICustomizationConfig ContainerConfig DiscoveryIdentityConfig
		DiscoveryServiceConfig EtcFileConfig FilesystemScrubConfig FilesystemTrimConfig HTTPProbeConfig
		ImageCacheConfig KernelModuleConfig KubeAPIServerCAConfig KubeAPIServerConfig KubeAdmissionControlConfig
		KubeAggregatorCAConfig KubeAuditPolicyConfig KubeAuthenticationConfig KubeAuthorizerConfig KubeClusterConfig
		KubeControllerManagerConfig KubeCoreDNSConfig KubeCredentialProviderConfig KubeEtcdEncryptionConfig
		KubeExternalManifestConfig KubeFlannelCNIConfig KubeInlineManifestConfig KubeNetworkConfig KubeNodeConfig
		KubePrismConfig KubeProxyConfig KubeSchedulerConfig KubeServiceAccountConfig KubeStaticPodConfig
		KubeTalosAPIAccessConfig KubeletConfig LVMLogicalVolumeConfig LVMVolumeGroupConfig RAIDArrayConfig
		SecurityProfileConfig SysctlConfig SysfsConfig UdevRulesConfig UnattendedInstallConfig VethConfig`,
}

// keysByPath lists the keys of each checked mapping; list items have the path of their list.
// "key@12" is known from Talos 1.12. Anything may appear under a path that is not listed.
var keysByPath = map[string]string{
	"": "version debug persist machine cluster",
	".machine": `type token ca acceptedCAs certSANs controlPlane kubelet pods network disks install files env time
		sysctls sysfs registries systemDiskEncryption features udev logging kernel seccompProfiles
		baseRuntimeSpecOverrides nodeLabels nodeAnnotations nodeTaints`,
	".machine.controlPlane": "controllerManager scheduler",
	".machine.kubelet": `image clusterDNS extraArgs extraMounts extraConfig credentialProviderConfig
		defaultRuntimeSeccompProfileEnabled registerWithFQDN nodeIP skipNodeRegistration disableManifestsDirectory`,
	".machine.kubelet.extraMounts": "destination type source options uidMappings gidMappings",
	".machine.kubelet.nodeIP":      "validSubnets",
	".machine.network":             "hostname interfaces nameservers searchDomains extraHostEntries kubespan disableSearchDomain",
	".machine.network.interfaces": `interface deviceSelector addresses cidr routes bond bridge bridgePort vlans mtu dhcp
		ignore dummy dhcpOptions wireguard vip`,
	".machine.network.interfaces.deviceSelector": "busPath hardwareAddr permanentAddr pciID driver physical",
	".machine.network.interfaces.routes":         "network gateway source metric mtu",
	".machine.network.interfaces.vlans":          "addresses cidr routes dhcp vlanId mtu vip dhcpOptions",
	".machine.network.extraHostEntries":          "ip aliases",
	".machine.network.kubespan":                  "enabled advertiseKubernetesNetworks allowDownPeerBypass harvestExtraEndpoints mtu filters",
	".machine.network.kubespan.filters":          "endpoints excludeAdvertisedNetworks@12",
	".machine.disks":                             "device partitions",
	".machine.install":                           "disk diskSelector extraKernelArgs image extensions bootloader wipe legacyBIOSSupport grubUseUKICmdline@12",
	".machine.install.diskSelector":              "size name model serial modalias uuid wwid type busPath",
	".machine.files":                             "content permissions path op",
	".machine.time":                              "disabled servers bootTimeout",
	".machine.registries":                        "mirrors config",
	".machine.systemDiskEncryption":              "state ephemeral",
	".machine.features": `rbac stableHostname kubernetesTalosAPIAccess apidCheckExtKeyUsage diskQuotaSupport kubePrism
		hostDNS imageCache nodeAddressSortAlgorithm`,
	".machine.features.kubePrism":                "enabled port",
	".machine.features.hostDNS":                  "enabled forwardKubeDNSToHost resolveMemberNames",
	".machine.features.kubernetesTalosAPIAccess": "enabled allowedRoles allowedKubernetesNamespaces",
	".machine.udev":                              "rules",
	".machine.logging":                           "destinations",
	".machine.kernel":                            "modules",
	".machine.kernel.modules":                    "name parameters",
	".cluster": `id secret controlPlane clusterName network token aescbcEncryptionSecret secretboxEncryptionSecret ca
		acceptedCAs aggregatorCA serviceAccount apiServer controllerManager proxy scheduler discovery etcd coreDNS
		externalCloudProvider extraManifests extraManifestHeaders inlineManifests adminKubeconfig
		allowSchedulingOnMasters allowSchedulingOnControlPlanes`,
	".cluster.controlPlane":        "endpoint localAPIServerPort",
	".cluster.network":             "cni dnsDomain podSubnets serviceSubnets",
	".cluster.network.cni":         "name urls flannel",
	".cluster.network.cni.flannel": "extraArgs kubeNetworkPoliciesEnabled@13",
	".cluster.apiServer": `image extraArgs extraVolumes env certSANs disablePodSecurityPolicy admissionControl
		auditPolicy resources authorizationConfig`,
	".cluster.apiServer.admissionControl":      "name configuration",
	".cluster.controllerManager":               "image extraArgs extraVolumes env resources",
	".cluster.scheduler":                       "image extraArgs extraVolumes env resources config",
	".cluster.proxy":                           "disabled image mode extraArgs",
	".cluster.discovery":                       "enabled registries",
	".cluster.discovery.registries":            "kubernetes service",
	".cluster.discovery.registries.kubernetes": "disabled",
	".cluster.discovery.registries.service":    "disabled endpoint",
	".cluster.etcd":                            "image ca extraArgs subnet advertisedSubnets listenSubnets",
	".cluster.coreDNS":                         "disabled image",
	".cluster.externalCloudProvider":           "enabled manifests",
	".cluster.inlineManifests":                 "name contents",

	"SideroLinkConfig":           "apiVersion kind apiUrl uniqueToken@10",
	"EventSinkConfig":            "apiVersion kind endpoint",
	"KmsgLogConfig":              "apiVersion kind name url",
	"TrustedRootsConfig":         "apiVersion kind name certificates",
	"HostnameConfig":             "apiVersion kind auto hostname",
	"NetworkDefaultActionConfig": "apiVersion kind ingress",
	"NetworkRuleConfig":          "apiVersion kind name portSelector ingress",
}

func knowsKind(kind string, v Version) bool {
	for minor, kinds := range kindsByMinor {
		if minor <= v.Minor() && slices.Contains(strings.Fields(kinds), kind) {
			return true
		}
	}
	return false
}

func checkKeys(fields tree, path string, v Version) error {
	if unknown := unknownKeys(fields, path, v.Minor()); len(unknown) > 0 {
		return fmt.Errorf("these keys are unknown: %s", strings.Join(unknown, ", "))
	}
	return nil
}

func unknownKeys(value any, path string, minor int) (unknown []string) {
	entries, checked := keysByPath[path]
	if !checked {
		return nil
	}
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			unknown = append(unknown, unknownKeys(item, path, minor)...)
		}
	case tree:
		known := map[string]bool{}
		for entry := range strings.FieldsSeq(entries) {
			key, sinceText, _ := strings.Cut(entry, "@")
			since, _ := strconv.Atoi(sinceText)
			known[key] = since <= minor
		}
		for _, key := range slices.Sorted(maps.Keys(value)) {
			if known[key] {
				unknown = append(unknown, unknownKeys(value[key], path+"."+key, minor)...)
			} else {
				unknown = append(unknown, path+"."+key)
			}
		}
	}
	return unknown
}
