package sim

import (
	"context"
	"net"
	"net/netip"
	"runtime"
	"slices"
)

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
