package hosts

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"unicode"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/proto/roost"
)

// Status is how a host stands.
type Status struct {
	// Spec lacks its wait.
	Spec   *roost.HostStatusSpec
	Labels resource.Labels
	// Wait has no code if nothing waits.
	Wait fleet.Wait
}

// PowerWord returns "on" or "off".
func PowerWord(on bool) string {
	if on {
		return "on"
	}
	return "off"
}

func statusOf(in input, wait fleet.Wait) *Status {
	h := in.Host
	spec := &roost.HostStatusSpec{
		Phase: string(in.Phase()), Power: "unknown", Site: in.Spec.Site, Machine: h.Machine, Verified: h.Verified, Inventory: wireInventory(h.Inventory),
	}
	if in.Power.Known() {
		spec.Power = PowerWord(in.Power.On)
	}
	if in.Machine.Member != nil {
		spec.Cluster = in.Machine.Member.Cluster
	}
	disks := h.Wiped
	if h.Wipe != nil {
		disks = h.Wipe.Disks
	}
	for _, d := range disks {
		spec.Wipe = append(spec.Wipe, &roost.DiskWipe{
			Path: d.Disk.Path, Serial: d.Disk.Serial, Wwid: d.Disk.WWID, Model: d.Disk.Model, Size: d.Disk.Size,
			Result: string(d.Result), Detail: d.Detail, Attempts: uint32(d.Attempts), At: timestamppb.New(d.At),
		})
	}
	return &Status{Spec: spec, Labels: in.declared.Clone().Labels, Wait: wait}
}

// Explanation says what is happening to a host or a network card.
type Explanation struct {
	Summary string
	Waits   []fleet.Wait
	History []fleet.HostEvent
}

// Explain takes a host's name, or the MAC of any network card that has asked to boot.
func (c *Controller) Explain(name string) (Explanation, error) {
	if mac, err := net.ParseMAC(name); err == nil && c.hosts.Get(name) == nil {
		switch h, trail := c.hostWith(c.Store.Snapshot(), mac.String()), c.trails.of(mac.String()); {
		case h != nil:
			name = h.name
		case len(trail) == 0:
			return Explanation{Summary: fmt.Sprintf("%s belongs to no host, and has not asked to boot since Roost started.", mac)}, nil
		default:
			return Explanation{Summary: fmt.Sprintf("%s belongs to no host.", mac), History: trail}, nil
		}
	}
	h, in, err := c.find(name)
	if err != nil {
		return Explanation{}, err
	}
	status := statusOf(in, fleet.Wait{}).Spec
	out := Explanation{Summary: fmt.Sprintf("Host %s is %s. Its power is %s.", h.name, strings.ReplaceAll(status.Phase, "-", " "), status.Power)}
	if in.Phase() == fleet.HostUnknown {
		out.Summary = fmt.Sprintf("Host %s has no BMC that answers, so its state is unknown.", h.name)
	}
	switch {
	case status.Cluster != "":
		out.Summary += fmt.Sprintf(" It is machine %s, in cluster %s.", status.Machine, status.Cluster)
	case status.Machine != "":
		out.Summary += fmt.Sprintf(" It is machine %s.", status.Machine)
	}
	h.locked(func() {
		if h.wait.Code != "" {
			out.Waits = []fleet.Wait{h.wait}
		}
	})
	macs := append(in.Host.Inventory.Cards(), in.Spec.BootMac)
	if hardware := in.Machine.Seen.Hardware; hardware != nil {
		for _, link := range hardware.Links {
			macs = append(macs, strings.ToLower(link.MAC))
		}
	}
	slices.Sort(macs)
	out.History = slices.Clone(in.Host.History)
	for _, mac := range slices.Compact(macs) {
		out.History = append(out.History, c.trails.of(mac)...)
	}
	slices.SortStableFunc(out.History, func(a, b fleet.HostEvent) int { return a.At.Compare(b.At) })
	return out, nil
}

// printable bounds what a site or a BMC says, and makes it safe to show.
func printable(text string) string {
	words := strings.FieldsFunc(strings.ToValidUTF8(text, "?"), func(r rune) bool { return !unicode.IsPrint(r) })
	return fmt.Sprintf("%.600s", strings.Join(words, " "))
}

func inventoryOf(wire *roost.HostInventory) *fleet.HostInventory {
	known := &fleet.HostInventory{
		UUID: printable(wire.GetUuid()), Serial: printable(wire.GetSerial()), Manufacturer: printable(wire.GetManufacturer()),
		Model: printable(wire.GetModel()), Cores: wire.GetCores(), MemoryMiB: wire.GetMemoryMib(),
	}
	if arch := wire.GetArch(); arch == "amd64" || arch == "arm64" {
		known.Arch = arch
	}
	for _, text := range bounded(wire.GetMacs()) {
		if mac, err := net.ParseMAC(text); err == nil {
			known.MACs = append(known.MACs, mac.String())
		}
	}
	for _, disk := range bounded(wire.GetDisks()) {
		known.Disks = append(known.Disks, fleet.Disk{Model: printable(disk.Model), Serial: printable(disk.Serial), Size: disk.Size})
	}
	for _, firmware := range bounded(wire.GetFirmware()) {
		known.Firmware = append(known.Firmware, fleet.HostFirmware{Name: printable(firmware.Name), Version: printable(firmware.Version)})
	}
	return known
}

func bounded[T any](items []T) []T { return items[:min(len(items), maxListed)] }

func wireInventory(known *fleet.HostInventory) *roost.HostInventory {
	if known == nil {
		return nil
	}
	wire := &roost.HostInventory{
		Uuid: known.UUID, Serial: known.Serial, Manufacturer: known.Manufacturer, Model: known.Model, Arch: known.Arch,
		Cores: known.Cores, MemoryMib: known.MemoryMiB, Macs: known.MACs,
	}
	for _, disk := range known.Disks {
		wire.Disks = append(wire.Disks, &roost.HostInventory_Disk{Model: disk.Model, Serial: disk.Serial, Size: disk.Size})
	}
	for _, firmware := range known.Firmware {
		wire.Firmware = append(wire.Firmware, &roost.HostInventory_Firmware{Name: firmware.Name, Version: firmware.Version})
	}
	return wire
}
