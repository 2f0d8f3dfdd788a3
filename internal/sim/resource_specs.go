package sim

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/roostmetal/roost/internal/sim/factory"
	"github.com/roostmetal/roost/internal/sim/wglink"
	"github.com/roostmetal/roost/proto/talos/common"
	res "github.com/roostmetal/roost/proto/talos/resources"
)

const (
	vendor  = "Roost"
	nicName = "eth0"
)

func onlyIf(present bool, id string, spec proto.Message) specs {
	if !present {
		return nil
	}
	return specs{id: spec}
}

// text makes bytes that a client chose fit for a protobuf string.
func text(bytes string) string { return strings.ToValidUTF8(bytes, "\uFFFD") }

func systemInformationSpecs(b *boot) specs {
	spec := &res.SystemInformationSpec{Uuid: text(b.uuid())}
	if !b.record.Hardware.NoSMBIOS {
		spec.Manufacturer, spec.ProductName, spec.Version, spec.SerialNumber = vendor, "Simulated Machine", "1.0", b.record.Serial
	}
	return specs{res.IDSystemInformation: spec}
}

func processorSpecs(b *boot) specs {
	h := b.record.Hardware
	return onlyIf(!h.NoSMBIOS, "CPU-0", &res.ProcessorSpec{
		Socket: "CPU 0", Manufacturer: vendor, ProductName: "Simulated CPU", MaxSpeed: 3000, CoreCount: h.Cores, ThreadCount: 2 * h.Cores,
	})
}

func memorySpecs(b *boot) specs {
	return onlyIf(!b.record.Hardware.NoSMBIOS, "DIMM-0", &res.MemoryModuleSpec{Size: uint32(b.record.Memory >> 20), DeviceLocator: "DIMM 0", Manufacturer: vendor})
}

func diskSpecs(b *boot) specs {
	all := specs{}
	for _, d := range b.record.Hardware.Disks {
		all[d.Name] = &res.DiskSpec{
			DevPath: d.Path(), Size: d.Size, PrettySize: humanize.Bytes(d.Size), Readonly: d.ReadOnly, Cdrom: d.CDROM, Rotational: d.Rotational,
			Model: d.Model, Serial: d.Serial, Wwid: d.WWID, Uuid: d.UUID, BusPath: d.BusPath, Transport: d.Transport,
			SubSystem: "/sys/class/block", Symlinks: d.Symlinks(),
		}
	}
	return all
}

func systemDiskSpecs(b *boot) specs {
	disk, installed := b.record.systemDisk()
	return onlyIf(installed, res.IDSystemDisk, &res.SystemDiskSpec{DiskId: disk.Name, DevPath: disk.Path()})
}

func machineStatusSpecs(b *boot) specs {
	return specs{res.IDMachineStatus: &res.MachineStatusSpec{Stage: b.stage, Status: b.machineStatus()}}
}

func platformSpecs(*boot) specs {
	return specs{res.IDPlatformMetadata: &res.PlatformMetadataSpec{Platform: "metal"}}
}

func securitySpecs(b *boot) specs {
	spec := &res.SecurityStateSpec{SecureBoot: b.record.Hardware.SecureBoot, ModuleSignatureEnforced: b.minor() >= 12}
	if b.image.Signed {
		spec.PcrSigningKeyFingerprint = pcrSigningKey
	}
	if b.minor() >= 10 {
		spec.BootedWithUki, spec.SeLinuxState = b.image.UKI, res.SELinuxState_SE_LINUX_STATE_PERMISSIVE
	}
	return specs{res.IDSecurityState: spec}
}

func extensionSpecs(b *boot) specs {
	all := specs{}
	add := func(metadata *res.ExtensionMetadata) {
		id := strconv.Itoa(len(all))
		all[id] = &res.ExtensionStatusSpec{Image: id + ".sqsh", Metadata: metadata}
	}
	for _, name := range b.image.Extensions {
		add(&res.ExtensionMetadata{Name: strings.TrimPrefix(name, "siderolabs/"), Version: factory.ExtensionVersion, Author: vendor})
	}
	if b.image.SchematicID != "" {
		add(&res.ExtensionMetadata{Name: res.SchematicExtension, Version: b.image.SchematicID, Author: "Image Factory", ExtraInfo: b.image.Schematic})
	}
	return all
}

func schematicSpecs(b *boot) specs {
	return onlyIf(b.image.SchematicID != "", res.IDImageFactorySchematic, &res.ImageFactorySchematicSpec{SchematicId: b.image.SchematicID})
}

func cmdlineSpecs(b *boot) specs {
	return specs{res.IDKernelCmdline: &res.KernelCmdlineSpec{Cmdline: text(b.image.Cmdline.String())}}
}

func metaSpecs(b *boot) specs {
	all := specs{}
	for key, value := range b.meta {
		all[fmt.Sprintf("0x%02x", key)] = &res.MetaKeySpec{Value: text(string(value))}
	}
	return all
}

func serviceSpecs(b *boot) specs {
	all := specs{}
	for _, s := range b.reported.services {
		if s.running() { // Talos lists a service here only once it runs
			all[s.id] = &res.ServiceSpec{Running: true, Healthy: s.healthy, Unknown: s.unchecked}
		}
	}
	return all
}

func configSpecs(b *boot) specs {
	all := specs{}
	if b.active != nil {
		all[res.IDActiveConfig] = &res.MachineConfigSpec{YamlMarshalled: b.active.Raw}
	}
	if b.persisted != nil && b.minor() >= 10 {
		all[res.IDPersistentConfig] = &res.MachineConfigSpec{YamlMarshalled: b.persisted.Raw}
	}
	return all
}

func hostnameSpecs(b *boot) specs {
	name, domain, _ := strings.Cut(b.fqdn(), ".")
	return specs{res.IDHostname: &res.HostnameStatusSpec{Hostname: name, Domainname: domain}}
}

func exportPrefix(p netip.Prefix) *common.NetIPPrefix {
	return &common.NetIPPrefix{Ip: p.Addr().AsSlice(), PrefixLength: int32(p.Bits())}
}

func addressSpecs(b *boot) specs {
	current := &res.NodeAddressSpec{}
	for _, prefix := range b.addresses() {
		current.Addresses = append(current.Addresses, exportPrefix(prefix))
	}
	routed := &res.NodeAddressSpec{Addresses: current.GetAddresses()[:1]}
	return specs{res.IDAddressesCurrent: current, res.IDAddressesRouted: routed, res.IDAddressesDefault: routed}
}

func linkName(link wglink.Status) (name, kind string) {
	if link.Tunnel {
		return "siderolinktun", "tun"
	}
	return "siderolink", "wireguard"
}

func linkSpecs(b *boot) specs {
	all := specs{
		"lo":    &res.LinkStatusSpec{Index: 1, Type: res.LinkType_LINK_LOOPBCK, HardwareAddr: make([]byte, 6), Mtu: 65536, LinkState: true},
		"bond0": &res.LinkStatusSpec{Index: 2, Type: res.LinkType_LINK_ETHER, Kind: "bond", HardwareAddr: append([]byte{0x06}, b.id[:5]...), Mtu: 1500},
		nicName: &res.LinkStatusSpec{
			Index: 3, Type: res.LinkType_LINK_ETHER, HardwareAddr: b.record.MAC, PermanentAddr: b.record.MAC, Mtu: 1500,
			BusPath: "0000:00:03.0", Driver: "simnet", Vendor: vendor, Product: "Simulated NIC", LinkState: true, SpeedMegabits: 10000,
		},
	}
	if link := b.link.Status(); link.Address.IsValid() {
		name, kind := linkName(link)
		all[name] = &res.LinkStatusSpec{Index: 4, Type: res.LinkType_LINK_NONE, Kind: kind, Mtu: wglink.MTU, LinkState: true}
	}
	return all
}

func routeSpecs(b *boot) specs {
	route := func() *res.RouteStatusSpec {
		return &res.RouteStatusSpec{Family: res.Family_FAMILY_INET4, Table: res.RoutingTable_TABLE_MAIN, OutLinkName: nicName}
	}
	subnet, local := b.record.Hardware.Subnet, route()
	local.Destination = exportPrefix(subnet)
	all := specs{fmt.Sprintf("inet4//%s/0", subnet): local}
	gateways := b.config().DefaultGateways()
	if len(gateways) == 0 {
		gateways = []netip.Addr{nthAddress(subnet, 1)}
	}
	for _, gateway := range gateways {
		outward := route()
		outward.Gateway, outward.Priority = &common.NetIP{Ip: gateway.AsSlice()}, 1024
		all[fmt.Sprintf("inet4/%s//1024", gateway)] = outward
	}
	return all
}

func siderolinkSpecs(b *boot) specs {
	link, home := b.link.Status(), b.home()
	name, _ := linkName(link)
	return onlyIf(home.Host != "", res.IDSiderolinkStatus, &res.SiderolinkStatusSpec{Host: home.Host, Connected: b.link.Connected(), LinkName: name, GrpcTunnel: link.Tunnel})
}

func etcdMemberSpecs(b *boot) specs {
	return onlyIf(b.etcdHealthy(), res.IDEtcdMember, &res.EtcdMemberSpec{MemberId: fmt.Sprintf("%016x", b.services.etcd.running.value)})
}

func identitySpecs(b *boot) specs {
	return onlyIf(b.record.System != nil, res.IDIdentity, &res.IdentitySpec{NodeId: b.nodeID})
}

func nodenameSpecs(b *boot) specs {
	return onlyIf(b.active.Complete(), res.IDNodename, &res.NodenameSpec{Nodename: b.hostname()})
}

func nodeSpecs(b *boot) specs {
	node := b.services.kube.node
	return onlyIf(node.exists, b.hostname(), &res.NodeStatusSpec{Nodename: b.hostname(), NodeReady: node.ready, Unschedulable: node.unschedulable})
}

func kubeletSpecs(b *boot) specs {
	if !b.active.Complete() {
		return nil
	}
	return specs{res.IDKubeletSpec: &res.KubeletSpecSpec{Image: b.active.Machine.Kubelet.Image}}
}

func staticPodSpecs(b *boot) specs {
	if !b.services.kubelet.working() { // Talos has their status from the kubelet
		return nil
	}
	all := specs{}
	for i, pod := range b.services.pods {
		name, ready := staticPodKinds[i].name, "False"
		if b.services.kube.serves != 0 {
			ready = "True"
		}
		status, err := structpb.NewStruct(map[string]any{
			"phase":             "Running",
			"conditions":        []any{map[string]any{"type": "Ready", "status": ready}},
			"containerStatuses": []any{map[string]any{"name": name, "image": pod.value.image, "ready": ready == "True"}},
		})
		if err == nil && pod.value != (staticPod{}) {
			all["kube-system/"+name+"-"+b.hostname()] = &res.StaticPodStatusSpec{PodStatus: status}
		}
	}
	return all
}

func manifestSpecs(b *boot) specs {
	if !b.active.ControlPlane() {
		return nil
	}
	all := specs{}
	for _, m := range manifestsOf(b.active.Cluster) {
		spec := &res.ManifestSpec{}
		for _, object := range m.objects {
			if item, err := structpb.NewStruct(object.Object); err == nil {
				spec.Items = append(spec.Items, &res.SingleManifest{Object: item})
			}
		}
		all[m.id] = spec
	}
	return all
}
