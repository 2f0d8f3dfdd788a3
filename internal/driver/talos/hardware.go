package talos

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net"
	"net/netip"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/internal/util/tasks"
	"github.com/roostmetal/roost/proto/talos/resources"
)

// labelsKey is the first META key that Talos leaves to its users.
const labelsKey = "0x0c"

func (n *node) Version(ctx context.Context) (version.Version, error) {
	var h fleet.Hardware
	err := n.readVersion(ctx, &h)
	return h.Talos, err
}

func (n *node) readVersion(ctx context.Context, h *fleet.Hardware) error {
	reply, err := n.machine.Version(ctx, &emptypb.Empty{})
	if err != nil {
		return plain(err)
	}
	if len(reply.Messages) == 0 {
		return errors.New("the machine reports no version")
	}
	info := reply.Messages[0].Version
	h.Arch = Text(info.GetArch())
	h.Talos, err = version.Parse(Text(info.GetTag()))
	return err
}

// Hardware reads the parts at the same time, so that a far machine costs few round trips.
func (n *node) Hardware(ctx context.Context) (*fleet.Hardware, error) {
	h := &fleet.Hardware{}
	group, ctx := errgroup.WithContext(ctx)
	for _, read := range []func(context.Context, *fleet.Hardware) error{
		n.readSystem, n.readCompute, n.readDisks, n.readVolumes, n.readLinks, n.readAddresses, n.readImage, n.readLabels,
	} {
		group.Go(func() error { return tasks.Try("a machine's hardware", func() error { return read(ctx, h) }) })
	}
	return h, group.Wait()
}

func (n *node) Disks(ctx context.Context) ([]fleet.Disk, error) {
	var h fleet.Hardware
	err := n.readDisks(ctx, &h)
	return h.Disks, err
}

func (n *node) readSystem(ctx context.Context, h *fleet.Hardware) error {
	if err := n.readVersion(ctx, h); err != nil {
		return err
	}
	var p resources.PlatformMetadataSpec
	var s resources.SecurityStateSpec
	var system resources.SystemInformationSpec
	err := errors.Join(
		n.get(ctx, resources.NamespaceHardware, resources.TypeSystemInformation, resources.IDSystemInformation, &system),
		n.get(ctx, resources.NamespaceRuntime, resources.TypePlatformMetadata, resources.IDPlatformMetadata, &p),
		n.get(ctx, resources.NamespaceRuntime, resources.TypeSecurityState, resources.IDSecurityState, &s))
	h.UUID = Text(system.Uuid)
	h.Platform = fleet.Platform{
		Name: Text(p.Platform), Hostname: Text(p.Hostname), Region: Text(p.Region), Zone: Text(p.Zone),
		InstanceType: Text(p.InstanceType), InstanceID: Text(p.InstanceId), ProviderID: Text(p.ProviderId), Spot: p.Spot,
	}
	h.Security = fleet.Security{SecureBoot: s.SecureBoot, UKI: s.BootedWithUki || s.SecureBoot, SignedPCRs: s.PcrSigningKeyFingerprint != ""}
	switch s.FipsState {
	case resources.FIPSState_FIPS_STATE_ENABLED:
		h.Security.FIPS = "enabled"
	case resources.FIPSState_FIPS_STATE_STRICT:
		h.Security.FIPS = "strict"
	}
	return err
}

func (n *node) readCompute(ctx context.Context, h *fleet.Hardware) error {
	var cpu resources.ProcessorSpec
	var module resources.MemoryModuleSpec
	return errors.Join(
		n.list(ctx, resources.NamespaceHardware, resources.TypeProcessor, &cpu, func(string) {
			if cpu.CoreCount > 0 || cpu.MaxSpeed > 0 { // an empty socket has neither
				h.Processors = appendBounded(h.Processors, fleet.Processor{
					Manufacturer: Text(cpu.Manufacturer), Product: Text(cpu.ProductName), Cores: cpu.CoreCount, Threads: cpu.ThreadCount, MHz: cpu.MaxSpeed,
				})
			}
		}),
		n.list(ctx, resources.NamespaceHardware, resources.TypeMemoryModule, &module, func(string) {
			if module.Size > 0 {
				h.Memory = appendBounded(h.Memory, fleet.MemoryModule{MiB: module.Size, Manufacturer: Text(module.Manufacturer)})
			}
		}))
}

func (n *node) readDisks(ctx context.Context, h *fleet.Hardware) error {
	var system resources.SystemDiskSpec
	if err := n.get(ctx, resources.NamespaceRuntime, resources.TypeSystemDisk, resources.IDSystemDisk, &system); err != nil {
		return err
	}
	contents, err := n.readContents(ctx)
	if err != nil {
		return err
	}
	var d resources.DiskSpec
	var ids []string
	err = n.list(ctx, resources.NamespaceRuntime, resources.TypeDisk, &d, func(id string) {
		if strings.HasPrefix(id, "loop") {
			return // Talos's own root image, and whatever pods attach
		}
		disk := fleet.Disk{
			Path: Text(cmp.Or(d.DevPath, "/dev/"+id)), Size: d.Size, Model: Text(d.Model), Serial: Text(d.Serial), WWID: Text(d.Wwid),
			UUID: Text(d.Uuid), Modalias: Text(d.Modalias), BusPath: Text(d.BusPath), Transport: Text(d.Transport),
			Rotational: d.Rotational, ReadOnly: d.Readonly, CDROM: d.Cdrom, System: id == system.DiskId,
		}
		for _, link := range d.Symlinks[:min(len(d.Symlinks), 16)] {
			disk.Symlinks = append(disk.Symlinks, Text(link))
		}
		for _, beneath := range d.SecondaryDisks {
			contents.noteStacked(Text(beneath))
		}
		h.Disks, ids = appendBounded(h.Disks, disk), appendBounded(ids, Text(id))
	})
	for i, id := range ids {
		contents.fill(id, &h.Disks[i])
	}
	return err
}

func (n *node) readLinks(ctx context.Context, h *fleet.Hardware) error {
	var l resources.LinkStatusSpec
	return n.list(ctx, resources.NamespaceNetwork, resources.TypeLinkStatus, &l, func(id string) {
		if l.Type != resources.LinkType_LINK_ETHER || l.Kind != "" {
			return
		}
		mac := l.PermanentAddr // a bond changes the other
		if len(mac) == 0 {
			mac = l.HardwareAddr
		}
		link := fleet.NetworkLink{
			Name: Text(id), MAC: Text(net.HardwareAddr(mac).String()), Up: l.LinkState, Description: Text(l.Vendor + " " + l.Product),
		}
		if l.SpeedMegabits > 0 && l.SpeedMegabits < math.MaxInt32 { // an unknown speed is -1, signed or not
			link.Mbps = uint32(l.SpeedMegabits)
		}
		h.Links = appendBounded(h.Links, link)
	})
}

func (n *node) readAddresses(ctx context.Context, h *fleet.Hardware) error {
	var name resources.HostnameStatusSpec
	var routed resources.NodeAddressSpec
	var route resources.RouteStatusSpec
	err := errors.Join(
		n.get(ctx, resources.NamespaceNetwork, resources.TypeHostnameStatus, resources.IDHostname, &name),
		n.get(ctx, resources.NamespaceNetwork, resources.TypeNodeAddress, resources.IDAddressesRouted, &routed),
		n.list(ctx, resources.NamespaceNetwork, resources.TypeRouteStatus, &route, func(string) {
			gateway, ok := netip.AddrFromSlice(route.GetGateway().GetIp())
			if ok && route.GetDestination().GetPrefixLength() <= 0 && !slices.Contains(h.Gateways, gateway) {
				h.Gateways = appendBounded(h.Gateways, gateway)
			}
		}))
	h.Hostname, h.Domain = Text(name.Hostname), Text(name.Domainname)
	for _, address := range routed.Addresses {
		ip, _ := netip.AddrFromSlice(address.GetIp())
		if prefix := netip.PrefixFrom(ip.Unmap(), int(address.GetPrefixLength())); prefix.IsValid() {
			h.Addresses = appendBounded(h.Addresses, prefix)
		}
	}
	return err
}

func (n *node) readImage(ctx context.Context, h *fleet.Hardware) error {
	var cmdline resources.KernelCmdlineSpec
	var factory resources.ImageFactorySchematicSpec
	var extension resources.ExtensionStatusSpec
	err := errors.Join(
		n.get(ctx, resources.NamespaceRuntime, resources.TypeKernelCmdline, resources.IDKernelCmdline, &cmdline),
		n.list(ctx, resources.NamespaceRuntime, resources.TypeExtensionStatus, &extension, func(string) {
			if about := extension.GetMetadata(); about.GetName() == resources.SchematicExtension {
				h.Schematic.ID = Text(about.Version)
				if len(about.ExtraInfo) <= 4*maxLongText {
					h.Schematic.YAML = about.ExtraInfo
				}
			}
		}))
	if err == nil && h.Schematic.ID == "" {
		err = n.get(ctx, resources.NamespaceRuntime, resources.TypeImageFactorySchematic, resources.IDImageFactorySchematic, &factory)
		h.Schematic.ID = Text(factory.SchematicId)
	}
	if err == nil && cmdline.Cmdline == "" {
		cmdline.Cmdline, err = n.readCmdlineFile(ctx)
	}
	h.Cmdline = oneLine(cmdline.Cmdline, maxLongText)
	return err
}

// readLabels reads the labels that Omni's media, and Roost's, keep in META.
func (n *node) readLabels(ctx context.Context, h *fleet.Hardware) error {
	var stored resources.MetaKeySpec
	if err := n.get(ctx, resources.NamespaceRuntime, resources.TypeMetaKey, labelsKey, &stored); err != nil {
		return err
	}
	h.ImageLabels = parseLabels(stored.Value)
	return nil
}

// parseLabels returns nil for anything else: the key is free for users, who may keep other things in it.
func parseLabels(text string) map[string]string {
	var doc struct {
		Labels map[string]string `yaml:"machineLabels"`
		Older  map[string]string `yaml:"machineInitialLabels"`
	}
	if len(text) > maxLongText || yaml.Unmarshal([]byte(text), &doc) != nil || len(doc.Labels)+len(doc.Older) == 0 {
		return nil
	}
	labels := map[string]string{}
	for _, given := range []map[string]string{doc.Older, doc.Labels} {
		for key, value := range given {
			if key = Text(key); key != "" {
				labels[key] = Text(value)
			}
		}
	}
	return labels
}
