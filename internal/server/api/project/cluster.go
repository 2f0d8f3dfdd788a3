package project

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/engine/execute"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/proto/omni"
	"github.com/roostmetal/roost/proto/roost"
)

// clusterResources returns a cluster's projections with the parts before the whole and its
// summary, so that a watcher who sees the cluster ready has seen its machines so.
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
	sets := status.Sets()
	for _, set := range in.Intent.Sets {
		spec := setStatus(set, sets[set.ID])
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
	upgrade, summary := talosUpgrade(report, lastUpgrade), plan.Summarize(in, report.Plan)
	if summary.Change == fleet.ChangeImages && upgrade.CurrentUpgradeVersion != "" {
		summary.Change = fleet.ChangeTalos // the last machine shows the new version before its upgrade is over
	}
	add(resource.TalosUpgradeStatuses.New(name, upgrade), nil)
	add(resource.KubernetesUpgradeStatuses.New(name, kubernetesUpgrade(report)), nil)
	add(resource.ClusterStatuses.New(name, cluster), nil)
	add(resource.ClusterReports.New(name, &roost.ClusterReportSpec{
		Waits: Waits(report.Plan.Waits), Warnings: report.Plan.Warnings, Settled: status.Settled, Summary: wireSummary(summary),
	}), nil)
	for _, r := range snapshotResources(report) {
		add(r, nil)
	}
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

func setStatus(set *fleet.Set, status plan.SetStatus) *omni.MachineSetStatusSpec {
	spec := &omni.MachineSetStatusSpec{
		Ready: status.Complete() && !set.Deleting, LockedUpdates: uint32(status.Locked),
		Machines: &omni.Machines{
			Requested: uint32(status.Requested), Total: uint32(status.Total), Connected: uint32(status.Connected), Healthy: uint32(status.Ready),
		},
	}
	if set.Class != "" {
		spec.MachineAllocation = &omni.MachineSetSpec_MachineAllocation{Name: set.Class, MachineCount: uint32(set.Size)}
		if set.Unlimited {
			spec.MachineAllocation.AllocationType = omni.MachineSetSpec_MachineAllocation_Unlimited
		}
	}
	if status.Failure != nil {
		spec.Error = status.Failure.Message
	}
	switch {
	case set.Deleting:
		spec.Phase = omni.MachineSetPhase_Destroying
	case status.Failure != nil:
		spec.Phase = omni.MachineSetPhase_Failed
	case status.Growing:
		spec.Phase = omni.MachineSetPhase_ScalingUp
	case status.Shrinking:
		spec.Phase = omni.MachineSetPhase_ScalingDown
	case status.Upgrading:
		spec.Phase = omni.MachineSetPhase_Upgrading
	case status.Reconfiguring:
		spec.Phase = omni.MachineSetPhase_Reconfiguring
	default:
		spec.Phase = omni.MachineSetPhase_Running
	}
	return spec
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
		upgraded := m.ImageCurrent && m.Action != fleet.ActionUpgrade
		if !m.Joined || m.Leaving || m.Talos.IsZero() || upgraded {
			continue
		}
		if m.Talos != want {
			spec.Phase, spec.LastUpgradeVersion, spec.CurrentUpgradeVersion = omni.TalosUpgradeStatusSpec_Upgrading, m.Talos.String(), want.String()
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
	if !report.Input.UpgradesKubernetes() {
		return spec
	}
	spec.Phase, spec.CurrentUpgradeVersion = omni.KubernetesUpgradeStatusSpec_Upgrading, want.String()
	if cluster.SettledKubernetes == want {
		spec.Phase = omni.KubernetesUpgradeStatusSpec_Reverting
	}
	if at := slices.IndexFunc(report.Plan.Waits, func(w fleet.Wait) bool { return w.Machine == "" && w.Set == "" }); at >= 0 {
		spec.Step = report.Plan.Waits[at].Message
	}
	return spec
}

var rebootPhases = map[fleet.RebootState]roost.RebootStatusSpec_Phase{
	fleet.RebootOwed:      roost.RebootStatusSpec_WAITING,
	fleet.RebootDone:      roost.RebootStatusSpec_DONE,
	fleet.RebootExpired:   roost.RebootStatusSpec_EXPIRED,
	fleet.RebootCancelled: roost.RebootStatusSpec_CANCELLED,
}

// RebootStatus describes a member's latest reboot request. It is nil if there was none.
func RebootStatus(report *execute.Report, id string) *roost.RebootStatusSpec {
	member := report.Input.Machine(id).Member
	if member == nil || member.Reboot.State == "" {
		return nil
	}
	request := member.Reboot
	spec := &roost.RebootStatusSpec{
		Phase: rebootPhases[request.State], RequestedAt: timestamppb.New(request.Requested), ExpiresAt: timestamppb.New(request.Expires),
	}
	if !request.Served.IsZero() {
		spec.Served, spec.FinishedAt = timestamppb.New(request.Served), timestamppb.New(request.Finished)
	}
	if request.State != fleet.RebootOwed {
		return spec
	}
	if member.Operation != nil && member.Operation.Action == fleet.ActionReboot {
		spec.Phase = roost.RebootStatusSpec_REBOOTING
	}
	for _, wait := range report.Plan.Waits {
		if wait.Machine == id {
			spec.Message = WaitText(wait)
		}
	}
	return spec
}

// snapshotResources has nothing for a cluster of which no snapshot was ever tried.
func snapshotResources(report *execute.Report) []*resource.Resource {
	name, state := report.Input.Intent.Name, report.Snapshots
	if len(state.Stored) == 0 && state.Tried.IsZero() {
		return nil
	}
	latest := Time(state.Latest(report.Input.Now))
	status := &omni.EtcdBackupStatusSpec{
		Status: omni.EtcdBackupStatusSpec_Ok, Error: state.Error, LastBackupTime: latest, LastBackupAttempt: cmp.Or(Time(state.Tried), latest),
	}
	if state.Running {
		status.Status = omni.EtcdBackupStatusSpec_Running
	} else if state.Error != "" {
		status.Status = omni.EtcdBackupStatusSpec_Error
	}
	all := []*resource.Resource{resource.EtcdBackupStatuses.New(name, status)}
	for i, stored := range state.Stored {
		id := fmt.Sprintf("%s-%d", name, stored.Taken.Unix())
		if i+1 < len(state.Stored) && state.Stored[i+1].Taken.Unix() == stored.Taken.Unix() {
			id += stored.Taken.Format(".000")
		}
		all = append(all, resource.EtcdBackups.New(id, &omni.EtcdBackupSpec{CreatedAt: timestamppb.New(stored.Taken), Snapshot: stored.Name, Size: uint64(stored.Size)}))
	}
	return all
}
