package config

import (
	"path"
	"slices"
	"strings"
)

// effectTable says when each key of a config takes effect. Each answer comes from what reads the
// key in Talos's source: a controller, a boot task, a service at its start, or the installer.
// docs/config-effects.md is generated from it. Of two rows for one key, the first that fits counts.
var effectTable = []effectRow{
	// Identity and trust.
	{key: "debug", when: atOnce},
	{key: "{version,persist}", when: never, refused: true},
	{key: "machine.type", when: atBoot, refused: true},
	{key: "machine.token", when: atOnce, refused: true},
	{key: "machine.{ca,acceptedCAs,certSANs}", when: atOnce},
	{key: "machine.features.{rbac,apidCheckExtKeyUsage}", until: 11, when: atBoot, refused: true},
	{key: "machine.features.{rbac,apidCheckExtKeyUsage}", since: 12, when: never, refused: true},
	{key: "{SideroLinkConfig,TrustedRootsConfig}", when: atOnce, wayHome: true},

	// The network.
	{key: "machine.network.{interfaces,nameservers,searchDomains,disableSearchDomain,extraHostEntries,kubespan}", when: atOnce, wayHome: true},
	{key: "machine.features.hostDNS", when: atOnce, wayHome: true},
	{
		key:  "{LinkConfig,LinkAliasConfig,DummyLinkConfig,VLANConfig,BridgeConfig,BondConfig,WireguardConfig,VRFConfig,VethConfig}",
		when: atOnce, wayHome: true, note: "A link whose `mtu` is removed keeps it until the next boot",
	},
	{key: "{DHCPv4Config,DHCPv6Config,Layer2VIPConfig,HCloudVIPConfig,ResolverConfig,StaticHostConfig}", when: atOnce, wayHome: true},
	{key: "{BlackholeRouteConfig,RoutingRuleConfig,BGPInstanceConfig,KubeSpanConfig}", when: atOnce, wayHome: true},
	{key: "{NetworkDefaultActionConfig,NetworkRuleConfig}", when: atOnce, wayHome: true},
	{key: "EthernetConfig", when: atOnce, removedAtBoot: true, wayHome: true},
	{key: "machine.network.hostname", when: atOnce},
	{key: "machine.features.stableHostname", when: atOnce, refused: true},
	{key: "machine.features.nodeAddressSortAlgorithm", when: atOnce},
	{key: "{HostnameConfig,KubeSpanEndpointsConfig,TCPProbeConfig,HTTPProbeConfig}", when: atOnce},

	// Time, by which a machine judges Roost's certificate.
	{key: "machine.time.{servers,disabled}", when: atOnce, wayHome: true},
	{key: "TimeSyncConfig.{ntp,ptp,enabled}", when: atOnce, wayHome: true},
	{key: "machine.time.bootTimeout", when: atOnce},
	{key: "TimeSyncConfig.bootTimeout", when: atOnce},

	// The environment and files.
	{key: "machine.env", names: dialingVariables, when: atBoot, refused: true, wayHome: true},
	{key: "machine.env", when: atBoot, refused: true},
	{
		key: "EnvironmentConfig.variables", names: dialingVariables, when: atBoot, wayHome: true, linkSeesAtOnce: true,
		note: "Talos itself uses a new value at once, and its services after a boot",
	},
	{key: "EnvironmentConfig.variables", when: atBoot},
	{key: "machine.files", itemKey: "path", names: criCustomization, since: 14, when: atRestart, note: "Restarts the container runtime"},
	{key: "machine.files", itemKey: "path", names: workloadFiles, when: atBoot, refused: true},
	{key: "machine.files", itemKey: "path", when: atBoot, refused: true, wayHome: true, note: "A file can replace the trusted roots"},
	{key: "EtcFileConfig", when: atOnce, wayHome: true},

	// The kernel and devices.
	{key: "machine.{sysctls,sysfs}", names: networkParameters, when: atOnce, wayHome: true},
	{key: "machine.{sysctls,sysfs}", when: atOnce, note: "A removed one gets its old value back"},
	{key: "{SysctlConfig,SysfsConfig}.params", names: networkParameters, when: atOnce, wayHome: true},
	{key: "{SysctlConfig,SysfsConfig}.params", when: atOnce},
	{key: "machine.kernel.modules", itemKey: "name", when: atOnce, removedAtBoot: true, wayHome: true, note: "Talos never unloads a module"},
	{key: "KernelModuleConfig", when: atOnce, removedAtBoot: true, wayHome: true},
	{key: "KernelModuleConfig.parameters", when: atBoot, wayHome: true},
	{key: "machine.udev.rules", until: 13, when: atBoot, refused: true, wayHome: true, note: "A rule can rename a link"},
	{key: "machine.udev.rules", since: 14, when: atOnce, removedAtBoot: true, wayHome: true},
	{key: "UdevRulesConfig.rules", when: atOnce, removedAtBoot: true, wayHome: true},
	{key: "PCIDriverRebindConfig", when: atOnce, wayHome: true},
	{key: "{WatchdogTimerConfig,OOMConfig,ZswapConfig}", when: atOnce},

	// Logs, containers and services.
	{key: "machine.{logging,seccompProfiles}", when: atOnce},
	{key: "{EventSinkConfig,KmsgLogConfig}", when: atOnce},
	{key: "machine.registries.mirrors", when: atOnce},
	{key: "machine.registries.config.*.tls", when: atOnce},
	{key: "machine.features.imageCache", when: atOnce},
	{key: "{RegistryMirrorConfig,RegistryTLSConfig,ImageCacheConfig,ImageVerificationConfig}", when: atOnce},
	{key: "machine.registries.config.*.auth", until: 13, when: atBoot, note: "The container runtime reads it only when it starts"},
	{key: "machine.registries.config.*.auth", since: 14, when: atRestart},
	{key: "RegistryAuthConfig", until: 13, when: atBoot},
	{key: "RegistryAuthConfig", since: 14, when: atRestart},
	{key: "machine.baseRuntimeSpecOverrides", until: 13, when: atBoot, refused: true},
	{key: "machine.baseRuntimeSpecOverrides", since: 14, when: atRestart},
	{key: "{CRIBaseRuntimeSpecConfig,CRICustomizationConfig,ContainerConfig}", when: atRestart},
	{key: "SecurityProfileConfig", when: atBoot},
	{key: "ExtensionServiceConfig", when: atRestart, wayHome: true, note: "The service may be a VPN or a routing daemon"},

	// Installing.
	{key: "machine.install.{image,disk,diskSelector}", when: atInstall, managed: true},
	{key: "UnattendedInstallConfig", when: atInstall, managed: true},
	{key: "machine.install.{wipe,extraKernelArgs,grubUseUKICmdline,legacyBIOSSupport}", when: atInstall},
	{key: "machine.install.extensions", until: 9, when: atInstall},
	{key: "machine.install.extensions", since: 10, when: never},
	{key: "machine.install.bootloader", when: never},

	// Storage. Talos leaves a volume alone once it is ready.
	{key: "machine.disks", when: atBoot, refused: true},
	{key: "machine.features.diskQuotaSupport", when: atBoot, refused: true},
	{key: "machine.systemDiskEncryption.{state,ephemeral}.{keys,options}", when: atBoot, refused: true},
	{key: "machine.systemDiskEncryption.{state,ephemeral}.{provider,cipher,keySize,blockSize}", when: atInstall, refused: true},
	{
		key:  "{UserVolumeConfig,RawVolumeConfig,SwapVolumeConfig,ExistingVolumeConfig,ExternalVolumeConfig}",
		when: atOnce, note: "Adding or removing the whole document",
	},
	{
		key:  "{VolumeConfig,UserVolumeConfig,RawVolumeConfig,SwapVolumeConfig}.provisioning",
		when: atInstall, note: "A partition that may grow also does so at a later boot",
	},
	{key: "{VolumeConfig,UserVolumeConfig,RawVolumeConfig,SwapVolumeConfig}.encryption.{keys,options,allowDiscards}", when: atBoot},
	{key: "{VolumeConfig,UserVolumeConfig,RawVolumeConfig,SwapVolumeConfig}.encryption.{provider,cipher,keySize,blockSize}", when: atInstall},
	{key: "{VolumeConfig,UserVolumeConfig}.filesystem.{type,xfs}", when: atInstall},
	{key: "UserVolumeConfig.volumeType", when: atInstall},
	{key: "UserVolumeConfig.filesystem.projectQuotaSupport", when: atBoot},
	{key: "{VolumeConfig,UserVolumeConfig,ExistingVolumeConfig,ExternalVolumeConfig}.mount.{secure,disableAccessTime,virtiofs}", when: atBoot},
	{key: "{ExistingVolumeConfig,ExternalVolumeConfig}.mount.readOnly", when: atOnce},
	{key: "{ExistingVolumeConfig,ExternalVolumeConfig}.{discovery,filesystemType}", when: atBoot},
	{key: "{VolumeConfig,UserVolumeConfig,ExistingVolumeConfig}.{trim,scrub}", when: atOnce},
	{key: "{FilesystemTrimConfig,FilesystemScrubConfig}", when: atOnce},
	{key: "{LVMVolumeGroupConfig,LVMLogicalVolumeConfig,RAIDArrayConfig}", when: atOnce, note: "Talos creates and grows them, and never shrinks or removes one"},
	{key: "LVMVolumeGroupConfig.provisioning", when: atOnce},
	{key: "{LVMLogicalVolumeConfig,RAIDArrayConfig}.provisioning", when: atOnce},
	{key: "{LVMLogicalVolumeConfig,RAIDArrayConfig}.{type,mirrors,stripes,level,metadata}", when: atInstall},

	// Kubernetes on every machine.
	{key: "machine.{kubelet,pods}", when: atRestart},
	{key: "{KubeletConfig,KubeNodeConfig,KubeCredentialProviderConfig,KubeStaticPodConfig}", when: atRestart},
	{key: "machine.{nodeLabels,nodeAnnotations,nodeTaints}", when: atOnce},
	{key: "machine.features.{kubePrism,kubernetesTalosAPIAccess}", when: atOnce},
	{key: "cluster.{id,secret,discovery,clusterName}", when: atOnce},
	{key: "{KubePrismConfig,KubeTalosAPIAccessConfig,DiscoveryIdentityConfig,DiscoveryServiceConfig}", when: atOnce},
	{key: "cluster.{token,ca,acceptedCAs,controlPlane,network,externalCloudProvider}", when: atRestart},
	{key: "{KubeClusterConfig,KubeNetworkConfig,KubeAPIServerCAConfig}", when: atRestart},

	// The control plane.
	{key: "cluster.etcd", when: atBoot, controlPlaneOnly: true, note: "Talos never restarts etcd"},
	{key: "machine.controlPlane", when: atOnce, controlPlaneOnly: true},
	{key: "cluster.{adminKubeconfig,allowSchedulingOnControlPlanes,allowSchedulingOnMasters}", when: atOnce, controlPlaneOnly: true},
	{
		key:  "cluster.{apiServer,controllerManager,scheduler,aggregatorCA,serviceAccount,aescbcEncryptionSecret,secretboxEncryptionSecret}",
		when: atRestart, controlPlaneOnly: true,
	},
	{
		key:  "{KubeAPIServerConfig,KubeControllerManagerConfig,KubeSchedulerConfig,KubeAggregatorCAConfig,KubeServiceAccountConfig}",
		when: atRestart, controlPlaneOnly: true,
	},
	{
		key:  "{KubeAdmissionControlConfig,KubeAuditPolicyConfig,KubeAuthenticationConfig,KubeAuthorizerConfig,KubeEtcdEncryptionConfig}",
		when: atRestart, controlPlaneOnly: true,
	},
	{
		key:  "cluster.{proxy,coreDNS,inlineManifests,extraManifests,extraManifestHeaders}",
		when: atOnce, controlPlaneOnly: true, note: "Talos creates objects that are missing, and updates none",
	},
	{
		key:  "{KubeProxyConfig,KubeCoreDNSConfig,KubeFlannelCNIConfig,KubeInlineManifestConfig,KubeExternalManifestConfig}",
		when: atOnce, controlPlaneOnly: true,
	},
}

var dialingVariables = &nameSet{"`*_proxy` and `GODEBUG`", func(name string) bool {
	return strings.HasSuffix(strings.ToLower(name), "_proxy") || name == "GODEBUG"
}}

var networkParameters = &nameSet{"those with `net` as a part of their name", func(name string) bool {
	isSeparator := func(r rune) bool { return r == '.' || r == '/' }
	return slices.Contains(strings.FieldsFunc(name, isSeparator), "net")
}}

const criCustomizationFile = "/etc/cri/conf.d/20-customization.part"

var criCustomization = &nameSet{"`" + criCustomizationFile + "`", func(name string) bool {
	return name == criCustomizationFile
}}

var workloadFiles = &nameSet{"those in `/var`, `/etc/cri` and `/etc/kubernetes`", func(name string) bool {
	holdsFile := func(directory string) bool { return strings.HasPrefix(path.Clean(name), directory) }
	return slices.ContainsFunc([]string{"/var/", "/etc/cri/", "/etc/kubernetes/"}, holdsFile)
}}
