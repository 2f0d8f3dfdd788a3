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

// MAC is the index key of one of a host's network cards.
func MAC(address string) string { return "mac/" + strings.ToLower(address) }

// ProtectedDisk is the index key of a serial or WWID that a host protects.
func ProtectedDisk(name string) string { return "protected/" + fleet.DiskName(name) }
