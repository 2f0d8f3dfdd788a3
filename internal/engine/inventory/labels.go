package inventory

import (
	"maps"
	"strconv"
	"strings"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
)

// Labels returns the labels of a machine's status, which classes select by. Neither the machine
// nor its MachineLabels can set one under a reserved prefix.
func Labels(r store.Reader, identity *fleet.Machine, seen *fleet.Observation) resource.Labels {
	labels := resource.Labels{}
	unreserved := func(given resource.Labels) {
		for key, value := range given {
			if !strings.HasPrefix(key, resource.SystemPrefix) && !strings.HasPrefix(key, resource.RoostPrefix) {
				labels[key] = value
			}
		}
	}
	if seen.Hardware != nil {
		unreserved(seen.Hardware.ImageLabels)
		hardwareLabels(labels, seen.Hardware)
	}
	if key := identity.BestStateKey(seen.Hardware); key != fleet.StateKeyNone {
		labels[resource.LabelStateKey] = string(key)
	}
	host, _ := intent.HostOf(r, identity.ID)
	maps.Copy(labels, intent.HostLabels(host))
	unreserved(intent.UserLabels(r, identity.ID))
	if identity.JoinTokenName != "" {
		labels[resource.LabelJoinToken] = identity.JoinTokenName
	}
	member := store.Members.Get(r, identity.ID)
	if member != nil {
		labels[resource.LabelCluster], labels[resource.LabelMachineSet] = member.Cluster, member.Set
		labels[resource.RoleLabel(member.ControlPlane)] = ""
	}
	if seen.Connected && seen.Status.Stage != "" {
		labels[resource.LabelStage] = string(seen.Status.Stage)
	}
	quarantined := identity.Quarantine != nil
	for _, flag := range []struct {
		key string
		on  bool
	}{
		{resource.LabelConnected, seen.Connected},
		{resource.LabelDisconnected, !seen.Connected},
		{resource.LabelAvailable, member == nil && !quarantined},
		{resource.LabelReadyToUse, seen.Reachable && identity.Proven && !quarantined && !identity.AwaitingApproval},
		{resource.LabelApproved, identity.Approved},
		{resource.LabelAwaitingApproval, identity.AwaitingApproval},
		{resource.LabelExposedToken, intent.Unvouched(r, identity)},
		{resource.LabelReportingEvents, reportsEvents(seen.Hardware)},
		{resource.LabelInstalled, seen.Hardware.Installed()},
		{resource.LabelInvalidState, seen.Foreign},
		{resource.LabelQuarantined, quarantined},
	} {
		if flag.on {
			labels[flag.key] = ""
		}
	}
	intent.RequestLabels(r, identity, labels)
	return labels
}

func hardwareLabels(labels resource.Labels, h *fleet.Hardware) {
	set := func(key, value string) {
		if value != "" {
			labels[key] = value
		}
	}
	amount := func(key string, number uint64, unit string) {
		if number > 0 {
			labels[key] = strconv.FormatUint(number, 10) + unit
		}
	}
	var cores, mib, bytes, mbps uint64
	for _, cpu := range h.Processors {
		cores += uint64(cpu.Cores)
		set(resource.LabelCPU, vendor(cpu.Manufacturer))
	}
	for _, module := range h.Memory {
		mib += uint64(module.MiB)
	}
	for _, disk := range h.Disks {
		if !disk.CDROM {
			bytes += disk.Size
		}
	}
	for _, link := range h.Links {
		if link.Mbps >= 10 && link.Mbps <= 100_000 {
			mbps += uint64(link.Mbps)
		}
	}
	amount(resource.LabelCores, cores, "")
	amount(resource.LabelMemory, mib/1024, "GiB")
	amount(resource.LabelStorage, bytes/1e9, "GB")
	if mbps >= 1000 {
		amount(resource.LabelNet, mbps/1000, "Gbps")
	} else {
		amount(resource.LabelNet, mbps, "Mbps")
	}
	set(resource.LabelArch, strings.ToLower(h.Arch))
	set(resource.LabelPlatform, h.Platform.Name)
	set(resource.LabelRegion, h.Platform.Region)
	set(resource.LabelZone, h.Platform.Zone)
	set(resource.LabelInstance, h.Platform.InstanceType)
	set(resource.LabelFIPS, h.Security.FIPS)
	set(resource.LabelTalosVersion, h.Talos.Tag())
}

func vendor(manufacturer string) string {
	name := strings.ToLower(strings.TrimSpace(manufacturer))
	switch {
	case strings.HasPrefix(name, "intel"):
		return "intel"
	case strings.HasPrefix(name, "amd") || strings.HasPrefix(name, "advanced micro devices"):
		return "amd"
	default:
		return name
	}
}
