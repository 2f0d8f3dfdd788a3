package netboot

import (
	"context"
	"net"
	"time"

	"github.com/roostmetal/roost/proto/roost"
)

// Decider says what a host boots. DHCP, TFTP and HTTP all ask it, for every request and from many
// goroutines, so a changed answer holds from the host's next request on.
type Decider interface {
	// Decide answers IGNORE when it cannot tell, which leaves the host to whoever else serves the
	// network. DISK sends it on to its next boot device. Each URL of TALOS is fetched once, so what
	// it names must never change. The URLs are kept from hosts, trails and logs.
	Decide(ctx context.Context, request Request) *roost.DecideBootResponse
}

// Request is what a host claims about itself. Anyone on the network can make it up.
type Request struct {
	MAC net.HardwareAddr
	// Arch is amd64 or arm64, or empty for firmware that cannot start Talos.
	Arch string
}

// Protocol is one of the three that a boot goes through.
type Protocol string

// The protocols, in the order of a boot.
const (
	DHCP Protocol = "DHCP"
	TFTP Protocol = "TFTP"
	HTTP Protocol = "HTTP"
)

// repeatTime covers firmware's retransmissions.
const repeatTime = 30 * time.Second

type reported struct {
	text string
	at   time.Time
}

// report passes a step of a host's boot on, unless it only repeats the last one. The text holds no secret.
func (s *Server) report(mac net.HardwareAddr, protocol Protocol, text string) {
	event := string(protocol) + ": " + text
	if last, ok := s.lastEvent.Get(string(mac)); ok && last.text == event && time.Since(last.at) < repeatTime {
		return
	}
	s.lastEvent.Add(string(mac), reported{event, time.Now()})
	s.config.Log.Debug("network boot", "mac", mac.String(), "event", event)
	if s.config.Report != nil {
		s.config.Report(mac, event)
	}
}

// decide is the one way to the Decider. It reports a host that is turned away.
func (s *Server) decide(ctx context.Context, protocol Protocol, request Request) *roost.DecideBootResponse {
	decision := s.config.Decider.Decide(ctx, request)
	if decision.Verdict == roost.DecideBootResponse_DISK {
		s.report(request.MAC, protocol, withReason("left to boot from its disk", decision))
	} else if !boots(decision) {
		s.report(request.MAC, protocol, withReason("ignored", decision))
	}
	return decision
}

func boots(decision *roost.DecideBootResponse) bool {
	return decision.Verdict == roost.DecideBootResponse_TALOS
}

func withReason(text string, decision *roost.DecideBootResponse) string {
	if decision.Reason == "" {
		return text
	}
	return text + ": " + decision.Reason
}
