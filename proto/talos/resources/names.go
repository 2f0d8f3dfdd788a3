package resources

// Namespaces.
const (
	NamespaceCluster      = "cluster"
	NamespaceConfig       = "config"
	NamespaceControlPlane = "controlplane"
	NamespaceEtcd         = "etcd"
	NamespaceHardware     = "hardware"
	NamespaceK8s          = "k8s"
	NamespaceMeta         = "meta"
	NamespaceNetwork      = "network"
	NamespaceRuntime      = "runtime"
)

// Types in NamespaceRuntime.
const (
	TypeDiagnostic            = "Diagnostics.runtime.talos.dev"
	TypeDisk                  = "Disks.block.talos.dev"
	TypeExtensionStatus       = "ExtensionStatuses.runtime.talos.dev"
	TypeImageFactorySchematic = "ImageFactorySchematics.runtime.talos.dev" // from Talos 1.14
	TypeKernelCmdline         = "KernelCmdlines.runtime.talos.dev"         // from Talos 1.11
	TypeMachineStatus         = "MachineStatuses.runtime.talos.dev"
	TypeMetaKey               = "MetaKeys.runtime.talos.dev"
	TypePlatformMetadata      = "PlatformMetadatas.talos.dev"
	TypeSecurityState         = "SecurityStates.talos.dev"
	TypeService               = "Services.v1alpha1.talos.dev"
	TypeSystemDisk            = "SystemDisks.block.talos.dev"
	TypeVolumeStatus          = "VolumeStatuses.block.talos.dev"
)

// Types in NamespaceHardware.
const (
	TypeMemoryModule      = "MemoryModules.hardware.talos.dev"
	TypeProcessor         = "Processors.hardware.talos.dev"
	TypeSystemInformation = "SystemInformations.hardware.talos.dev"
)

// Types in NamespaceNetwork.
const (
	TypeHostnameStatus = "HostnameStatuses.net.talos.dev"
	TypeLinkStatus     = "LinkStatuses.net.talos.dev"
	TypeNodeAddress    = "NodeAddresses.net.talos.dev"
	TypeRouteStatus    = "RouteStatuses.net.talos.dev"
)

// Types in NamespaceConfig.
const (
	TypeMachineConfig    = "MachineConfigs.config.talos.dev"
	TypeSiderolinkStatus = "SiderolinkStatuses.siderolink.talos.dev"
)

// Types in NamespaceK8s.
const (
	TypeKubeletSpec     = "KubeletSpecs.kubernetes.talos.dev"
	TypeNodeStatus      = "NodeStatuses.kubernetes.talos.dev"
	TypeNodename        = "Nodenames.kubernetes.talos.dev"
	TypeStaticPodStatus = "StaticPodStatuses.kubernetes.talos.dev"
)

// Types in NamespaceControlPlane.
const (
	TypeAPIServerConfig         = "APIServerConfigs.kubernetes.talos.dev"
	TypeControllerManagerConfig = "ControllerManagerConfigs.kubernetes.talos.dev"
	TypeManifest                = "Manifests.kubernetes.talos.dev"
	TypeSchedulerConfig         = "SchedulerConfigs.kubernetes.talos.dev"
	TypeSecretsStatus           = "SecretStatuses.kubernetes.talos.dev"
)

// Types in NamespaceMeta, which describe the others.
const (
	TypeNamespace          = "Namespaces.meta.cosi.dev"
	TypeResourceDefinition = "ResourceDefinitions.meta.cosi.dev"
)

// TypeEtcdMember is in NamespaceEtcd.
const TypeEtcdMember = "EtcdMembers.etcd.talos.dev"

// TypeIdentity is in NamespaceCluster.
const TypeIdentity = "Identities.cluster.talos.dev"

// IDs of the resources that have a fixed one.
const (
	IDAPIServerConfig         = "kube-apiserver"
	IDActiveConfig            = "v1alpha1"
	IDAddressesCurrent        = "current" // includes the link address
	IDAddressesDefault        = "default"
	IDAddressesRouted         = "routed"
	IDControllerManagerConfig = "kube-controller-manager"
	IDEtcdMember              = "local"
	IDHostname                = "hostname"
	IDIdentity                = "local"
	IDImageFactorySchematic   = "image-factory-schematic"
	IDKernelCmdline           = "cmdline"
	IDKubeletSpec             = "kubelet"
	IDMachineStatus           = "machine"
	IDNodename                = "nodename"
	IDPersistentConfig        = "persistent" // from Talos 1.10
	IDPlatformMetadata        = "platformmetadata"
	IDSchedulerConfig         = "kube-scheduler"
	IDSecretsStatus           = "static-pods"
	IDSecurityState           = "securitystate"
	IDSiderolinkStatus        = "siderolink-status"
	IDSystemDisk              = "system-disk"
	IDSystemInformation       = "systeminformation"
	IDVolumeEphemeral         = "EPHEMERAL"
	IDVolumeMeta              = "META"
	IDVolumeState             = "STATE"
)

// FinalPrefix goes before the ID of a static pod's settings, to name them with Talos's defaults merged in.
// From Talos 1.14 the pod is made from that resource, and bears its version.
const FinalPrefix = "final-"

// SchematicExtension names the pseudo-extension whose version is the image's schematic ID.
const SchematicExtension = "schematic"

// Keys of the META partition.
const (
	MetaUUIDOverride = 0x0f
	MetaUniqueToken  = 0x10
)
