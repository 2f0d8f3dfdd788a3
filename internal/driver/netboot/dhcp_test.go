package netboot

import (
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/iana"
	"github.com/stretchr/testify/require"
)

var noAddress = netip.MustParseAddrPort("0.0.0.0:68")

func discover(tb testing.TB, host string, arch iana.Arch, more ...dhcpv4.Modifier) []byte {
	mac, _ := parseMAC(host)
	packet, err := dhcpv4.NewDiscovery(mac, slices.Concat([]dhcpv4.Modifier{
		class("PXEClient:Arch:00000:UNDI:002001"), dhcpv4.WithOption(dhcpv4.OptClientArch(arch)),
		dhcpv4.WithGeneric(dhcpv4.OptionClientMachineIdentifier, []byte("\x000123456789abcdef")),
	}, more)...)
	require.NoError(tb, err)
	return packet.ToBytes()
}

func class(name string) dhcpv4.Modifier { return dhcpv4.WithOption(dhcpv4.OptClassIdentifier(name)) }

func ipxe(features ...byte) dhcpv4.Modifier {
	return func(d *dhcpv4.DHCPv4) {
		var options []byte
		for _, feature := range features {
			options = append(options, feature, 1, 1)
		}
		d.UpdateOption(dhcpv4.OptUserClass("iPXE"))
		d.UpdateOption(dhcpv4.OptGeneric(dhcpv4.OptionEtherboot, options))
	}
}

func TestEachFirmwareIsOfferedItsNextStep(t *testing.T) {
	s := newSite(t)
	const path = "boot/" + wanted
	web, overHTTP := s.URL()+"/"+path, class("HTTPClient:Arch:00016")
	for name, tt := range map[string]struct {
		packet      []byte
		class, file string
	}{
		"BIOS":               {discover(t, wanted, 0), pxeClient, path + "/amd64.kpxe"},
		"UEFI":               {discover(t, wanted, 7), pxeClient, path + "/amd64.efi"},
		"UEFI by RFC 4578":   {discover(t, wanted, 9), pxeClient, path + "/amd64.efi"},
		"arm64":              {discover(t, wanted, 11), pxeClient, path + "/arm64.efi"},
		"HTTP boot":          {discover(t, wanted, 16, overHTTP), httpClient, web + "/amd64.efi"},
		"HTTP boot on arm64": {discover(t, wanted, 19, overHTTP), httpClient, web + "/arm64.efi"},
		"iPXE on BIOS":       {discover(t, wanted, 0, ipxe(0x13, 0x18)), pxeClient, web + "/script?arch=amd64&firmware=bios"},
		"iPXE on arm64":      {discover(t, wanted, 11, ipxe(0x13, 0x24)), pxeClient, web + "/script?arch=arm64&firmware=uefi"},
		"iPXE without HTTP":  {discover(t, wanted, 0, ipxe(0x18)), pxeClient, path + "/amd64.kpxe"},
		"iPXE without Linux": {discover(t, wanted, 0, ipxe(0x13)), pxeClient, path + "/amd64.kpxe"},
	} {
		offer, to := s.answerDHCP(t.Context(), tt.packet, noAddress, dhcpPort)
		require.NotNil(t, offer, name)
		require.Equal(t, []string{tt.class, tt.file, "255.255.255.255:68", "OFFER", "127.0.0.1", "\x000123456789abcdef"}, []string{
			offer.ClassIdentifier(), offer.BootFileName, to.String(), offer.MessageType().String(), offer.ServerIPAddr.String(),
			string(offer.Options.Get(dhcpv4.OptionClientMachineIdentifier)),
		}, name)
		require.Equal(t, strings.Contains(tt.file, "kpxe") || strings.Contains(tt.file, "bios"), offer.Options.Has(dhcpv4.OptionVendorSpecificInformation), name)
	}
}

func TestRepliesGoToTheRelayOrTheAsker(t *testing.T) {
	s := newSite(t)
	_, to := s.answerDHCP(t.Context(), discover(t, wanted, 7, dhcpv4.WithGatewayIP(net.IPv4(127, 0, 0, 9))), noAddress, dhcpPort)
	require.Equal(t, "127.0.0.9:67", to.String())
	asker := netip.MustParseAddrPort("127.0.0.7:4011")
	ack, to := s.answerDHCP(t.Context(), discover(t, wanted, 7, dhcpv4.WithMessageType(dhcpv4.MessageTypeRequest)), asker, pxePort)
	require.Equal(t, asker, to)
	require.Equal(t, dhcpv4.MessageTypeAck, ack.MessageType())
}

func TestWhatGetsNoOffer(t *testing.T) {
	for name, tt := range map[string]struct {
		packet []byte
		trail  string
	}{
		"an unknown host":    {discover(t, stranger, 7), "DHCP: ignored: no host has this MAC\n"},
		"an installed host":  {discover(t, installed, 7), "DHCP: left to boot from its disk: Talos is installed\n"},
		"a running system":   {discover(t, wanted, 7, class("udhcp 1.36")), ""},
		"a lease's request":  {discover(t, wanted, 7, dhcpv4.WithMessageType(dhcpv4.MessageTypeRequest)), ""},
		"another's reply":    {discover(t, wanted, 7, func(d *dhcpv4.DHCPv4) { d.OpCode = dhcpv4.OpcodeBootReply }), ""},
		"half a packet":      {discover(t, wanted, 7)[:120], ""},
		"a short MAC":        {discover(t, wanted, 7, dhcpv4.WithHwAddr(net.HardwareAddr{1})), ""},
		"no architecture":    {discover(t, wanted, 7, dhcpv4.WithGeneric(dhcpv4.OptionClientSystemArchitectureType, []byte{7})), ""},
		"32-bit UEFI":        {discover(t, wanted, 6), "DHCP: its firmware (EFI IA32, type 6) cannot start Talos; set it to 64-bit UEFI or to BIOS\n"},
		"a binary is absent": {discover(t, wanted, 11), "DHCP: the site has no iPXE for arm64 UEFI hosts; put snponly-arm64.efi in the directory of --netboot-ipxe-dir\n"},
		"a strange relay": {
			discover(t, wanted, 7, dhcpv4.WithGatewayIP(net.IPv4(192, 0, 2, 1))),
			"DHCP: refused, since 192.0.2.1 is outside the subnets that may boot; add its subnet to --netboot-clients\n",
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, func(c *Config) { c.IPXEDir = dirWith(t, map[string]string{"ipxe.efi": loaderFiles["snponly.efi"]}) })
			for range 3 {
				offer, _ := s.answerDHCP(t.Context(), tt.packet, noAddress, dhcpPort)
				require.Nil(t, offer)
			}
			require.Equal(t, tt.trail, s.trail.String(), "told once")
		})
	}
}

// Whatever comes in, nothing goes out that could disturb a lease or reach a stranger.
func FuzzDHCP(f *testing.F) {
	s := newSite(f)
	f.Add(discover(f, wanted, 0), false)
	f.Add(discover(f, wanted, 7, ipxe(0x13, 0x24), dhcpv4.WithGatewayIP(net.IPv4(127, 0, 0, 9))), false)
	f.Add(discover(f, wanted, 16, class(httpClient), dhcpv4.WithMessageType(dhcpv4.MessageTypeRequest), dhcpv4.WithYourIP(net.IPv4(127, 0, 0, 9))), true)
	f.Fuzz(func(t *testing.T, packet []byte, direct bool) {
		port := map[bool]int{false: dhcpPort, true: pxePort}[direct]
		reply, to := s.answerDHCP(t.Context(), packet, netip.MustParseAddrPort("127.0.0.7:68"), port)
		if reply == nil {
			return
		}
		sent, err := dhcpv4.FromBytes(reply.ToBytes())
		require.NoError(t, err)
		require.Contains(t, sent.BootFileName, hostPath(sent.ClientHWAddr))
		require.Contains(t, sent.BootFileName, wanted)
		require.True(t, sent.YourIPAddr.IsUnspecified())
		require.Equal(t, direct, sent.MessageType() != dhcpv4.MessageTypeOffer)
		require.True(t, to.Addr() == broadcast || to.Addr().IsLoopback())
	})
}
