package doctor

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
)

const dnsPort = "53"

// checkDNS resolves the server's name, which a machine does itself even behind a proxy, and the
// proxy's.
func (e *exam) checkDNS(ctx context.Context) Result {
	resolver := "this host's resolver"
	if len(e.dnsServers) > 0 {
		resolver = strings.Join(e.dnsServers, ", ")
	}
	var answers []string
	resolve := func(host string) ([]netip.Addr, error) {
		addresses, err := e.lookup(ctx, host)
		if err == nil && !isAddress(host) {
			answers = append(answers, host+" is "+addresses[0].String())
		}
		return addresses, err
	}
	ips, err := resolve(e.host)
	if err != nil {
		return lookupFailure(e.host, resolver, err)
	}
	e.addresses = onPort(ips, e.port)
	if proxy := e.proxyInUse(); proxy != nil {
		if _, err := resolve(proxy.Hostname()); err != nil {
			return lookupFailure("the proxy "+proxy.Hostname(), resolver, err)
		}
	}
	if len(answers) == 0 {
		return skipped("%s is an address, and needs no lookup", e.host)
	}
	return passed("%s, says %s", strings.Join(answers, " and "), resolver)
}

func lookupFailure(name, resolver string, err error) Result {
	if isUnknownName(err) {
		return failed("%s has no address for %s", resolver, name).
			withFix("correct the name, or add it to the site's DNS; a machine resolves it itself, even behind a proxy")
	}
	return failed("%s gave no answer about %s", resolver, name).
		withFix("give the machines a DNS server that they can reach, by DHCP or in ip=; they need one even behind a proxy")
}

func isUnknownName(err error) bool {
	lookup, ok := errors.AsType[*net.DNSError](err)
	return ok && lookup.IsNotFound
}

func isAddress(host string) bool {
	_, err := netip.ParseAddr(host)
	return err == nil
}

// lookup returns at least one address, IPv4 first. Without servers of the machine's own, this
// host's resolver stands in for what DHCP would offer.
func (m *machine) lookup(ctx context.Context, host string) (addresses []netip.Addr, err error) {
	if address, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{address}, nil
	}
	if len(m.dnsServers) == 0 {
		addresses, err = net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	} else {
		_, err = firstToWork(ctx, m.dnsServers, func(ctx context.Context, server string) (err error) {
			resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
				return new(net.Dialer).DialContext(ctx, network, withPort(server, dnsPort))
			}}
			addresses, err = resolver.LookupNetIP(ctx, "ip", host)
			return err
		})
	}
	for i, address := range addresses {
		addresses[i] = address.Unmap()
	}
	slices.SortStableFunc(addresses, func(a, b netip.Addr) int { return a.BitLen() - b.BitLen() })
	return addresses, err
}

// dialDirect connects without a proxy. The connection is closed when ctx ends, so that nothing
// done with it can outlast a check.
func (m *machine) dialDirect(ctx context.Context, network, address string) (net.Conn, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	ips, err := m.lookup(ctx, host)
	if err != nil {
		return nil, err
	}
	var conn net.Conn
	if _, err := firstToWork(ctx, onPort(ips, port), func(ctx context.Context, candidate string) (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, network, candidate)
		return err
	}); err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	return conn, nil
}

func onPort(ips []netip.Addr, port string) (addresses []string) {
	for _, ip := range ips {
		addresses = append(addresses, net.JoinHostPort(ip.String(), port))
	}
	return addresses
}

// orTimeout blames the deadline for the error of a connection that dialDirect has closed.
func orTimeout(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}
