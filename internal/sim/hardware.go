package sim

import (
	"cmp"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/roostmetal/roost/internal/sim/nodeconfig"
)

// DefaultSubnet is where machines get their address. Its first address is the gateway.
var DefaultSubnet = netip.MustParsePrefix("172.24.0.0/13")

// Disk is a block device.
type Disk = nodeconfig.Disk

// Hardware describes a machine. The zero value is an amd64 UEFI server with one 256 GB disk,
// booted from a factory ISO.
type Hardware struct {
	// Disks are listed besides a CD-ROM and a loop device. Empty fields get plausible values,
	// and serials and WWIDs that no other disk has.
	Disks []Disk
	// Contents has what is on each of Disks at first. The rest are blank.
	Contents []Contents
	// NoDiskIDs leaves serials and WWIDs empty, as many hypervisors do.
	NoDiskIDs bool
	// Arch is "amd64" or "arm64".
	Arch string
	// Cores is 4 when zero.
	Cores uint32
	// Subnet is the machine's network. A default gateway outside it cuts the link.
	Subnet netip.Prefix

	// NoSMBIOS hides processors and memory, as on a single-board computer.
	NoSMBIOS bool
	// NoSchematic makes the boot medium one that no image factory built.
	NoSchematic bool
	// Installed puts the boot medium on the first writable disk, like a cloud or SD card image.
	Installed bool
	// BIOS makes Talos boot with GRUB. Otherwise it does so only if installed as 1.9.
	BIOS bool
	// SecureBoot refuses to boot what a plain installer wrote.
	SecureBoot bool
	// TPM is a TPM 2.0. Talos seals a disk key with it only under a signed image.
	TPM bool
}

// identity is what makes one machine different from the next.
type identity struct {
	UUID    string
	Serial  string
	MAC     net.HardwareAddr
	Address netip.Addr
	Memory  uint64
}

// hostsIn leaves out the network, gateway and broadcast addresses.
func hostsIn(subnet netip.Prefix) int64 { return 1<<max(0, 32-subnet.Bits()) - 3 }

func nthAddress(subnet netip.Prefix, n int64) netip.Addr {
	address := binary.BigEndian.Uint32(subnet.Addr().AsSlice()) + uint32(n)
	return netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, address)))
}

func randomBytes(n int) []byte {
	bytes := make([]byte, n)
	_, _ = rand.Read(bytes) // never fails
	return bytes
}

func newRecord(o Options, medium image, host int64) record {
	h := o.Hardware
	r := record{identity: identity{
		UUID:    cmp.Or(o.UUID, uuid.NewString()),
		Serial:  "SIM" + rand.Text()[:12],
		MAC:     append([]byte{0x02}, randomBytes(5)...),
		Address: nthAddress(h.Subnet, 2+host%hostsIn(h.Subnet)),
		Memory:  o.Memory,
	}}
	h.Arch, h.Cores, h.Disks = cmp.Or(h.Arch, "amd64"), cmp.Or(h.Cores, 4), completeDisks(h)
	r.Hardware = h
	for i, contents := range h.Contents {
		r.fill(h.Disks[i], contents)
	}
	if h.Installed {
		disk := h.Disks[slices.IndexFunc(h.Disks, writable)]
		r.System = &system{BusPath: disk.BusPath, Seed: rand.Text(), Image: medium, Meta: medium.Meta.clone()}
	}
	return r
}

func completeDisks(h Hardware) []Disk {
	disks := slices.Clone(h.Disks)
	if disks == nil {
		disks = []Disk{{}}
	}
	for i := range disks {
		d := &disks[i]
		d.Transport, d.Size, d.Model = cmp.Or(d.Transport, "sata"), cmp.Or(d.Size, 256e9), cmp.Or(d.Model, "Simulated Disk")
		d.BusPath = cmp.Or(d.BusPath, fmt.Sprintf("/pci0000:00/0000:00:%02x.0", 0x10+i))
		d.Name = cmp.Or(d.Name, freeName(disks, d.Transport))
		if !h.NoDiskIDs {
			d.Serial, d.WWID = cmp.Or(d.Serial, "D"+rand.Text()[:12]), cmp.Or(d.WWID, fmt.Sprintf("naa.50%x", randomBytes(7)))
		}
	}
	return append(disks,
		Disk{Name: "loop0", Size: 75e6, ReadOnly: true, BusPath: "/virtual"},
		Disk{Name: "sr0", Size: 320e6, Transport: "sata", Model: "Simulated DVD-ROM", CDROM: true, BusPath: "/pci0000:00/0000:00:01.1"})
}

func freeName(disks []Disk, transport string) string {
	for n := 0; ; n++ {
		letters := strings.Repeat("a", n/26) + string(rune('a'+n%26))
		name := "sd" + letters
		switch transport {
		case "nvme":
			name = fmt.Sprintf("nvme%dn1", n)
		case "mmc":
			name = fmt.Sprintf("mmcblk%d", n)
		case "virtio":
			name = "vd" + letters
		}
		if !slices.ContainsFunc(disks, func(d Disk) bool { return d.Name == name }) {
			return name
		}
	}
}

func writable(d Disk) bool { return !d.ReadOnly && !d.CDROM }

// rotateNames gives each writable disk the name of the next one of its driver.
func rotateNames(disks []Disk) {
	previous := map[string]int{}
	for i, d := range disks {
		if !writable(d) {
			continue
		}
		driver := d.Name[:min(2, len(d.Name))]
		if j, ok := previous[driver]; ok {
			disks[i].Name, disks[j].Name = disks[j].Name, disks[i].Name
		}
		previous[driver] = i
	}
}
