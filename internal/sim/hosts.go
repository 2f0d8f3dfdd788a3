package sim

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/roostmetal/roost/internal/sim/redfish"
)

const (
	maxHosts = 1000
	// noMedium lets the options pass their check. No host boots it: each fetches its own.
	noMedium = "siderolink.api=https://unused.invalid"
)

// RackOptions describe hosts. They have no boot medium, so KernelArgs and Schematic stay empty.
type RackOptions struct {
	Options
	// BootServer is the URL of the site's network boot. Without it, only virtual media boots.
	BootServer string
	// Password is that of every BMC's user "admin". It is random when empty.
	Password string
	Quirks   []redfish.Quirk
}

// Rack is a group of hosts that start powered off and blank, each with a Redfish BMC on loopback.
type Rack struct {
	*Fleet
	options RackOptions
	hosts   []*Host
}

// Host is a machine with firmware and a BMC.
type Host struct {
	*Machine
	BMC *redfish.BMC
	// BMCAddress is a host and a port.
	BMCAddress string
	MAC        string
	rack       *Rack

	// The machine's mutex guards these two. override is for the next boot only.
	override redfish.Boot
	sources  []BootSource
}

// StartRack starts the BMCs. They run until ctx ends or Close is called. Call Close in either case.
func StartRack(ctx context.Context, options RackOptions) (*Rack, error) {
	if options.Count > maxHosts {
		return nil, fmt.Errorf("the count must be between 1 and %d, not %d", maxHosts, options.Count)
	}
	options.KernelArgs, options.Password = noMedium, cmp.Or(options.Password, rand.Text())
	fleet, err := newFleet(ctx, options.Options)
	if err != nil {
		return nil, err
	}
	r := &Rack{Fleet: fleet, options: options}
	for _, m := range r.machines {
		if err := r.mount(m); err != nil {
			return nil, errors.Join(err, r.Close())
		}
	}
	return r, nil
}

func (r *Rack) mount(m *Machine) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	m.change(func() { m.medium, m.powered = image{}, false })
	h := &Host{Machine: m, BMCAddress: listener.Addr().String(), MAC: m.record.MAC.String(), rack: r}
	hardware := m.record.Hardware
	system := redfish.System{
		UUID: m.record.UUID, Serial: m.record.Serial, Manufacturer: "Roost", Model: "Simulated Host", Arch: hardware.Arch,
		MACs: []string{h.MAC}, Cores: int(hardware.Cores), MemoryBytes: m.record.Memory, Machine: powerButton{h},
	}
	for _, disk := range hardware.Disks {
		if writable(disk) {
			system.Disks = append(system.Disks, redfish.Drive{Name: disk.Name, Model: disk.Model, Serial: disk.Serial, Bytes: disk.Size})
		}
	}
	h.BMC = redfish.New(redfish.Options{Username: "admin", Password: r.options.Password, Systems: []redfish.System{system}, Quirks: r.options.Quirks})
	r.hosts = append(r.hosts, h)
	r.tasks.Go(func() {
		if err := h.BMC.Serve(r.ctx, listener); err != nil {
			m.fleet.options.Logger.Error("a BMC stopped", "error", err)
		}
	})
	r.tasks.Go(h.run)
	return nil
}

// Hosts returns the hosts, always in the same order.
func (r *Rack) Hosts() []*Host { return slices.Clone(r.hosts) }

// Password returns that of every BMC.
func (r *Rack) Password() string { return r.options.Password }

// powerButton is a host as its BMC sees it.
type powerButton struct{ h *Host }

func (p powerButton) PoweredOn() bool {
	p.h.mu.Lock()
	defer p.h.mu.Unlock()
	return p.h.powered
}

func (p powerButton) PowerOn(boot redfish.Boot) {
	p.h.locked(func() { p.h.override = boot })
	p.h.PowerOn()
}

func (p powerButton) PowerOff() { p.h.PowerOff() }

// Declaration returns the hosts in the form that `roost metal import` reads, named PREFIX-01 and so on.
func (r *Rack) Declaration(prefix string) string {
	scheme := "redfish"
	if r.options.BootServer == "" {
		scheme = "redfish-virtualmedia"
	}
	var text strings.Builder
	for i, h := range r.hosts {
		fmt.Fprintf(&text, "---\nkind: Host\nname: %q\nbootMAC: %q\n", fmt.Sprintf("%s-%02d", prefix, i+1), h.MAC)
		fmt.Fprintf(&text, "bmc:\n  address: %s://%s\n  username: admin\n  password: %q\n  fingerprint: %q\n", scheme, h.BMCAddress, r.Password(), h.BMC.Fingerprint())
	}
	return text.String()
}
