package bmc

import (
	"cmp"
	"context"
	"path"
	"strings"

	"github.com/stmcginnis/gofish/common"
	"github.com/stmcginnis/gofish/redfish"

	"github.com/roostmetal/roost/internal/model/bmcconfig"
)

// Inventory is a host's hardware and firmware. What the BMC does not know is empty.
type Inventory struct {
	Identity
	Manufacturer, Model, BIOSVersion string

	Processors  []Processor
	MemoryBytes uint64
	Disks       []DiskInfo
	NICs        []NIC
	Firmware    []Firmware
}

// Processor is one CPU socket. Arch is amd64, arm64 or empty.
type Processor struct {
	Model, Arch    string
	Cores, Threads int
}

// DiskInfo is one physical drive. Media is HDD, SSD or empty.
type DiskInfo struct {
	Name, Model, Serial, Media string
	Bytes                      uint64
}

// NIC is one Ethernet port of the host.
type NIC struct {
	Name, MAC string
	SpeedMbps int
}

// Firmware is one installed component.
type Firmware struct{ Name, Version string }

// part has the fields of all the components that are read.
type part struct {
	ID                                 string `json:"Id"`
	Name, Model, SerialNumber, Version string
	Status                             struct{ State common.State }

	ProcessorType            redfish.ProcessorType
	InstructionSet           redfish.InstructionSet
	TotalCores, TotalThreads int

	MediaType     string
	CapacityBytes uint64

	MACAddress, PermanentMACAddress string
	SpeedMbps                       int
}

func (p part) present() bool { return p.Status.State != common.AbsentState }

var architectures = map[redfish.InstructionSet]string{redfish.X8664InstructionSet: "amd64", redfish.ARMA64InstructionSet: "arm64"}

// Inventory reads the host's hardware and firmware. The host may be off.
func (c *Client) Inventory(ctx context.Context) (inventory Inventory, err error) {
	err = c.visitRedfish(ctx, "inventory", func(s *redfishSession) (err error) {
		inventory = Inventory{
			Manufacturer: tidy(s.system.Manufacturer), Model: tidy(s.system.Model), BIOSVersion: tidy(s.system.BiosVersion),
			MemoryBytes: uint64(max(0, s.system.MemorySummary.TotalSystemMemoryGiB) * (1 << 30)),
		}
		if inventory.NICs, err = s.nics(s.system); err != nil {
			return err
		}
		inventory.Identity = s.identityWith(inventory.NICs)
		if inventory.Processors, err = s.processors(); err != nil {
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

func (s *redfishSession) identity() (Identity, error) {
	nics, err := s.nics(s.system)
	return s.identityWith(nics), err
}

func (s *redfishSession) identityWith(nics []NIC) Identity {
	identity := Identity{UUID: strings.ToLower(tidy(s.system.UUID)), Serial: tidy(s.system.SerialNumber)}
	if strings.HasPrefix(s.system.Manufacturer, "Dell") {
		// The serial number that a Dell gives its operating system is the service tag.
		identity.Serial = cmp.Or(tidy(s.system.SKU), identity.Serial)
	}
	for _, nic := range nics {
		identity.MACs = append(identity.MACs, nic.MAC)
	}
	return identity
}

func (s *redfishSession) nics(of system) (all []NIC, err error) {
	err = each(s, of.EthernetInterfaces, func(_ string, p part) error {
		if mac := cmp.Or(bmcconfig.CanonicalMAC(p.MACAddress), bmcconfig.CanonicalMAC(p.PermanentMACAddress)); mac != "" {
			all = append(all, NIC{Name: tidy(p.ID), MAC: mac, SpeedMbps: p.SpeedMbps})
		}
		return nil
	})
	return all, err
}

func (s *redfishSession) processors() (all []Processor, err error) {
	err = each(s, s.system.Processors, func(_ string, p part) error {
		if p.present() && (p.ProcessorType == "" || p.ProcessorType == redfish.CPUProcessorType) {
			all = append(all, Processor{Model: tidy(p.Model), Arch: architectures[p.InstructionSet], Cores: p.TotalCores, Threads: p.TotalThreads})
		}
		return nil
	})
	return all, err
}

func (s *redfishSession) disks() (all []DiskInfo, err error) {
	add := func(_ string, p part) error { //nolint:unparam // the form that each takes
		if p.present() {
			all = append(all, DiskInfo{Name: tidy(p.Name), Model: tidy(p.Model), Serial: tidy(p.SerialNumber), Media: tidy(p.MediaType), Bytes: p.CapacityBytes})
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

func (s *redfishSession) firmware() (all []Firmware, err error) {
	err = each(s, "/redfish/v1/UpdateService/FirmwareInventory", func(at string, p part) error {
		// iDRAC also lists the versions that it could go back or forward to.
		if id := path.Base(at); p.Version != "" && !strings.HasPrefix(id, "Previous-") && !strings.HasPrefix(id, "Available-") {
			all = append(all, Firmware{Name: tidy(cmp.Or(p.Name, p.ID)), Version: tidy(p.Version)})
		}
		return nil
	})
	return all, err
}
