package project

import (
	"net/netip"
	"path"
	"strings"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/engine/hosts"
	"github.com/roostmetal/roost/internal/engine/inventory"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/joinargs"
	"github.com/roostmetal/roost/internal/model/media"
	"github.com/roostmetal/roost/internal/server/api/view"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/omni"
)

func (p *Projector) publishMachine(id string) {
	r := p.Store.Snapshot()
	identity := store.Machines.Get(r, id)
	if identity == nil {
		for _, fullType := range []string{resource.MachineStatuses.Type, resource.Machines.Type, resource.Links.Type} {
			p.View.Table(fullType).Mirror(id, nil)
		}
		return
	}
	seen, peer := p.Inventory.Get(id), identity.Peer
	endpoint := ""
	if peer.Endpoint.IsValid() {
		endpoint = peer.Endpoint.String()
	}
	status := resource.MachineStatuses.New(id, machineStatus(identity, store.Members.Get(r, id), seen))
	status.Labels = inventory.Labels(r, identity, seen)
	p.View.Publish(
		resource.Links.New(id, &omni.SiderolinkSpec{
			NodeSubnet: netip.PrefixFrom(peer.Address, joinargs.LinkPrefix.Bits()).String(), NodePublicKey: peer.Boot,
			LastEndpoint: endpoint, Connected: seen.Connected,
		}),
		status,
		resource.Machines.New(id, &omni.MachineSpec{
			ManagementAddress: peer.Address.String(), Connected: seen.Connected, UseGrpcTunnel: peer.Tunnel.IsValid(),
		}),
	)
}

func machineStatus(identity *fleet.Machine, member *fleet.Member, seen *fleet.Observation) *omni.MachineStatusSpec {
	spec := &omni.MachineStatusSpec{
		ManagementAddress: identity.Peer.Address.String(), Connected: seen.Connected, LastError: seen.Error,
		Maintenance: seen.Status.Stage == fleet.StageMaintenance, InitialTalosVersion: identity.Origin.Talos,
		PowerState: omni.MachineStatusSpec_POWER_STATE_UNSUPPORTED,
	}
	if seen.Connected {
		spec.PowerState = omni.MachineStatusSpec_POWER_STATE_ON
	}
	if member != nil {
		spec.Cluster, spec.Role = member.Cluster, omni.MachineStatusSpec_WORKER
		if member.ControlPlane {
			spec.Role = omni.MachineStatusSpec_CONTROL_PLANE
		}
	}
	h := seen.Hardware
	if h == nil {
		return spec
	}
	spec.TalosVersion, spec.KernelCmdline, spec.ImageLabels = h.Talos.Tag(), h.Cmdline, h.ImageLabels
	spec.Hardware, spec.Network = hardwareStatus(h), networkStatus(h)
	spec.PlatformMetadata = &omni.MachineStatusSpec_PlatformMetadata{
		Platform: h.Platform.Name, Hostname: h.Platform.Hostname, Region: h.Platform.Region, Zone: h.Platform.Zone,
		InstanceType: h.Platform.InstanceType, InstanceId: h.Platform.InstanceID, ProviderId: h.Platform.ProviderID, Spot: h.Platform.Spot,
	}
	spec.SecurityState = &omni.SecurityState{
		SecureBoot: h.Security.SecureBoot, BootedWithUki: h.Security.UKI,
		FipsState: omni.SecurityState_FIPSState(omni.SecurityState_FIPSState_value["FIPS_STATE_"+strings.ToUpper(h.Security.FIPS)]),
	}
	args, extensions := media.Contents(h.Schematic)
	_, initial := media.Contents(identity.Origin.Schematic)
	spec.Schematic = &omni.MachineStatusSpec_Schematic{
		Invalid: h.Schematic.ID == "", FullId: h.Schematic.ID, Raw: h.Schematic.YAML, KernelArgs: args, Extensions: extensions,
		InitialSchematic: identity.Origin.Schematic.ID, InitialState: &omni.MachineStatusSpec_Schematic_InitialState{Extensions: initial},
	}
	return spec
}

func hardwareStatus(h *fleet.Hardware) *omni.MachineStatusSpec_HardwareStatus {
	status := &omni.MachineStatusSpec_HardwareStatus{Arch: h.Arch}
	for _, cpu := range h.Processors {
		status.Processors = append(status.Processors, &omni.MachineStatusSpec_HardwareStatus_Processor{
			CoreCount: cpu.Cores, ThreadCount: cpu.Threads, Frequency: cpu.MHz, Description: cpu.Product, Manufacturer: cpu.Manufacturer,
		})
	}
	for _, module := range h.Memory {
		status.MemoryModules = append(status.MemoryModules,
			&omni.MachineStatusSpec_HardwareStatus_MemoryModule{SizeMb: module.MiB, Description: module.Manufacturer})
	}
	for _, d := range h.Disks {
		status.Blockdevices = append(status.Blockdevices, &omni.MachineStatusSpec_HardwareStatus_BlockDevice{
			LinuxName: d.Path, Name: path.Base(d.Path), Size: d.Size, Model: d.Model, Serial: d.Serial, Uuid: d.UUID, Wwid: d.WWID,
			Type: strings.ToUpper(d.Type()), BusPath: d.BusPath, SystemDisk: d.System, Readonly: d.ReadOnly, Transport: d.Transport,
		})
	}
	return status
}

func networkStatus(h *fleet.Hardware) *omni.MachineStatusSpec_NetworkStatus {
	status := &omni.MachineStatusSpec_NetworkStatus{Hostname: h.Hostname, Domainname: h.Domain}
	for _, address := range h.Addresses {
		status.Addresses = append(status.Addresses, address.String())
	}
	for _, gateway := range h.Gateways {
		status.DefaultGateways = append(status.DefaultGateways, gateway.String())
	}
	for _, l := range h.Links {
		status.NetworkLinks = append(status.NetworkLinks, &omni.MachineStatusSpec_NetworkStatus_NetworkLinkStatus{
			LinuxName: l.Name, HardwareAddress: l.MAC, SpeedMbps: l.Mbps, LinkUp: l.Up, Description: l.Description,
		})
	}
	return status
}

// HostStatuses returns the function that shows hosts' statuses in a view.
func HostStatuses(resources *view.View) func(name string, status *hosts.Status) {
	table := resources.Table(resource.HostStatuses.Type)
	return func(name string, status *hosts.Status) {
		if status == nil {
			table.Mirror(name, nil)
			return
		}
		if status.Wait.Code != "" {
			status.Spec.Wait = Waits([]fleet.Wait{status.Wait})[0]
		}
		r := resource.HostStatuses.New(name, status.Spec)
		r.Labels = status.Labels
		table.Publish(r)
	}
}

// publishRequests publishes the machine requests that a commit changed.
func (p *Projector) publishRequests(commit store.Commit) {
	for change := range store.MachineRequests.Changes(commit) {
		request := change.Latest()
		for _, r := range []*resource.Resource{
			resource.MachineRequests.New(request.ID, intent.RequestSpec(request)), resource.MachineRequestStatuses.New(request.ID, requestStatus(request)),
		} {
			r.Labels = resource.Labels{resource.LabelProvider: request.Provider, resource.LabelCluster: request.Cluster, resource.LabelMachineSet: request.Set}
			if request.Ending {
				r.Phase = resource.TearingDown
			}
			if change.After == nil {
				p.View.Table(r.Type).Mirror(r.ID, nil)
			} else {
				p.View.Publish(r)
			}
		}
	}
}

func requestStatus(request *fleet.MachineRequest) *omni.MachineRequestStatusSpec {
	status := &omni.MachineRequestStatusSpec{Id: request.Machine, Error: request.Error}
	switch {
	case request.Machine != "":
		status.Stage, status.Status = omni.MachineRequestStatusSpec_PROVISIONED, "in its set"
	case request.Provisioned:
		status.Stage, status.Status = omni.MachineRequestStatusSpec_PROVISIONED, "waiting for the machine"
	case request.Taken:
		status.Stage, status.Status = omni.MachineRequestStatusSpec_PROVISIONING, "being made"
	default:
		status.Status = "waiting for the provider"
	}
	if request.Ending {
		status.Status = "to be destroyed"
	}
	if request.Error != "" {
		status.Stage = omni.MachineRequestStatusSpec_FAILED
	}
	return status
}
