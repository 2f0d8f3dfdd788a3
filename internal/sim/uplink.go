package sim

import (
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"time"
)

// followNetwork lets the network take on the active config. Each of Talos's controllers reacts
// to a config by itself, so the link may provision while the old addresses and resolvers are
// still in place. Locked.
func (b *boot) followNetwork() {
	if reflect.DeepEqual(b.network, b.config().Network) {
		return
	}
	if !b.linkStarted {
		b.network = b.config().Network
		return
	}
	time.AfterFunc(b.fleet.timer(networkLag), func() {
		b.react(func() {
			b.network = b.config().Network
			b.configureLink()
			b.poke()
		})
	})
}

// ownAddresses leaves out the link's. Locked.
func (b *boot) ownAddresses() []netip.Prefix {
	if !b.network.KeepsLease() {
		return slices.Clone(b.network.Addresses)
	}
	lease := netip.PrefixFrom(b.record.Address, b.record.Hardware.Subnet.Bits())
	static := slices.DeleteFunc(slices.Clone(b.network.Addresses), func(p netip.Prefix) bool { return p == lease })
	return append([]netip.Prefix{lease}, static...)
}

// sourceAddress is the address that packets for the outside leave from. It is invalid if the
// machine has no working route there. Locked.
func (b *boot) sourceAddress() netip.Addr {
	subnet, network := b.record.Hardware.Subnet, b.network
	if slices.ContainsFunc(network.DefaultGateways(), func(gateway netip.Addr) bool { return !subnet.Contains(gateway) }) {
		return netip.Addr{}
	}
	if network.KeepsLease() {
		return b.record.Address
	}
	for _, own := range network.UplinkAddresses {
		if subnet.Contains(own.Addr()) && slices.ContainsFunc(network.DefaultGateways(), own.Contains) {
			return own.Addr()
		}
	}
	return netip.Addr{}
}

// blackholed reports whether a route outdoes the link's own for the server's address. Locked.
func (b *boot) blackholed() bool {
	link := b.link.Status()
	return slices.ContainsFunc(b.network.Blackholes, func(route netip.Prefix) bool {
		return route.Contains(link.Server) && route.Bits() > link.Address.Bits()
	})
}

// resolve returns what to dial for a host, as the machine's own resolver would find it. It sends
// no packet: a name that a working nameserver would know is returned as it is. Locked.
func (b *boot) resolve(host string) (string, error) {
	if _, err := netip.ParseAddr(host); err == nil {
		return host, nil
	}
	if entry, listed := b.network.Hosts[host]; listed {
		if address, err := netip.ParseAddr(entry); err != nil || !address.IsLoopback() {
			return "", errors.New("connect to " + entry + ": no route to host")
		}
		return entry, nil
	}
	answers := func(server string) bool {
		address, err := netip.ParseAddr(server)
		return err == nil && b.record.Hardware.Subnet.Contains(address)
	}
	if servers := b.network.Nameservers; len(servers) > 0 && !slices.ContainsFunc(servers, answers) {
		return "", fmt.Errorf("lookup %s on %s: i/o timeout", host, servers[0])
	}
	return host, nil
}
