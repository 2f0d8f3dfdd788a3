package metal

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/sim"
)

func TestDecommissionSparesProtectedDisksAndParksOnOneThatWillNotWipe(t *testing.T) {
	s := newSite(t)
	disks := []sim.Disk{{Serial: "KEEP"}, {Serial: "BOOT", Transport: "nvme"}, {Serial: "DATA"}}
	s.mount(sim.RackOptions{Options: sim.Options{Count: 1, Hardware: sim.Hardware{Disks: disks}}})
	h := s.hosts[0]
	s.declare(name(0), "installDisk: type=nvme\nprotectedDisks: [keep]\nkeepOn: true\nwipeOnRelease: none")
	s.feed(s.cluster(1, 0), "cluster", "template", "sync", "-f", "-")
	s.settle()
	require.Equal(t, "BOOT", h.State().InstalledDisk.Serial)
	require.Contains(t, s.refused("metal", "reimage", name(0)), "the only control plane")
	s.roost("cluster", "delete", "edge")
	s.awaitPhase("available", 0)
	require.NotNil(t, h.State().InstalledDisk)

	h.ShuffleDisks()
	h.JamDisk("DATA")
	output := s.refused("metal", "decommission", name(0))
	require.Regexp(t, `DATA .* failed: .*input/output error, in 3 tries`, output)
	require.Regexp(t, `KEEP .* protected`, output)
	require.Regexp(t, `BOOT .* zeroed`, output)
	require.Equal(t, []string{"failed wipe", "failed wipe", "failed wipe"}, writes(h, "DATA"))
	s.until("the disk is named", func() bool { return strings.Contains(s.status(0).GetWait().GetMessage(), "parked") })
	require.Contains(t, s.status(0).Wait.Message, "DATA")

	h.JamDisk("")
	require.Regexp(t, `DATA .* zeroed`, s.roost("metal", "decommission", name(0)))
	s.until("it is off", func() bool { return !h.State().Powered })
	require.Equal(t, "decommissioned", s.status(0).Phase)
	require.Contains(t, writes(h, "BOOT"), "zeroes")
	require.Empty(t, writes(h, "KEEP"))
	require.Contains(t, s.roost("audit-log", "--search", "WipeHost"), `"decommission"`)
}

func TestPowerCredentialsAndExpiry(t *testing.T) {
	s := newSite(t)
	s.mount(sim.RackOptions{Options: sim.Options{Count: 2}})
	s.declare(name(1), "site: away")
	password, declaration := s.rack.Password(), s.rack.Declaration("host")

	t.Run("a password is write-only", func(t *testing.T) {
		stored := s.roost("get", "hosts", "-o", "yaml")
		require.NotContains(t, stored, password)
		require.Contains(t, s.feed(stored, "metal", "import", "-f", "-"), "no changes")
		require.NotContains(t, s.feed(strings.ReplaceAll(declaration, password, "another"), "metal", "import", "-f", "-", "--dry-run"), "another")
		status, output := s.run(t.Context(), s.Env, strings.Replace(stored, "away", "elsewhere", 1), "apply", "-f", "-")
		require.Equal(t, 1, status)
		require.Contains(t, output, "give the password again")
	})
	t.Run("power follows the commands, and wipes nothing", func(t *testing.T) {
		require.Equal(t, "off\n", s.roost("metal", "power", "status", name(0)))
		require.Equal(t, "on\n", s.roost("metal", "power", "on", name(0)))
		s.awaitPhase("available", 0)
		require.Equal(t, "on\n", s.roost("metal", "power", "cycle", name(0)))
		s.until("it has booted again", func() bool { return s.hosts[0].State().Boots == 2 })
		s.awaitPhase("available", 0)
		require.Equal(t, "off\n", s.roost("metal", "power", "off", name(0)))
		require.False(t, s.hosts[0].State().Powered)
		require.Empty(t, s.hosts[0].State().DiskWrites)
		require.Regexp(t, `(?s)"power_on".*"power_cycle".*"power_off"`, s.roost("audit-log", "--resource-id", name(0)))
	})
	t.Run("a reader changes no power, and is no agent", func(t *testing.T) {
		reader := s.as(s.Key("Reader"))
		for command, want := range map[string]int{"metal power status host-01": 0, "metal power on host-01": 1, "metal reimage host-01": 1, "metal agent": 1} {
			status, output := s.run(t.Context(), reader, "", strings.Fields(command)...)
			require.Equal(t, want, status, "%s: %s", command, output)
		}
	})
	t.Run("a request expires while the site is away", func(t *testing.T) {
		require.Contains(t, s.refused("metal", "power", "on", name(1)), "the agent of site away is not connected")
		require.Contains(t, s.refused("metal", "decommission", name(1), "--expires-after", "300ms"), "no disk of host host-02 was wiped")
		s.agent("away")
		s.until("its BMC is read", func() bool { return s.status(1).GetInventory() != nil })
		require.Equal(t, "parked", s.status(1).Phase)
		s.roost("metal", "resume", name(1))
		s.awaitPhase("off", 1)
		require.Empty(t, s.hosts[1].BootSources())
	})
}

func TestASystemDiskIsWipedAndSeenBlankOnTheNextBoot(t *testing.T) {
	for _, talos := range []string{"v1.12.6", "v1.13.9", "v1.14.0"} {
		t.Run(talos, func(t *testing.T) {
			s := newSite(t)
			s.mount(sim.RackOptions{Options: sim.Options{Count: 1}})
			h := s.hosts[0]
			s.declare()
			s.feed(strings.Replace(s.cluster(1, 0), "v1.12.6", talos, 1), "cluster", "template", "sync", "-f", "-")
			s.settle()
			require.Equal(t, talos, h.State().Version)
			serial := h.State().InstalledDisk.Serial

			s.roost("cluster", "delete", "edge")
			s.awaitAllOff()
			require.Nil(t, h.State().InstalledDisk)
			require.Equal(t, "wiped", s.status(0).Wipe[0].Result)
			done := writes(h, serial)
			require.Equal(t, "wipe", done[len(done)-1])
			sources := h.BootSources()
			require.Equal(t, sim.FromCD, sources[len(sources)-1], "it was booted once more, to be looked at")
		})
	}
}
