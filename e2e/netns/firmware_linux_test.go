package netns

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/sim/factory"
	"github.com/roostmetal/roost/internal/testkit/testtool"
)

const (
	siteRouterIP = "10.30.0.1"
	siteRoostIP  = "10.30.0.2"
	siteFactory  = "127.0.0.1:8080"
	siteNetboot  = siteRoostIP + ":8081"

	// serialArgs stand where a real factory puts Talos's own arguments.
	serialArgs     = "earlyprintk=ttyS0 console=ttyS0"
	initramfsBytes = 3 << 20
)

// bootSite is one Ethernet segment. The rack holds its switch, its DHCP server and the virtual
// machines; Roost has a machine of its own.
type bootSite struct {
	t            *testing.T
	rack, server *host
	dnsmasq      *daemon
	qemu         string

	mu      sync.Mutex
	fetches map[string]int
}

// installed returns the first file that matches a pattern.
func installed(t *testing.T, what string, patterns ...string) string {
	for _, pattern := range patterns {
		if found, _ := filepath.Glob(pattern); len(found) > 0 {
			return found[0]
		}
	}
	testtool.Unavailable(t, fmt.Sprintf("needs %s, at one of %q", what, patterns))
	return ""
}

func newBootSite(t *testing.T) *bootSite {
	kernel := installed(t, "a Linux kernel for amd64", os.Getenv("ROOST_TEST_KERNEL"), filepath.Join(testtool.Root(), ".tools", "vmlinuz"), "/boot/vmlinuz-*-amd64")
	installed(t, "TAP devices", "/dev/net/tun")
	dnsmasq := testtool.Program(t, "dnsmasq")
	s := &bootSite{t: t, qemu: testtool.Program(t, "qemu-system-x86_64"), rack: newHost(t, "rack"), server: newHost(t, "server"), fetches: map[string]int{}}
	s.rack.ip("link add name lan type bridge")
	s.rack.sysctl("net/ipv6/conf/lan/accept_dad", "0")
	s.rack.configure("lan", siteRouterIP)
	s.rack.ip("address add fd30::1/64 dev lan") // without a router for IPv6, iPXE waits long for one
	s.rack.ip("link add name roost up master lan type veth peer name eth0 netns %s", s.server.namespace)
	s.server.configure("eth0", siteRoostIP)
	s.dnsmasq = s.rack.start(dnsmasq, "--no-daemon", "--conf-file=/dev/null", "--port=0", "--no-ping", "--leasefile-ro",
		"--interface=lan", "--dhcp-range=10.30.0.100,10.30.0.200", "--dhcp-range=fd30::,ra-only")
	testtool.AwaitNoError(t, "dnsmasq serves", func() error { return contains(s.dnsmasq.stderr.String(), "IP range") })
	s.serveFactory(kernel)
	return s
}

// serveFactory runs the stand-in factory with a real kernel, where only Roost can reach it. It
// refuses the first request for the kernel.
func (s *bootSite) serveFactory(kernel string) {
	var listener net.Listener
	var err error
	s.server.inside(func() { listener, err = net.Listen("tcp", siteFactory) })
	require.NoError(s.t, err)
	standIn := factory.New()
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name := path.Base(r.URL.Path)
		s.mu.Lock()
		s.fetches[name]++
		first := s.fetches[name] == 1
		s.mu.Unlock()
		switch name {
		case "kernel-amd64":
			if first {
				http.NotFound(w, r)
				return
			}
			http.ServeFile(w, r, kernel)
		case "initramfs-amd64.xz":
			http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(make([]byte, initramfsBytes)))
		case "cmdline-metal-amd64":
			_, _ = io.WriteString(w, serialArgs+" ")
			fallthrough
		default:
			standIn.ServeHTTP(w, r)
		}
	})}
	go server.Serve(listener) //nolint:errcheck // it ends with Close
	s.t.Cleanup(func() { server.Close() })
}

// powerOn starts a virtual machine whose serial console is the daemon's output.
func (s *bootSite) powerOn(mac, card string, firmware ...string) *daemon {
	tap := "tap" + strings.ReplaceAll(mac, ":", "")
	s.rack.ip("tuntap add %s mode tap", tap)
	s.rack.ip("link set %s up master lan", tap)
	return s.rack.start(append([]string{
		s.qemu, "-accel", "tcg", "-machine", "q35,graphics=off", "-m", "512", "-nodefaults", "-display", "none", "-serial", "stdio",
		"-boot", "reboot-timeout=1000", // a starved machine may miss an offer
		"-netdev", "tap,id=lan,script=no,downscript=no,ifname=" + tap, "-device", "virtio-net-pci,netdev=lan,bootindex=1,mac=" + mac + card,
	}, firmware...)...)
}

// bios is SeaBIOS, with iPXE in the card's ROM.
func (s *bootSite) bios(mac string) *daemon { return s.powerOn(mac, "") }

// scriptedBIOS runs an iPXE command in place of the card's ROM.
func (s *bootSite) scriptedBIOS(mac, command string) *daemon {
	return s.powerOn(mac, ",romfile=", "-kernel", installed(s.t, "iPXE", "/usr/lib/ipxe/ipxe.lkrn"), "-append", command)
}

// plainBIOS has a PXE client that does not call itself iPXE, as on most cards. QEMU has no such ROM.
func (s *bootSite) plainBIOS(mac string) *daemon {
	return s.scriptedBIOS(mac, "set user-class plain && dhcp && clear user-class && chain tftp://${proxydhcp/next-server}/${filename}")
}

// uefi is OVMF with its own network stack. Without PXE, it boots over HTTP.
func (s *bootSite) uefi(mac string, pxe bool) *daemon {
	return s.powerOn(mac, ",romfile=", "-bios", installed(s.t, "OVMF", "/usr/share/ovmf/OVMF.fd"), "-boot", "menu=on,splash-time=0",
		"-fw_cfg", fmt.Sprintf("name=opt/org.tianocore/IPv4PXESupport,string=%t", pxe), "-fw_cfg", "name=opt/org.tianocore/IPv6PXESupport,string=false")
}
