package link

import (
	"net/netip"
	"time"
)

// RetransmissionTimeouts counts the times that a connection gave up waiting for an acknowledgement.
func (h *Hub) RetransmissionTimeouts() uint64 {
	return h.stack.tcpip.Stats().TCP.Timeouts.Value()
}

// LastSeen returns when a peer last sent an authentic packet, or the zero time if it has sent none.
func (h *Hub) LastSeen(address netip.Addr) time.Time {
	if p := h.peerAt(address); p != nil && p.lastSeen.Load() != 0 {
		return time.Now().Add(-p.lastSeen.age())
	}
	return time.Time{}
}
