package netboot

import (
	"context"
	"net"
	"time"
)

// Decider says what a host boots. DHCP, TFTP and HTTP all ask it, for every request and from many
// goroutines, so a changed answer holds from the host's next request on.
type Decider interface {
	// Decide answers Ignore when it cannot tell.
	Decide(ctx context.Context, request Request) Decision
}

// Request is what a host claims about itself. Anyone on the network can make it up.
type Request struct {
	MAC net.HardwareAddr
	// Arch is amd64 or arm64, or empty for firmware that cannot start Talos.
	Arch string
}

// Action is what becomes of a host that asks to boot.
type Action int

const (
	// Ignore leaves the host to whoever else serves the network.
	Ignore Action = iota
	// Disk sends the host on to its next boot device.
	Disk
	// Boot starts the decision's kernel.
	Boot
)

// Decision is a Decider's answer.
type Decision struct {
	Action Action
	// Reason is for the trail.
	Reason string
	// Kernel, Initramfs and CmdlineURL are where Boot gets its files. Each is fetched once, so what
	// a URL names must never change. They are kept from hosts, events and logs.
	Kernel, Initramfs, CmdlineURL string
}

// Protocol is one of the three that a boot goes through.
type Protocol string

// The protocols, in the order of a boot.
const (
	DHCP Protocol = "DHCP"
	TFTP Protocol = "TFTP"
	HTTP Protocol = "HTTP"
)

// Event is one step of a host's boot. It holds no secret.
type Event struct {
	MAC      net.HardwareAddr
	Protocol Protocol
	Text     string
}

func (e Event) String() string { return string(e.Protocol) + ": " + e.Text }

// repeatTime covers firmware's retransmissions.
const repeatTime = 30 * time.Second

type reported struct {
	text string
	at   time.Time
}

// report passes an event on, unless it only repeats the host's last one.
func (s *Server) report(mac net.HardwareAddr, protocol Protocol, text string) {
	event := Event{mac, protocol, text}
	if last, ok := s.lastEvent.Get(string(mac)); ok && last.text == event.String() && time.Since(last.at) < repeatTime {
		return
	}
	s.lastEvent.Add(string(mac), reported{event.String(), time.Now()})
	s.config.Log.Debug("network boot", "mac", mac.String(), "event", event.String())
	if s.config.Report != nil {
		s.config.Report(event)
	}
}

// decide is the one way to the Decider. It reports a host that is turned away.
func (s *Server) decide(ctx context.Context, protocol Protocol, request Request) Decision {
	decision := s.config.Decider.Decide(ctx, request)
	switch decision.Action {
	case Boot:
	case Disk:
		s.report(request.MAC, protocol, decision.explain("left to boot from its disk"))
	default:
		s.report(request.MAC, protocol, decision.explain("ignored"))
	}
	return decision
}

func (d Decision) explain(text string) string {
	if d.Reason == "" {
		return text
	}
	return text + ": " + d.Reason
}
