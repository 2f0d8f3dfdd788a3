package access

import "github.com/roostmetal/roost/client/resource"

var (
	clusterStatus = TypeRule{Read: Reader, Cluster: ByID}
	partIntent    = TypeRule{Read: Reader, Write: Operator, Cluster: ByLabel}
	partStatus    = TypeRule{Read: Reader, Cluster: ByLabel}
	fleetIntent   = TypeRule{Read: Reader, Write: Operator}
	fleetStatus   = TypeRule{Read: Reader}
	everyone      = TypeRule{Read: None, Provider: ProviderRule{Read: true}}
)

// Types says who may read and write each resource type. One without a row is refused.
var Types = map[string]TypeRule{
	resource.Clusters.Type:                  {Read: Reader, Write: Operator, Cluster: ByID},
	resource.ClusterStatuses.Type:           clusterStatus,
	resource.ClusterReports.Type:            clusterStatus,
	resource.ClusterUUIDs.Type:              clusterStatus,
	resource.KubernetesUpgradeStatuses.Type: clusterStatus,
	resource.LoadBalancerStatuses.Type:      clusterStatus,
	resource.TalosUpgradeStatuses.Type:      clusterStatus,

	resource.ConfigPatches.Type:            partIntent,
	resource.ExtensionsConfigurations.Type: partIntent,
	resource.KernelArgs.Type:               partIntent,
	resource.KubernetesHealthChecks.Type:   partIntent,
	resource.KubernetesManifestGroups.Type: partIntent,
	resource.MachineSetNodes.Type:          partIntent,
	resource.MachineSets.Type:              partIntent,
	resource.NodeForceDestroyRequests.Type: partIntent,

	resource.ClusterMachineStatuses.Type: partStatus,
	resource.ControlPlaneStatuses.Type:   partStatus,
	resource.ExposedServices.Type:        partStatus,
	resource.MachineSetStatuses.Type:     partStatus,
	resource.RebootStatuses.Type:         partStatus,
	resource.MachineStatuses.Type:        partStatus,

	resource.GRPCTunnelConfigs.Type:        fleetIntent,
	resource.InstallationMediaConfigs.Type: fleetIntent,
	resource.Links.Type:                    fleetIntent,
	resource.MachineClasses.Type:           fleetIntent,
	resource.MachineLabels.Type:            fleetIntent,

	resource.ConnectionParams.Type:     fleetStatus,
	resource.JoinFailures.Type:         fleetStatus,
	resource.Machines.Type:             fleetStatus,
	resource.SiderolinkAPIConfigs.Type: fleetStatus,

	resource.EtcdBackups.Type:         partStatus,
	resource.EtcdBackupStatuses.Type:  clusterStatus,
	resource.EtcdManualBackups.Type:   {Read: Reader, Write: Operator, Cluster: ByID},
	resource.EtcdBackupS3Configs.Type: {Read: Admin, Write: Admin},

	resource.Hosts.Type:        {Read: Admin, Write: Admin},
	resource.HostStatuses.Type: fleetStatus,

	resource.MachineRequests.Type:        partStatus,
	resource.MachineRequestStatuses.Type: partStatus,
	resource.Secrets.Type:                fleetStatus,

	resource.AccessPolicies.Type: {Read: Admin, Write: Admin},
	resource.Users.Type:          {Read: Admin},
	resource.Identities.Type:     {Read: Admin},
	resource.SAMLLabelRules.Type: {Read: Admin, Write: Admin},

	resource.DefaultJoinTokens.Type: {Read: Admin, Write: Admin},
	resource.JoinTokens.Type:        {Read: Admin, Write: Admin, SecretID: true},
	resource.JoinTokenStatuses.Type: {Read: Admin, SecretID: true},

	resource.FeaturesConfigs.Type:     everyone,
	resource.Namespaces.Type:          everyone,
	resource.Notifications.Type:       everyone,
	resource.ResourceDefinitions.Type: everyone,
	resource.SysVersions.Type:         everyone,
	resource.TalosVersions.Type:       everyone,
}
