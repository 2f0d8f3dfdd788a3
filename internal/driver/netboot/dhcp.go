package netboot

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/iana"
	"golang.org/x/net/ipv4"
	"golang.org/x/sync/errgroup"

	"github.com/roostmetal/roost/internal/util/tasks"
)

const (
	dhcpPort       = 67
	dhcpClientPort = 68
	// pxePort is where firmware that has its address asks a proxy for the boot file.
	pxePort = 4011
	// maxAnswering bounds the requests that wait for a decision. Firmware repeats one that is dropped.
	maxAnswering = 256

	pxeClient  = "PXEClient"
	httpClient = "HTTPClient"
)

var platformOf = map[iana.Arch]platform{
	iana.INTEL_X86PC: biosAMD64,
	iana.EFI_X86_64:  uefiAMD64, iana.EFI_BC: uefiAMD64, iana.EFI_X86_64_HTTP: uefiAMD64,
	iana.EFI_ARM64: uefiARM64, iana.EFI_ARM64_HTTP: uefiARM64,
}

// skipDiscovery is PXE's "load the boot file at once". Some UEFI firmware ignores an offer that has
// it, while all of it asks at pxePort when there is none.
var skipDiscovery = []byte{6, 1, 8, 255}

func (s *Server) serveDHCP(ctx context.Context, socket *net.UDPConn, port int) error {
	conn := ipv4.NewPacketConn(socket)
	if err := conn.SetControlMessage(ipv4.FlagInterface|ipv4.FlagDst, true); err != nil {
		return fmt.Errorf("proxy DHCP cannot tell interfaces apart on this system: %w", err)
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	var answering errgroup.Group
	answering.SetLimit(maxAnswering)
	defer func() { _ = answering.Wait() }() // none fails
	for buffer := make([]byte, 4096); ; {
		n, arrival, sender, err := conn.ReadFrom(buffer)
		if err != nil {
			if ctx.Err() != nil {
				err = nil
			}
			return err
		}
		if !s.isForUs(arrival) {
			continue
		}
		packet := slices.Clone(buffer[:n])
		answering.TryGo(func() error {
			_ = tasks.Contain("a DHCP request", func() { // the host asks again
				if reply, to := s.answerDHCP(ctx, packet, sender.(*net.UDPAddr).AddrPort(), port); reply != nil {
					s.sendDHCP(ctx, conn, reply, to)
				}
			})
			return nil
		})
	}
}

// isForUs reports whether a packet came in on the server's interface, or was sent to its address.
func (s *Server) isForUs(arrival *ipv4.ControlMessage) bool {
	if arrival == nil {
		return false
	}
	return arrival.IfIndex == s.link.Index || arrival.Dst.Equal(s.address.Addr().AsSlice())
}

func (s *Server) sendDHCP(ctx context.Context, conn *ipv4.PacketConn, reply *dhcpv4.DHCPv4, to netip.AddrPort) {
	departure := &ipv4.ControlMessage{Src: s.address.Addr().AsSlice()}
	if to.Addr() == broadcast {
		departure.IfIndex = s.link.Index
	}
	if _, err := conn.WriteTo(reply.ToBytes(), departure, net.UDPAddrFromAddrPort(to)); err != nil && ctx.Err() == nil {
		s.report(reply.ClientHWAddr, DHCP, "cannot send the offer: "+err.Error())
	}
}

var broadcast = netip.AddrFrom4([4]byte{255, 255, 255, 255})

// answerDHCP returns the reply to a packet and where it goes, or nil. A reply never holds an address
// for the host, and is never a refusal: leases are the business of the site's server.
func (s *Server) answerDHCP(ctx context.Context, packet []byte, sender netip.AddrPort, port int) (*dhcpv4.DHCPv4, netip.AddrPort) {
	request, err := dhcpv4.FromBytes(packet)
	if err != nil || request.OpCode != dhcpv4.OpcodeBootRequest || request.HWType != iana.HWTypeEthernet || len(request.ClientHWAddr) != 6 {
		return nil, netip.AddrPort{}
	}
	class, _, _ := strings.Cut(request.ClassIdentifier(), ":")
	kind, answers := replyKind(request.MessageType(), port)
	if isFirmware := class == pxeClient || class == httpClient; !answers || !isFirmware {
		return nil, netip.AddrPort{}
	}
	to := netip.AddrPortFrom(broadcast, dhcpClientPort)
	if relay, _ := netip.AddrFromSlice(request.GatewayIPAddr.To4()); port == pxePort {
		to = sender
	} else if !relay.IsUnspecified() {
		to = netip.AddrPortFrom(relay, dhcpPort)
	}
	if to.Addr() != broadcast && !s.admits(to.Addr()) {
		s.report(request.ClientHWAddr, DHCP, outsider(to.Addr()))
		return nil, netip.AddrPort{}
	}
	file := s.bootFile(ctx, request, class)
	if file == "" {
		return nil, netip.AddrPort{}
	}
	self := net.IP(s.address.Addr().AsSlice())
	reply, err := dhcpv4.NewReplyFromRequest(request,
		dhcpv4.WithMessageType(kind), dhcpv4.WithServerIP(self),
		dhcpv4.WithOption(dhcpv4.OptServerIdentifier(self)), dhcpv4.WithOption(dhcpv4.OptClassIdentifier(class)),
		dhcpv4.WithOptionCopied(request, dhcpv4.OptionClientMachineIdentifier))
	if err != nil {
		return nil, netip.AddrPort{}
	}
	reply.BootFileName = file
	if port == pxePort {
		reply.ClientIPAddr = request.ClientIPAddr
	} else {
		reply.SetBroadcast() // a relay has no address to send it to
	}
	if slices.Contains(request.ClientArch(), iana.INTEL_X86PC) {
		reply.UpdateOption(dhcpv4.OptGeneric(dhcpv4.OptionVendorSpecificInformation, skipDiscovery))
	}
	return reply, to
}

func replyKind(request dhcpv4.MessageType, port int) (dhcpv4.MessageType, bool) {
	if port == pxePort {
		return dhcpv4.MessageTypeAck, request == dhcpv4.MessageTypeRequest || request == dhcpv4.MessageTypeInform
	}
	return dhcpv4.MessageTypeOffer, request == dhcpv4.MessageTypeDiscover
}

// bootFile names what the host loads next, or nothing. A host that is to boot from its disk gets no
// offer: every firmware goes on after that, while some stop at a menu when iPXE returns.
func (s *Server) bootFile(ctx context.Context, request *dhcpv4.DHCPv4, class string) string {
	mac, archs := request.ClientHWAddr, request.ClientArch()
	if len(archs) == 0 {
		return ""
	}
	p, supported := platformOf[archs[0]]
	if !boots(s.decide(ctx, DHCP, Request{mac, p.arch})) {
		return ""
	}
	l, haveLoader := s.loaders[p]
	switch {
	case !supported:
		s.report(mac, DHCP, fmt.Sprintf("its firmware (%s, type %d) cannot start Talos; set it to 64-bit UEFI or to BIOS", archs[0], uint16(archs[0])))
		return ""
	case runsCapableIPXE(request):
		s.report(mac, DHCP, "offered the boot script to iPXE")
		return s.scriptURL(mac, p, 0)
	case !haveLoader:
		s.report(mac, DHCP, missingLoader(p))
		return ""
	case class == httpClient:
		s.report(mac, DHCP, fmt.Sprintf("offered iPXE over HTTP to %s firmware", p))
		return s.URL() + "/" + l.path(mac)
	default:
		s.report(mac, DHCP, fmt.Sprintf("offered iPXE over TFTP to %s firmware", p))
		return l.path(mac)
	}
}

// runsCapableIPXE tells iPXE that can run the script from firmware, and from the cut-down iPXE in
// some cards' ROMs.
func runsCapableIPXE(request *dhcpv4.DHCPv4) bool {
	features := dhcpv4.Options{}
	_ = features.FromBytes(request.Options.Get(dhcpv4.OptionEtherboot)) // what comes before a fault still counts
	const http, bzImage, efi dhcpv4.GenericOptionCode = 0x13, 0x18, 0x24
	startsKernels := features.Has(bzImage) || features.Has(efi)
	return slices.Contains(request.UserClass(), "iPXE") && features.Has(http) && startsKernels
}
