package redfish

import (
	"slices"
	"sync"
)

// Machine is the host behind a BMC. Its methods must not block, nor call the BMC.
type Machine interface {
	PoweredOn() bool
	// PowerOn is called only when the host is off.
	PowerOn(Boot)
	// PowerOff is called only when the host is on.
	PowerOff()
}

// Device is a boot override, by its Redfish name.
type Device string

// The overrides. With Default, the firmware's own boot order applies.
const (
	Default Device = ""
	Network Device = "Pxe"
	Disk    Device = "Hdd"
	CD      Device = "Cd"
)

// Boot is what the BMC tells the firmware at power-on.
type Boot struct {
	Device Device
	// Image is the URL of the inserted CD, if any.
	Image string
}

// System describes a host. ID defaults to its position, from 1, and Arch to amd64.
type System struct {
	ID, UUID, Serial, Manufacturer, Model, Arch string

	MACs        []string
	Cores       int
	MemoryBytes uint64
	Disks       []Drive
	Machine     Machine
}

// Drive is one of a host's disks.
type Drive struct {
	Name, Model, Serial string
	Bytes               uint64
}

// Switch is a Machine that only remembers what was done to it. The zero value is off.
type Switch struct {
	mu    sync.Mutex
	on    bool
	boots []Boot
}

// PoweredOn implements Machine.
func (s *Switch) PoweredOn() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.on
}

// PowerOn implements Machine.
func (s *Switch) PowerOn(boot Boot) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.on, s.boots = true, append(s.boots, boot)
}

// PowerOff implements Machine.
func (s *Switch) PowerOff() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.on = false
}

// Boots returns how it has booted so far.
func (s *Switch) Boots() []Boot {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.boots)
}
