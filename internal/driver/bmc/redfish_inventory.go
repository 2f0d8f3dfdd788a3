package bmc

import (
	"cmp"
	"context"
	"path"
	"strings"

	"github.com/stmcginnis/gofish/common"
	"github.com/stmcginnis/gofish/redfish"

	"github.com/roostmetal/roost/internal/model/bmcconfig"
	"github.com/roostmetal/roost/proto/roost"
)

// part has the fields of all the components that are read.
type part struct {
	ID                                 string `json:"Id"`
	Name, Model, SerialNumber, Version string
	Status                             struct{ State common.State }

	ProcessorType  redfish.ProcessorType
	InstructionSet redfish.InstructionSet
	TotalCores     uint32

	CapacityBytes uint64

	MACAddress, PermanentMACAddress string
}

func (p part) present() bool { return p.Status.State != common.AbsentState }

var architectures = map[redfish.InstructionSet]string{redfish.X8664InstructionSet: "amd64", redfish.ARMA64InstructionSet: "arm64"}

// Inventory reads the host's identity, hardware and firmware. What the BMC does not know is empty.
// The host may be off.
func (c *Client) Inventory(ctx context.Context) (inventory *roost.HostInventory, err error) {
	err = c.visitRedfish(ctx, "inventory", func(s *redfishSession) (err error) {
		if inventory, err = s.identity(); err != nil {
			return err
		}
		inventory.Manufacturer, inventory.Model = tidy(s.system.Manufacturer), tidy(s.system.Model)
		inventory.MemoryMib = uint64(max(0, s.system.MemorySummary.TotalSystemMemoryGiB) * 1024)
		if inventory.Arch, inventory.Cores, err = s.processors(); err != nil {
			return err
		}
		if inventory.Disks, err = s.disks(); err != nil {
			return err
		}
		inventory.Firmware, err = s.firmware()
		return err
	})
	return inventory, err
}

func (s *redfishSession) identity() (identity *roost.HostInventory, err error) {
	identity = &roost.HostInventory{Uuid: strings.ToLower(tidy(s.system.UUID)), Serial: tidy(s.system.SerialNumber)}
	if strings.HasPrefix(s.system.Manufacturer, "Dell") {
		// The serial number that a Dell gives its operating system is the service tag.
		identity.Serial = cmp.Or(tidy(s.system.SKU), identity.Serial)
	}
	identity.Macs, err = s.macs(s.system)
	return identity, err
}

func (s *redfishSession) macs(of system) (all []string, err error) {
	err = each(s, of.EthernetInterfaces, func(_ string, p part) error {
		if mac := cmp.Or(bmcconfig.CanonicalMAC(p.MACAddress), bmcconfig.CanonicalMAC(p.PermanentMACAddress)); mac != "" {
			all = append(all, mac)
		}
		return nil
	})
	return all, err
}

func (s *redfishSession) processors() (arch string, cores uint32, err error) {
	err = each(s, s.system.Processors, func(_ string, p part) error {
		if isCPU := p.ProcessorType == "" || p.ProcessorType == redfish.CPUProcessorType; isCPU && p.present() {
			arch, cores = cmp.Or(arch, architectures[p.InstructionSet]), cores+p.TotalCores
		}
		return nil
	})
	return arch, cores, err
}

func (s *redfishSession) disks() (all []*roost.HostInventory_Disk, err error) {
	add := func(_ string, p part) error { //nolint:unparam // the form that each takes
		if p.present() {
			all = append(all, &roost.HostInventory_Disk{Model: tidy(p.Model), Serial: tidy(p.SerialNumber), Size: p.CapacityBytes})
		}
		return nil
	}
	err = each(s, s.system.Storage, func(_ string, controller struct{ Drives common.Links }) error {
		return eachOf(s, controller.Drives.ToStrings(), add)
	})
	if err != nil || len(all) > 0 {
		return all, err
	}
	err = each(s, s.system.SimpleStorage, func(_ string, controller struct{ Devices []part }) error {
		for _, device := range controller.Devices {
			if device.CapacityBytes > 0 { // the others are backplanes and empty bays
				_ = add("", device)
			}
		}
		return nil
	})
	return all, err
}

// firmware has the BIOS first, and once.
func (s *redfishSession) firmware() (all []*roost.HostInventory_Firmware, err error) {
	bios := tidy(s.system.BiosVersion)
	if bios != "" {
		all = append(all, &roost.HostInventory_Firmware{Name: "BIOS", Version: bios})
	}
	err = each(s, "/redfish/v1/UpdateService/FirmwareInventory", func(at string, p part) error {
		id, name, version := path.Base(at), tidy(cmp.Or(p.Name, p.ID)), tidy(p.Version)
		// iDRAC also lists the versions that it could go back or forward to.
		installed := p.Version != "" && !strings.HasPrefix(id, "Previous-") && !strings.HasPrefix(id, "Available-")
		if listed := name == "BIOS" && version == bios; installed && !listed {
			all = append(all, &roost.HostInventory_Firmware{Name: name, Version: version})
		}
		return nil
	})
	return all, err
}
