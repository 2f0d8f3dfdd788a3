package sim

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"strings"

	"github.com/roostmetal/roost/internal/sim/nodeconfig"
	"github.com/roostmetal/roost/internal/sim/wglink"
	pb "github.com/roostmetal/roost/proto/talos/machine"
	"github.com/roostmetal/roost/proto/talos/resources"
)

const (
	apiPort        = 50000
	trustdPort     = 50001
	kubernetesPort = 6443
)

// config returns the active config, or an empty one. Locked.
func (b *boot) config() *nodeconfig.Config { return cmp.Or(b.active, &nodeconfig.Config{}) }

// environment returns the variables of Talos's own process. A config sets them, and nothing but a
// reboot unsets them. Locked.
func (b *boot) environment() map[string]string {
	env := b.image.Cmdline.Environment()
	maps.Copy(env, b.variables)
	return env
}

// home returns the SideroLink API, which has no host if there is none. Locked.
func (b *boot) home() wglink.API {
	api, _ := wglink.ParseAPI(cmp.Or(b.config().SideroLinkURL, b.image.Cmdline.First(nodeconfig.ArgSideroLink)))
	return api
}

// configureLink is locked.
func (b *boot) configureLink() {
	if b.tunnelEnv == nil {
		b.tunnelEnv = b.environment()
	}
	settings := wglink.Settings{
		Target:      wglink.Target{API: b.home(), Roots: b.config().TrustedRoots, Env: b.environment(), Resolve: b.lookUp},
		UUID:        b.uuid(),
		UniqueToken: cmp.Or(string(b.meta[resources.MetaUniqueToken]), b.config().UniqueToken),
		TunnelEnv:   b.tunnelEnv,
		Source:      b.sourceAddress(),
	}
	if b.minor() < 10 {
		settings.Target.Env = b.tunnelEnv
	}
	b.link.Sever(b.faults.partitioned || !settings.Source.IsValid() || b.blackholed())
	b.link.Configure(settings)
}

func (b *boot) lookUp(host string) (found string, err error) {
	b.locked(func() { found, err = b.resolve(host) })
	return found, err
}

func (b *boot) linkChanged(failure error) {
	b.react(func() {
		if failure != nil {
			if b.linkError != failure.Error() {
				b.warnf("siderolink: %v", failure)
			}
			b.linkError = failure.Error()
			return
		}
		b.linkError = ""
		b.configureLink() // a route may cover the address that it was given
		b.logf("the link is set up")
		b.publish("", &pb.AddressEvent{Hostname: b.hostname(), Addresses: b.addressTexts()})
	})
}

func (b *boot) acceptOnLink(from netip.Addr, port uint16) wglink.Verdict {
	b.mu.Lock()
	defer b.mu.Unlock()
	link := b.link.Status()
	deafInMaintenance := b.api != nil && b.api.maintenance && !wglink.IsLinkAddress(link.Address.Addr())
	switch {
	case link.Tunnel && !b.config().Admits(from, port): // only the UDP link is exempt from the firewall
		return wglink.Verdict{Drop: true}
	case port == apiPort && b.api != nil && !deafInMaintenance:
		return wglink.Verdict{Serve: b.api.listener.deliver}
	case port == kubernetesPort:
		return wglink.Verdict{Serve: b.kubernetesServer()}
	}
	return wglink.Verdict{}
}

func (b *boot) acceptOnLAN(port uint16) func(net.Conn) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.api == nil || b.faults.isolated:
		return nil
	case port == apiPort:
		return b.api.listener.deliver
	case port == trustdPort && b.services.controlPlane:
		return b.serveTrustd
	}
	return nil
}

// addresses returns the machine's own addresses, then the link address if there is one. Locked.
func (b *boot) addresses() []netip.Prefix {
	all := b.ownAddresses()
	if link := b.link.Status().Address; link.IsValid() {
		all = append(all, link)
	}
	return all
}

// addressTexts is locked.
func (b *boot) addressTexts() (texts []string) {
	for _, prefix := range b.addresses() {
		texts = append(texts, prefix.Addr().String())
	}
	return texts
}

// fqdn is locked.
func (b *boot) fqdn() string {
	static, stable := b.config().Hostname()
	if static != "" {
		return static
	}
	if stable {
		sum := sha256.Sum256([]byte(b.nodeID))
		return fmt.Sprintf("talos-%x-%x", sum[:2], sum[2:4])
	}
	return "talos-" + strings.ReplaceAll(b.record.Address.String(), ".", "-")
}

// hostname is locked.
func (b *boot) hostname() string {
	name, _, _ := strings.Cut(b.fqdn(), ".")
	return name
}

// ownNames returns the host names and addresses that mean this machine. Locked.
func (b *boot) ownNames() []string {
	return append(slices.Compact([]string{b.hostname(), b.fqdn()}), b.addressTexts()...)
}

// LoopbackSubnet is a node network that the host is on too. Linux routes all of it to loopback, and
// lets anyone listen there.
var LoopbackSubnet = netip.MustParsePrefix("127.64.0.0/10")

// HostSubnet returns LoopbackSubnet where the system has those addresses, and else DefaultSubnet.
func HostSubnet() netip.Prefix {
	if runtime.GOOS == "linux" {
		return LoopbackSubnet
	}
	return DefaultSubnet
}

// openToHost makes each machine that has a loopback address listen there, so that talosctl and
// kubectl reach it as they would on a LAN.
func (f *Fleet) openToHost() {
	machines := slices.DeleteFunc(f.Machines(), func(m *Machine) bool { return !m.record.Address.IsLoopback() })
	for _, port := range []uint16{apiPort, kubernetesPort} {
		for _, m := range machines {
			socket, err := net.Listen("tcp", netip.AddrPortFrom(m.record.Address, port).String())
			if err != nil {
				f.options.Logger.Warn("this host cannot reach all of the machines on their node network", "port", port, "error", err)
				break
			}
			context.AfterFunc(f.ctx, func() { _ = socket.Close() })
			f.tasks.Go(func() { m.acceptFromHost(socket, port) })
		}
	}
}

func (m *Machine) acceptFromHost(socket net.Listener, port uint16) {
	for m.fleet.ctx.Err() == nil {
		conn, err := socket.Accept()
		if err != nil {
			_ = sleep(m.fleet.ctx, retryInterval) // closed, or out of file descriptors
		} else if serve := m.serverForHost(port); serve != nil {
			go serve(conn)
		} else {
			_ = conn.Close()
		}
	}
}

// serverForHost returns nil for a closed port. To the firewall, the host has the gateway's address.
func (m *Machine) serverForHost(port uint16) func(net.Conn) {
	m.mu.Lock()
	defer m.mu.Unlock()
	b := m.boot
	switch {
	case b == nil || m.faults.isolated || !b.config().Admits(nthAddress(m.record.Hardware.Subnet, 1), port):
		return nil
	case port == kubernetesPort:
		return b.kubernetesServer()
	case b.api == nil:
		return nil
	case b.api.maintenance && b.home().Host != "": // with a SideroLink, maintenance mode listens only there
		return nil
	}
	return b.api.listener.deliver
}
