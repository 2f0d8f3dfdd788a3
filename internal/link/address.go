package link

import (
	"crypto/rand"
	"net/netip"

	"github.com/roostmetal/roost/internal/model/joinargs"
)

var (
	// ServerAddress is the only address that a machine can reach over the link.
	ServerAddress = joinargs.LinkPrefix.Addr().Next()

	// virtualPrefix names tunnel streams where WireGuard expects a UDP endpoint.
	virtualPrefix = netip.MustParsePrefix("fdae:41e4:649b:9304::/64")
)

const (
	virtualPort = 50888 // nothing listens on it
	mtu         = 1280  // fixed by Talos
)

// NewAddress returns a random link address for a machine.
func NewAddress() netip.Addr {
	for {
		if address := randomAddress(joinargs.LinkPrefix); isMachineAddress(address) {
			return address
		}
	}
}

// NewVirtualAddress returns a random name for a machine's tunnel stream. Knowing it is
// enough to open that stream, so it should be told to the machine alone.
func NewVirtualAddress() netip.AddrPort {
	return netip.AddrPortFrom(randomAddress(virtualPrefix), virtualPort)
}

func randomAddress(prefix netip.Prefix) netip.Addr {
	bytes := prefix.Addr().As16()
	rand.Read(bytes[8:])
	return netip.AddrFrom16(bytes)
}

func isMachineAddress(address netip.Addr) bool {
	return joinargs.LinkPrefix.Contains(address) && ServerAddress.Less(address)
}

func isVirtual(endpoint netip.AddrPort) bool {
	return virtualPrefix.Contains(endpoint.Addr())
}
