package project

import (
	"slices"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/engine/execute"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/proto/omni"
	"github.com/roostmetal/roost/proto/roost"
)

// clusterResources returns a cluster's projections with the parts before the whole, so that a
// watcher who sees the cluster ready has seen its machines so.
func clusterResources(report *execute.Report, lastUpgrade *omni.TalosUpgradeStatusSpec) []*resource.Resource {
	if report == nil {
		return nil
	}
	in, status := report.Input, report.Plan.Status
	name := in.Intent.Name
	var all []*resource.Resource
	add := func(r *resource.Resource, set *fleet.Set) {
		r.Labels[resource.LabelCluster] = name
		if set != nil {
			r.Labels[resource.LabelMachineSet], r.Labels[resource.RoleLabel(set.ControlPlane)] = set.ID, ""
		}
		all = append(all, r)
	}
	for _, m := range status.Members {
		r := resource.ClusterMachineStatuses.New(m.ID, memberStatus(m, in.Machine(m.ID)))
		if m.Hostname != "" {
			r.Labels[resource.LabelHostname] = m.Hostname
		}
		if m.Connected {
			r.Labels[resource.LabelConnected] = ""
		}
		add(r, in.Intent.Set(m.Set))
		if reboot := RebootStatus(report, m.ID); reboot != nil {
			add(resource.RebootStatuses.New(m.ID, reboot), in.Intent.Set(m.Set))
		}
	}
	cluster := &omni.ClusterStatusSpec{
		Machines: &omni.Machines{}, Phase: omni.ClusterStatusSpec_RUNNING, Ready: len(in.Intent.Sets) > 0,
		KubernetesAPIReady:          in.Cluster.Bootstrapped && in.Kubernetes.Ready && !in.Intent.Deleting,
		UseEmbeddedDiscoveryService: in.Intent.EmbeddedDiscovery,
		TalosVersion:                in.Intent.Talos.String(), KubernetesVersion: in.Intent.Kubernetes.String(), InitialTalosVersion: in.Cluster.InitialTalos.String(),
	}
	for _, set := range in.Intent.Sets {
		spec := setStatus(report, set)
		add(resource.MachineSetStatuses.New(set.ID, spec), set)
		addToCluster(cluster, spec)
		if set.ControlPlane {
			cluster.HasConnectedControlPlanes = spec.Machines.Connected > 0
			cluster.Available, cluster.ControlplaneReady = cluster.HasConnectedControlPlanes && in.Cluster.Bootstrapped, status.EtcdHealthy && spec.Ready
			add(resource.ControlPlaneStatuses.New(set.ID, controlPlaneStatus(status.EtcdHealthy, spec.Machines)), set)
		}
	}
	cluster.Ready = cluster.Ready && cluster.ControlplaneReady && cluster.KubernetesAPIReady
	if in.Intent.Deleting {
		cluster.Phase = omni.ClusterStatusSpec_DESTROYING
	}
	add(resource.ClusterUUIDs.New(name, &omni.ClusterUUID{Uuid: in.Cluster.UUID}), nil)
	add(resource.LoadBalancerStatuses.New(name, &omni.LoadBalancerStatusSpec{Healthy: cluster.KubernetesAPIReady}), nil)
	add(resource.TalosUpgradeStatuses.New(name, talosUpgrade(report, lastUpgrade)), nil)
	add(resource.KubernetesUpgradeStatuses.New(name, kubernetesUpgrade(report)), nil)
	add(resource.ClusterReports.New(name, &roost.ClusterReportSpec{
		Waits: Waits(report.Plan.Waits), Warnings: report.Plan.Warnings, Settled: status.Settled,
	}), nil)
	add(resource.ClusterStatuses.New(name, cluster), nil)
	return all
}

var memberStages = map[fleet.Stage]omni.ClusterMachineStatusSpec_Stage{
	fleet.StageBooting:      omni.ClusterMachineStatusSpec_BOOTING,
	fleet.StageInstalling:   omni.ClusterMachineStatusSpec_INSTALLING,
	fleet.StageMaintenance:  omni.ClusterMachineStatusSpec_CONFIGURING,
	fleet.StageRunning:      omni.ClusterMachineStatusSpec_RUNNING,
	fleet.StageRebooting:    omni.ClusterMachineStatusSpec_REBOOTING,
	fleet.StageShuttingDown: omni.ClusterMachineStatusSpec_SHUTTING_DOWN,
	fleet.StageResetting:    omni.ClusterMachineStatusSpec_DESTROYING,
	fleet.StageUpgrading:    omni.ClusterMachineStatusSpec_UPGRADING,
}

func memberStatus(m plan.MemberStatus, machine plan.Machine) *omni.ClusterMachineStatusSpec {
	spec := &omni.ClusterMachineStatusSpec{
		Ready: m.Ready, Stage: memberStages[m.Stage], ConfigUpToDate: m.ConfigCurrent, IsRemoved: m.Leaving,
		ManagementAddress: machine.Identity.Peer.Address.String(), ConfigApplyStatus: omni.ConfigApplyStatus_PENDING,
	}
	switch {
	case m.Action == fleet.ActionRemove:
		spec.Stage = omni.ClusterMachineStatusSpec_DESTROYING
	case m.Leaving:
		spec.Stage = omni.ClusterMachineStatusSpec_BEFORE_DESTROY
	case m.Action == fleet.ActionUpgrade:
		spec.Stage = omni.ClusterMachineStatusSpec_UPGRADING
	case m.Action == fleet.ActionConfigure && m.Stage == fleet.StageRunning:
		spec.Stage = omni.ClusterMachineStatusSpec_CONFIGURING
	case m.Action == fleet.ActionInstall && m.Stage == "" && m.Connected:
		spec.Stage = omni.ClusterMachineStatusSpec_BOOTING // a new boot that has not reported yet
	case m.Action == fleet.ActionInstall && m.Stage == "":
		spec.Stage = omni.ClusterMachineStatusSpec_INSTALLING
	}
	switch {
	case m.ConfigCurrent:
		spec.ConfigApplyStatus = omni.ConfigApplyStatus_APPLIED
	case m.Failure != nil:
		spec.ConfigApplyStatus, spec.LastConfigError = omni.ConfigApplyStatus_FAILED, m.Failure.Message
	}
	return spec
}

func setStatus(report *execute.Report, set *fleet.Set) *omni.MachineSetStatusSpec {
	counts := &omni.Machines{Requested: uint32(report.Plan.Status.Requested[set.ID])}
	spec := &omni.MachineSetStatusSpec{Machines: counts}
	if set.Class != "" {
		spec.MachineAllocation = &omni.MachineSetSpec_MachineAllocation{Name: set.Class, MachineCount: uint32(set.Size)}
		if set.Unlimited {
			spec.MachineAllocation.AllocationType = omni.MachineSetSpec_MachineAllocation_Unlimited
		}
	}
	var joined uint32
	var leaving, upgrading, reconfiguring bool
	for _, m := range report.Plan.Status.Members {
		if m.Set != set.ID {
			continue
		}
		counts.Total++
		counts.Connected += count(m.Connected)
		counts.Healthy += count(m.Ready)
		joined += count(inService(m))
		pending := !m.Leaving && m.Joined && m.Connected && (!m.ConfigCurrent || !m.ImageCurrent)
		spec.LockedUpdates += count(pending && m.Locked)
		leaving = leaving || m.Leaving
		upgrading = upgrading || m.Action == fleet.ActionUpgrade || pending && !m.Locked && !m.ImageCurrent
		reconfiguring = reconfiguring || m.Action == fleet.ActionConfigure || pending && !m.Locked
		if m.Failure != nil {
			spec.Error = m.Failure.Message
		}
	}
	switch {
	case set.Deleting:
		spec.Phase = omni.MachineSetPhase_Destroying
	case spec.Error != "":
		spec.Phase = omni.MachineSetPhase_Failed
	case joined < counts.Requested:
		spec.Phase = omni.MachineSetPhase_ScalingUp
	case leaving || counts.Total > counts.Requested:
		spec.Phase = omni.MachineSetPhase_ScalingDown
	case upgrading:
		spec.Phase = omni.MachineSetPhase_Upgrading
	case reconfiguring:
		spec.Phase = omni.MachineSetPhase_Reconfiguring
	default:
		spec.Phase = omni.MachineSetPhase_Running
	}
	spec.Ready = spec.Phase == omni.MachineSetPhase_Running && counts.Healthy == counts.Requested
	return spec
}

// inService reports whether a member is past the start that makes its set one that scales up.
func inService(m plan.MemberStatus) bool {
	switch {
	case !m.Joined || m.Action == fleet.ActionInstall:
		return false
	case m.Action == "" || m.Action == fleet.ActionBootstrap:
		return !m.Leaving && m.Stage != fleet.StageBooting && (m.Stage != "" || !m.Connected)
	default:
		return true
	}
}

func count(condition bool) uint32 {
	if condition {
		return 1
	}
	return 0
}

func addToCluster(cluster *omni.ClusterStatusSpec, set *omni.MachineSetStatusSpec) {
	cluster.Machines.Total += set.Machines.Total
	cluster.Machines.Healthy += set.Machines.Healthy
	cluster.Machines.Connected += set.Machines.Connected
	cluster.Machines.Requested += set.Machines.Requested
	cluster.Ready = cluster.Ready && set.Ready
	switch set.Phase {
	case omni.MachineSetPhase_ScalingUp:
		cluster.Phase = omni.ClusterStatusSpec_SCALING_UP
	case omni.MachineSetPhase_ScalingDown, omni.MachineSetPhase_Destroying:
		if cluster.Phase == omni.ClusterStatusSpec_RUNNING {
			cluster.Phase = omni.ClusterStatusSpec_SCALING_DOWN
		}
	}
}

func controlPlaneStatus(etcdHealthy bool, machines *omni.Machines) *omni.ControlPlaneStatusSpec {
	condition := func(kind omni.ConditionType, holds bool, otherwise string) *omni.ControlPlaneStatusSpec_Condition {
		if holds {
			return &omni.ControlPlaneStatusSpec_Condition{Type: kind, Status: omni.ControlPlaneStatusSpec_Condition_Ready}
		}
		return &omni.ControlPlaneStatusSpec_Condition{
			Type: kind, Reason: otherwise,
			Status: omni.ControlPlaneStatusSpec_Condition_NotReady, Severity: omni.ControlPlaneStatusSpec_Condition_Error,
		}
	}
	return &omni.ControlPlaneStatusSpec{Conditions: []*omni.ControlPlaneStatusSpec_Condition{
		condition(omni.ConditionType_Etcd, etcdHealthy, "not every member of etcd is healthy"),
		condition(omni.ConditionType_WireguardConnection, machines.Total > 0 && machines.Connected == machines.Total, "not every control plane is connected"),
	}}
}

func talosUpgrade(report *execute.Report, last *omni.TalosUpgradeStatusSpec) *omni.TalosUpgradeStatusSpec {
	want := report.Input.Intent.Talos
	spec := &omni.TalosUpgradeStatusSpec{Phase: omni.TalosUpgradeStatusSpec_Done, LastUpgradeVersion: want.String()}
	for _, m := range report.Plan.Status.Members {
		hardware := report.Input.Machine(m.ID).Seen.Hardware
		if !m.Joined || m.Leaving || hardware == nil || m.ImageCurrent && m.Action != fleet.ActionUpgrade {
			continue
		}
		if hardware.Talos != want {
			spec.Phase, spec.LastUpgradeVersion, spec.CurrentUpgradeVersion = omni.TalosUpgradeStatusSpec_Upgrading, hardware.Talos.String(), want.String()
		} else if spec.Phase == omni.TalosUpgradeStatusSpec_Done {
			spec.Phase = omni.TalosUpgradeStatusSpec_UpdatingMachineSchematics
		}
		if m.Action == fleet.ActionUpgrade {
			spec.Step = "upgrading " + m.ID
		}
		if m.Failure != nil && m.Failure.Action == fleet.ActionUpgrade {
			spec.Error = m.Failure.Message
		}
	}
	// The last machine shows the new version before its upgrade is over.
	if spec.Phase == omni.TalosUpgradeStatusSpec_UpdatingMachineSchematics && spec.Step != "" && last.GetCurrentUpgradeVersion() == want.String() {
		spec.Phase, spec.LastUpgradeVersion, spec.CurrentUpgradeVersion = omni.TalosUpgradeStatusSpec_Upgrading, last.LastUpgradeVersion, want.String()
	}
	if spec.Error != "" {
		spec.Phase = omni.TalosUpgradeStatusSpec_Failed
	}
	return spec
}

func kubernetesUpgrade(report *execute.Report) *omni.KubernetesUpgradeStatusSpec {
	cluster, want := report.Input.Cluster, report.Input.Intent.Kubernetes
	spec := &omni.KubernetesUpgradeStatusSpec{Phase: omni.KubernetesUpgradeStatusSpec_Done, LastUpgradeVersion: cluster.SettledKubernetes.String()}
	switch {
	case cluster.SettledKubernetes != want:
		spec.Phase = omni.KubernetesUpgradeStatusSpec_Upgrading
	case cluster.Kubernetes != fleet.AllComponents(want):
		spec.Phase = omni.KubernetesUpgradeStatusSpec_Reverting
	default:
		return spec
	}
	spec.CurrentUpgradeVersion = want.String()
	if at := slices.IndexFunc(report.Plan.Waits, func(w fleet.Wait) bool { return w.Machine == "" && w.Set == "" }); at >= 0 {
		spec.Step = report.Plan.Waits[at].Message
	}
	return spec
}
