package netns

import (
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/iana"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/sim/redfish"
	"github.com/roostmetal/roost/internal/testkit/testtool"
)

const (
	biosMAC, pxeMAC, httpMAC, chainedMAC = "52:54:00:00:00:01", "52:54:00:00:00:02", "52:54:00:00:00:03", "52:54:00:00:00:04"
	occupiedMAC, strangerMAC             = "52:54:00:00:00:05", "52:54:00:00:00:06"

	siteBMC   = "127.0.0.1:8443"
	siteHosts = "name,site,boot_mac,bmc_address,bmc_username,bmc_password,bmc_insecure\n" +
		"bios,rack," + biosMAC + ",,,,\npxe,rack," + pxeMAC + ",,,,\nhttp,rack," + httpMAC + ",,,,\nchained,rack," + chainedMAC + ",,,,\n" +
		"occupied,rack," + occupiedMAC + ",redfish://" + siteBMC + ",admin,secret,true\n"
)

var (
	commandLine = regexp.MustCompile(`\] Command line: (.*?)\r?\n`)
	ramdisk     = regexp.MustCompile(`RAMDISK: \[mem 0x(\w+)-0x(\w+)\]`)
	assignment  = regexp.MustCompile(`(?m)^OMNI_\w+=.*$`)
)

// startRoost runs a server, and an agent that serves the site. It returns the administrator's CLI.
func (s *bootSite) startRoost() (roost func(...string) string) {
	t, binary, data := s.t, testtool.Binary(s.t, "roost"), filepath.Join(s.t.TempDir(), "data")
	roost = func(args ...string) string { return s.server.run(append([]string{binary}, args...)...) }
	serve := s.server.start(binary, "serve", "--data-dir", data, "--listen", siteRoostIP+":443",
		"--wireguard-listen", siteRoostIP+":50180", "--image-factory", "http://"+siteFactory)
	testtool.AwaitNoError(t, "Roost is ready", func() error { return contains(serve.stderr.String(), "Roost is ready") })
	credentials, err := os.ReadFile(filepath.Join(data, "admin.env"))
	require.NoError(t, err)
	s.server.env = append(s.server.env, strings.Fields(string(credentials))...)

	provider := *s.server
	provider.env = append(provider.env[:len(provider.env):len(provider.env)], assignment.FindAllString(roost("infraprovider", "create", "rack"), -1)...)
	agent := provider.start(binary, "metal", "agent", "--netboot-listen", siteNetboot)
	testtool.AwaitNoError(t, "the agent serves", func() error { return contains(agent.stderr.String(), "serving network boot") })
	return roost
}

// serveBMC stands for a host that runs something which Roost did not put there.
func (s *bootSite) serveBMC() {
	var listener net.Listener
	var err error
	s.server.inside(func() { listener, err = net.Listen("tcp", siteBMC) })
	require.NoError(s.t, err)
	machine := &redfish.Switch{}
	machine.PowerOn(redfish.Boot{})
	bmc := redfish.New(redfish.Options{Username: "admin", Password: "secret", Systems: []redfish.System{{
		UUID: "00112233-4455-4677-8899-aabbccddeeff", MACs: []string{occupiedMAC}, Machine: machine,
	}}})
	var serving sync.WaitGroup
	serving.Go(func() { assert.NoError(s.t, bmc.Serve(s.t.Context(), listener)) })
	s.t.Cleanup(serving.Wait)
}

// send has the rack send UDP packets.
func (s *bootSite) send(address string, packets ...string) {
	var conn net.Conn
	var err error
	s.rack.inside(func() { conn, err = net.Dial("udp", address) })
	require.NoError(s.t, err)
	defer conn.Close()
	for _, packet := range packets {
		_, err := conn.Write([]byte(packet))
		require.NoError(s.t, err)
	}
}

// sendNoise sends each port packets that are cut short or make no sense.
func (s *bootSite) sendNoise() {
	header := "\x01\x01\xff" + strings.Repeat("\x00", 233) + "\x63\x82\x53\x63"
	for _, port := range []string{"67", "69", "4011"} {
		s.send(siteRoostIP+":"+port, "", "\x00\x01", header[:99], header+"\x3c\xffPXE", strings.Repeat("\xff", 9000))
	}
}

// requireOneInterface broadcasts as 32-bit firmware, which leaves a mark in the trail and gets no
// offer: first on another network of Roost's machine, and then on the site's.
func (s *bootSite) requireOneInterface(roost func(...string) string) {
	s.rack.ip("link add name office type veth peer name eth1 netns %s", s.server.namespace)
	s.rack.configure("office", "10.31.0.1")
	s.server.configure("eth1", "10.31.0.2")
	discover := func(text string) string {
		mac, _ := net.ParseMAC(text)
		packet, err := dhcpv4.NewDiscovery(mac, dhcpv4.WithOption(dhcpv4.OptClassIdentifier("PXEClient")), dhcpv4.WithOption(dhcpv4.OptClientArch(iana.EFI_IA32)))
		require.NoError(s.t, err)
		return string(packet.ToBytes())
	}
	testtool.AwaitNoError(s.t, "the site's broadcast is heard", func() error {
		s.send("10.31.0.255:67", discover(pxeMAC))
		s.send("10.30.0.255:67", discover(biosMAC))
		return contains(roost("explain", "host", "bios"), "cannot start Talos")
	})
	require.NotContains(s.t, roost("explain", "host", "pxe"), "cannot start Talos")
}

func TestRealFirmwareBootsAKernelWithTheJoinArguments(t *testing.T) {
	s := newBootSite(t)
	s.serveBMC()
	roost := s.startRoost()
	hosts := filepath.Join(t.TempDir(), "hosts.csv")
	require.NoError(t, os.WriteFile(hosts, []byte(siteHosts), 0o600))
	roost("metal", "import", "-f", hosts)
	s.sendNoise()
	s.requireOneInterface(roost)

	var consoles string
	for _, tt := range []struct {
		name, mac, step string
		vm              *daemon
	}{
		{"bios", biosMAC, "TFTP: sent undionly.kpxe", s.plainBIOS(biosMAC)},
		{"chained", chainedMAC, "for amd64 BIOS", s.scriptedBIOS(chainedMAC, "dhcp && chain http://"+siteNetboot+"/boot.ipxe")},
		{"http", httpMAC, "HTTP: sent snponly.efi", s.uefi(httpMAC, false)},
		{"pxe", pxeMAC, "TFTP: sent snponly.efi", s.uefi(pxeMAC, true)},
	} {
		vm := tt.vm
		testtool.AwaitNoError(t, "host "+tt.name+" runs the kernel", func() error { return contains(vm.stdout.String(), "] ACPI: ") })
		vm.kill()
		consoles += vm.stdout.String()
		cmdline, memory := commandLine.FindStringSubmatch(vm.stdout.String()), ramdisk.FindStringSubmatch(vm.stdout.String())
		require.NotNil(t, cmdline)
		require.Subset(t, strings.Fields(cmdline[1]), strings.Fields(roost("jointoken", "kernel-args", "--token-name", "site-rack")))
		require.NotNil(t, memory, "the kernel has its initramfs")
		first, _ := strconv.ParseUint(memory[1], 16, 64)
		last, _ := strconv.ParseUint(memory[2], 16, 64)
		require.EqualValues(t, initramfsBytes, last-first+1)
		require.Regexp(t, `DHCPACK\(lan\) 10\.30\.0\.\d+ `+tt.mac, s.dnsmasq.stderr.String())
		testtool.AwaitNoError(t, "its trail is whole", func() error { return contains(roost("explain", "host", tt.name), "HTTP: sent the initramfs") })
		require.Contains(t, roost("explain", "host", tt.name), tt.step)
	}
	assert.Contains(t, consoles, "tries again", "the factory refused the first kernel")
	s.mu.Lock()
	assert.Equal(t, []int{2, 1}, []int{s.fetches["kernel-amd64"], s.fetches["initramfs-amd64.xz"]}, "the site got each image once")
	s.mu.Unlock()

	verdicts := map[string]string{occupiedMAC: "DHCP: left to boot from its disk", strangerMAC: "DHCP: ignored"}
	for mac, vm := range map[string]*daemon{occupiedMAC: s.bios(occupiedMAC), strangerMAC: s.bios(strangerMAC)} {
		testtool.AwaitNoError(t, mac+" goes on to its disk", func() error { return contains(vm.stdout.String(), "Booting from Hard Disk") })
		vm.kill()
		require.Contains(t, vm.stdout.String(), "Nothing to boot")
		testtool.AwaitNoError(t, "its trail says why", func() error { return contains(roost("explain", "host", mac), verdicts[mac]) })
	}
}
