package terraform

import (
	"context"

	tf "github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/booldefault"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/declare"
	"github.com/roostmetal/roost/proto/omni"
)

type clusterModel struct {
	record
	Name              string    `tfsdk:"name"`
	KubernetesVersion string    `tfsdk:"kubernetes_version"`
	TalosVersion      string    `tfsdk:"talos_version"`
	BackupInterval    *string   `tfsdk:"backup_interval"`
	Features          *features `tfsdk:"features"`
	WaitForReady      *bool     `tfsdk:"wait_for_ready"`
}

type features struct {
	DiskEncryption    bool  `tfsdk:"disk_encryption"`
	WorkloadProxy     bool  `tfsdk:"enable_workload_proxy"`
	EmbeddedDiscovery bool  `tfsdk:"use_embedded_discovery_service"`
	NoPublicDiscovery *bool `tfsdk:"disable_public_discovery_service"`
	NodeAuditSkip     *bool `tfsdk:"enable_node_audit_skip"`
}

func newCluster() tf.Resource {
	feature := func(description string) schema.BoolAttribute {
		return schema.BoolAttribute{Optional: true, Computed: true, Default: booldefault.StaticBool(false), Description: description}
	}
	r := newStored[clusterModel]("cluster", resource.Clusters.Definition, "A cluster. Its machines come from roost_machine_set.", attributes{
		"name":               fixed(required("Letters, digits, - and _.")),
		"kubernetes_version": required("A release, such as 1.34.1."),
		"talos_version":      required("A release, such as 1.12.6."),
		"backup_interval":    optional("The time between etcd backups, such as 1h. Without it there are none.", isDuration),
		"wait_for_ready":     flag("Wait until a change of version has reached every machine. To wait for a new cluster, use the data source roost_cluster_status."),
		"features": object("Optional features.", attributes{
			"disk_encryption":                  feature("Encrypt disks with a key that the server holds."),
			"enable_workload_proxy":            feature("Serve the cluster's exposed Services through Roost."),
			"use_embedded_discovery_service":   feature("Let members find each other through Roost."),
			"disable_public_discovery_service": flag("Do not use Talos's public discovery service."),
			"enable_node_audit_skip":           flag("As in a cluster template."),
		}),
	})
	r.check = dryRun
	r.updated = func(ctx context.Context, s *server, before, after *clusterModel) error {
		was, is := resource.Clusters.Spec(before.build()), resource.Clusters.Spec(after.build())
		sameVersions := was.TalosVersion == is.TalosVersion && was.KubernetesVersion == is.KubernetesVersion
		if sameVersions || !value(after.WaitForReady) {
			return nil
		}
		return s.awaitReady(ctx, after.Name)
	}
	return r
}

func (m *clusterModel) build() *resource.Resource {
	f := value(m.Features)
	return declare.Cluster(m.Name, &omni.ClusterSpec{
		KubernetesVersion: m.KubernetesVersion, TalosVersion: m.TalosVersion, BackupConfiguration: declare.Snapshots(duration(m.BackupInterval)),
		Features: &omni.ClusterSpec_Features{
			DiskEncryption: f.DiskEncryption, EnableWorkloadProxy: f.WorkloadProxy, UseEmbeddedDiscoveryService: f.EmbeddedDiscovery,
			DisablePublicDiscoveryService: value(f.NoPublicDiscovery), EnableNodeAuditSkip: value(f.NodeAuditSkip),
		},
	})
}

func (m *clusterModel) load(item *resource.Resource) {
	spec := resource.Clusters.Spec(item)
	f := spec.Features
	m.Name, m.KubernetesVersion, m.TalosVersion, m.BackupInterval = item.ID, spec.KubernetesVersion, spec.TalosVersion, nil
	m.Features = unlessZero(features{
		f.GetDiskEncryption(), f.GetEnableWorkloadProxy(), f.GetUseEmbeddedDiscoveryService(),
		unlessZero(f.GetDisablePublicDiscoveryService()), unlessZero(f.GetEnableNodeAuditSkip()),
	})
	if spec.BackupConfiguration.GetEnabled() {
		m.BackupInterval = durationText(spec.BackupConfiguration.Interval)
	}
}
