package redfish

import (
	"bytes"
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"sync"
)

// host is a System, and what the BMC keeps for it.
type host struct {
	System
	override override
	image    string
	// With SlowPower, change happens once the system has been read readsLeft more times.
	change    func()
	readsLeft int
}

type override struct {
	Target  string `json:"BootSourceOverrideTarget"`
	Enabled string `json:"BootSourceOverrideEnabled"`
	Mode    string `json:"BootSourceOverrideMode"`
}

var bootTargets = []string{"None", string(Network), string(Disk), string(CD)}

func (o override) filled() override {
	return override{cmp.Or(o.Target, "None"), cmp.Or(o.Enabled, "Disabled"), cmp.Or(o.Mode, "UEFI")}
}

func (o override) describe() object {
	o = o.filled()
	return object{
		"BootSourceOverrideTarget": o.Target, "BootSourceOverrideEnabled": o.Enabled, "BootSourceOverrideMode": o.Mode,
		"BootSourceOverrideTarget@Redfish.AllowableValues": bootTargets,
	}
}

func invalid(id, message string) *problem { return &problem{http.StatusBadRequest, id, message} }

func conflict(message string) *problem {
	return &problem{http.StatusConflict, "ResourceInUse", message}
}

func decode[T any](payload []byte, into *T) *problem {
	decoder := json.NewDecoder(bytes.NewReader(payload))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		return invalid("PropertyUnknown", err.Error())
	}
	return nil
}

func (h *host) setBoot(payload []byte) *problem {
	request := struct{ Boot override }{h.override.filled()}
	if failure := decode(payload, &request); failure != nil {
		return failure
	}
	boot := request.Boot
	if !slices.Contains(bootTargets, boot.Target) || !slices.Contains([]string{"Disabled", "Once", "Continuous"}, boot.Enabled) ||
		!slices.Contains([]string{"UEFI", "Legacy"}, boot.Mode) {
		return invalid("PropertyValueNotInList", "The boot override is not among the allowable values.")
	}
	h.override = boot
	return nil
}

func (h *host) powerState() string {
	switch on := h.Machine.PoweredOn(); {
	case h.change != nil && on:
		return "PoweringOff"
	case h.change != nil:
		return "PoweringOn"
	case on:
		return "On"
	}
	return "Off"
}

func (h *host) advance() {
	if h.readsLeft--; h.change != nil && h.readsLeft == 0 {
		h.change()
		h.change = nil
	}
}

func (h *host) start() {
	if h.Machine.PoweredOn() {
		return
	}
	boot := Boot{Image: h.image}
	if o := h.override.filled(); o.Enabled != "Disabled" && o.Target != "None" {
		boot.Device = Device(o.Target)
	}
	if h.override.Enabled == "Once" {
		h.override = override{Mode: h.override.Mode}
	}
	h.Machine.PowerOn(boot)
}

func (h *host) stop() {
	if h.Machine.PoweredOn() {
		h.Machine.PowerOff()
	}
}

func (b *BMC) resetTypes() []string {
	if b.has(PushButton) {
		return []string{"PushPowerButton", "ForceOff", "ForceRestart"}
	}
	return []string{"On", "GracefulShutdown", "ForceOff", "ForceRestart"}
}

func (b *BMC) reset(h *host, payload []byte) *problem {
	var request struct{ ResetType string }
	if failure := decode(payload, &request); failure != nil {
		return failure
	}
	var change func()
	switch kind, on := request.ResetType, h.Machine.PoweredOn(); {
	case !slices.Contains(b.resetTypes(), kind):
		return invalid("ActionParameterNotSupported", "The reset type is not among the allowable values.")
	case h.change != nil && kind == "ForceOff":
		h.change = nil
		h.stop()
		return nil
	case h.change != nil:
		return conflict("The power is changing.")
	case !on && kind == "On", !on && kind == "PushPowerButton":
		change = h.start
	case !on || kind == "On":
		return conflict("The system is already " + h.powerState() + ".")
	case kind == "ForceRestart":
		change = func() {
			h.stop()
			h.start()
		}
	default:
		change = h.stop
	}
	if b.has(SlowPower) {
		h.change, h.readsLeft = change, 3
	} else {
		change()
	}
	return nil
}

func (h *host) changeMedia(payload []byte, mayEject, needsProtocol bool) *problem {
	var request struct {
		Image, TransferProtocolType string
		Inserted, WriteProtected    bool
	}
	switch failure := decode(payload, &request); {
	case failure != nil:
		return failure
	case request.Image == "" && mayEject:
		return h.eject()
	case !strings.HasPrefix(request.Image, "http://") && !strings.HasPrefix(request.Image, "https://"):
		return invalid("ActionParameterValueFormatError", "The image must be an HTTP URL.")
	case needsProtocol && request.TransferProtocolType == "":
		return invalid("ActionParameterMissing", "The action requires the parameter TransferProtocolType.")
	case h.image != "":
		return conflict("The drive already holds " + h.image + ".")
	}
	h.image = request.Image
	return nil
}

func (h *host) eject() *problem {
	if h.image == "" {
		return conflict("The drive is empty.")
	}
	h.image = ""
	return nil
}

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
