package netns

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/testkit/testtool"
)

// The public addresses are from a range that is reserved for examples.
const (
	serverIP      = "198.51.100.1"
	routerIP      = "198.51.100.10"
	routerNextIP  = "198.51.100.11"
	gatewayIP     = "198.51.100.20"
	homeIP        = "192.168.1.2"
	homeRouterIP  = "192.168.1.1"
	officeIP      = "10.20.0.2"
	officeProxyIP = "10.20.0.1"

	serverAddress    = serverIP + ":443"
	wireGuardAddress = serverIP + ":50180"
	factoryAddress   = serverIP + ":8080"
	proxyAddress     = officeProxyIP + ":3128"
	proxyPassword    = "open-sesame"
)

// network is five hosts. The router translates addresses; the gateway forwards nothing, and runs
// the proxy.
//
//	home ---- router ---+
//	                    +--- server
//	office -- gateway --+
type network struct {
	t                                     *testing.T
	server, router, home, gateway, office *host
	proxy                                 *daemon
}

func newNetwork(t *testing.T) *network {
	tinyproxy := testtool.Program(t, "tinyproxy")
	n := &network{
		t: t, server: newHost(t, "server"), router: newHost(t, "router"), home: newHost(t, "home"),
		gateway: newHost(t, "gateway"), office: newHost(t, "office"),
	}
	n.server.ip("link add name internet up type bridge")
	n.server.ip("address add %s/24 dev internet", serverIP)
	for edge, address := range map[*host]string{n.router: routerIP, n.gateway: gatewayIP} {
		n.server.ip("link add name to-%s up master internet type veth peer name wan netns %s", edge.role, edge.namespace)
		edge.configure("wan", address)
	}
	n.router.ip("link add name lan type veth peer name eth0 netns %s", n.home.namespace)
	n.router.configure("lan", homeRouterIP)
	n.home.configure("eth0", homeIP)
	n.home.ip("route add default via %s", homeRouterIP)
	n.gateway.ip("link add name lan type veth peer name eth0 netns %s", n.office.namespace)
	n.gateway.configure("lan", officeProxyIP)
	n.office.configure("eth0", officeIP)

	n.router.sysctl("net/ipv4/ip_forward", "1")
	n.router.nft(`table ip router {
		chain translate { type nat hook postrouting priority srcnat; oifname "wan" masquerade random; }
		chain admit { type filter hook forward priority filter; policy drop; iifname "lan" accept; ct state established,related accept; }
	}`)
	n.server.nft(`table ip witness {
		set senders { type ipv4_addr . inet_service; flags dynamic; }
		chain watch { type filter hook input priority filter; udp dport 50180 add @senders { ip saddr . udp sport }; }
	}`)

	config := filepath.Join(t.TempDir(), "tinyproxy.conf")
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil,
		"Listen %s\nPort 3128\nTimeout 600\nMaxClients 100\nLogLevel Connect\nBasicAuth site %s\nConnectPort 443\n", officeProxyIP, proxyPassword), 0o600))
	n.proxy = n.gateway.start(tinyproxy, "-d", "-c", config)
	testtool.AwaitNoError(t, "the proxy listens", func() error { return n.office.reach("tcp", proxyAddress) })
	return n
}

func (h *host) configure(link, address string) {
	h.ip("address add %s/24 dev %s", address, link)
	h.ip("link set %s up", link)
}

// reach opens and closes a connection. For UDP that proves only that there is a route.
func (h *host) reach(network, address string) (err error) {
	h.inside(func() {
		var conn net.Conn
		if conn, err = net.DialTimeout(network, address, 2*time.Second); err == nil {
			conn.Close()
		}
	})
	return err
}

// rebind gives the router another public address, as a provider does. The kernel then forgets the
// mappings that used the old one.
func (n *network) rebind() {
	n.router.ip("address delete %s/24 dev wan", routerIP)
	n.router.configure("wan", routerNextIP)
}

var setElement = regexp.MustCompile(`([\d.]+) \. (\d+)`)

// senders returns where WireGuard's UDP has come from, as the server's kernel saw it.
func (n *network) senders() (all []string) {
	for _, match := range setElement.FindAllStringSubmatch(n.server.nft("list set ip witness senders"), -1) {
		all = append(all, net.JoinHostPort(match[1], match[2]))
	}
	return all
}

// requireIsolation needs the server and the factory to listen, so that no refusal is theirs.
func (n *network) requireIsolation() {
	t := n.t
	for _, h := range []*host{n.server, n.router, n.gateway, n.office} {
		require.Empty(t, h.ip("route show default"), "%s has no way out of the test", h.role)
	}

	var listener net.Listener
	var err error
	n.home.inside(func() { listener, err = net.Listen("tcp", homeIP+":50000") })
	require.NoError(t, err)
	defer listener.Close()
	require.NoError(t, n.router.reach("tcp", homeIP+":50000"))
	require.NoError(t, n.home.reach("tcp", serverAddress))
	require.ErrorIs(t, n.server.reach("tcp", homeIP+":50000"), syscall.ENETUNREACH)
	require.ErrorIs(t, n.server.reach("tcp", routerIP+":50000"), syscall.ECONNREFUSED)
	n.server.requireNoWayVia(routerIP, homeIP, "50000")

	require.NoError(t, n.gateway.reach("tcp", serverAddress))
	require.ErrorIs(t, n.server.reach("tcp", officeIP+":50000"), syscall.ENETUNREACH)
	require.ErrorIs(t, n.office.reach("tcp", serverAddress), syscall.ENETUNREACH)
	require.ErrorIs(t, n.office.reach("udp", wireGuardAddress), syscall.ENETUNREACH)
	n.server.ip("route add %s via %s", officeIP, gatewayIP)
	n.office.requireNoWayVia(officeProxyIP, serverIP, "443")
	n.server.ip("route delete %s", officeIP)
}

// requireNoWayVia checks that even a route through a neighbour leads nowhere.
func (h *host) requireNoWayVia(neighbour, target, port string) {
	h.ip("route add %s via %s", target, neighbour)
	defer h.ip("route delete %s", target)
	err := h.reach("tcp", net.JoinHostPort(target, port))
	failure, ok := errors.AsType[net.Error](err)
	require.True(h.t, ok && failure.Timeout(), "%s drops what %s sends to %s, but: %v", neighbour, h.role, target, err)
}
