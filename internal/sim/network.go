package sim

import (
	"cmp"
	"maps"
	"net"
	"net/netip"
	"slices"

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

// environment is locked.
func (b *boot) environment() map[string]string {
	env := b.image.Cmdline.Environment()
	maps.Copy(env, b.config().Env)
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
		Target:      wglink.Target{API: b.home(), Roots: b.config().TrustedRoots, Env: b.environment()},
		UUID:        b.uuid(),
		UniqueToken: cmp.Or(string(b.meta[resources.MetaUniqueToken]), b.config().UniqueToken),
		TunnelEnv:   b.tunnelEnv,
	}
	if b.minor() < 10 {
		settings.Target.Env = b.tunnelEnv
	}
	b.link.Sever(b.faults.partitioned || b.wrongGateway())
	b.link.Configure(settings)
}

// wrongGateway is locked.
func (b *boot) wrongGateway() bool {
	return slices.ContainsFunc(b.config().DefaultGateways(), func(gateway netip.Addr) bool {
		return !b.record.Hardware.Subnet.Contains(gateway)
	})
}

func (b *boot) linkChanged(failure error) {
	_ = b.update(func() error {
		if failure != nil {
			if b.linkError != failure.Error() {
				b.warnf("siderolink: %v", failure)
			}
			b.linkError = failure.Error()
			return nil
		}
		b.linkError = ""
		b.logf("siderolink connection configured")
		event := &pb.AddressEvent{Hostname: b.hostname()}
		for _, prefix := range b.addresses() {
			event.Addresses = append(event.Addresses, prefix.Addr().String())
		}
		b.publish("", event)
		return nil
	})
}

func (b *boot) acceptOnLink(from netip.Addr, port uint16) wglink.Verdict {
	b.mu.Lock()
	defer b.mu.Unlock()
	link := b.link.Status()
	switch {
	case link.Tunnel && !b.config().Admits(from, port): // only the UDP link is exempt from the firewall
		return wglink.Verdict{Drop: true}
	case port == apiPort && b.api != nil && (!b.api.maintenance || wglink.IsLinkAddress(link.Address.Addr())):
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

// addresses returns the node network address, then the link address if there is one. Locked.
func (b *boot) addresses() []netip.Prefix {
	all := []netip.Prefix{netip.PrefixFrom(b.record.Address, b.record.Hardware.Subnet.Bits())}
	if link := b.link.Status().Address; link.IsValid() {
		all = append(all, link)
	}
	return all
}
