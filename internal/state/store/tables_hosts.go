package store

import (
	"slices"
	"strings"

	"github.com/roostmetal/roost/internal/model/fleet"
)

// The tables of hosts, by name. A password has a row of its own so that no resource ever holds it.
var (
	Hosts = jsonTable("hosts", func(h *fleet.Host) (keys []string) {
		if h.Machine != "" {
			keys = append(keys, OnMachine(h.Machine))
		}
		if h.Expected != "" {
			keys = append(keys, Expecting(h.Expected))
		}
		if h.BootMAC != "" {
			keys = append(keys, MAC(h.BootMAC))
		}
		for _, id := range h.Inventory.UUIDs() {
			keys = append(keys, FirmwareUUID(id))
		}
		for _, mac := range h.Inventory.Cards() {
			keys = append(keys, MAC(mac))
		}
		for _, name := range h.Protected {
			keys = append(keys, ProtectedDisk(name))
		}
		slices.Sort(keys)
		return slices.Compact(keys)
	})
	HostPasswords = jsonTable[string]("host-passwords", nil)
)

// Expecting is the index key of the machine that a host is declared to be.
func Expecting(machine string) string { return "expecting/" + machine }

// MAC is the index key of one of a host's or a machine's network cards.
func MAC(address string) string { return "mac/" + strings.ToLower(address) }

// ProtectedDisk is the index key of a serial or WWID that a host protects.
func ProtectedDisk(name string) string { return "protected/" + fleet.DiskName(name) }

func indexCards(hardware *fleet.Hardware) (keys []string) {
	for _, link := range hardware.Links {
		if link.MAC != "" {
			keys = append(keys, MAC(link.MAC))
		}
	}
	return keys
}

// MachinesWith returns the IDs of the machines that report any of these network cards.
func MachinesWith(r Reader, macs ...string) (ids []string) {
	for _, mac := range macs {
		for found := range rowsUnder(r, Hardware.name, MAC(mac)) {
			ids = append(ids, found.id)
		}
	}
	return ids
}
