package plan_test

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/version"
)

const (
	encryptionPatch = "{apiVersion: v1alpha1, kind: VolumeConfig, name: EPHEMERAL, encryption: {provider: luks2, keys: [{slot: 0, nodeID: {}}]}}"
	hostnamePatch   = "machine: {network: {hostname: shared}}"
	subnetsPatch    = "machine: {kubelet: {nodeIP: {validSubnets: [10.9.0.0/16]}}}"
)

var oversizedPatch = "cluster: {inlineManifests: [{name: big, contents: " + strings.Repeat("x", 4<<20) + "}]}"

// read gives every machine an address, and plain volumes.
func (c *cluster) read() {
	for _, m := range c.Machines {
		m.Seen.Hardware.Addresses = []netip.Prefix{netip.MustParsePrefix("192.0.2.7/24")}
		m.Seen.Hardware.Volumes = []config.Volume{{ID: "EPHEMERAL"}, {ID: "STATE"}}
	}
}

// runUnchecked makes a machine run its patches, as a release without today's rules would have.
func (c *cluster) runUnchecked(id string) {
	m, alone := c.Machine(id), c.Input
	seen, hardware := *m.Seen, *m.Seen.Hardware
	hardware.Addresses, hardware.Volumes, hardware.Talos = nil, nil, version.MustParse("1.13.0")
	seen.Hardware = &hardware
	alone.Machines = []plan.Machine{{ID: id, Member: m.Member, Identity: m.Identity, Seen: &seen}}
	rendered, err := plan.Config(alone, id)
	require.NoError(c.tb, err)
	m.Seen.Config, m.Seen.ConfigHash = rendered.Data, rendered.Hash
}

func TestAConfigThatCanOnlyFailIsWithheld(t *testing.T) {
	for name, patch := range map[string]string{"encryption": encryptionPatch, "host name": hostnamePatch, "subnets": subnetsPatch, "size": oversizedPatch} {
		t.Run(name, func(t *testing.T) {
			c := running(t, 1, 1)
			c.read()
			c.patch(patch)
			calls, waits := c.next()
			require.Empty(t, calls)
			require.Equal(t, map[string]fleet.WaitCode{"c0": fleet.WaitBadConfig, "w0000": fleet.WaitBadConfig}, waits)
			require.Contains(t, plan.Make(c.Input).Waits[0].Message, `patch "patch", line 1`)

			// Machines that have it already are left alone, take other changes, and can be mended.
			c.runUnchecked("c0")
			c.runUnchecked("w0000")
			calls, waits = c.next()
			require.Empty(t, calls)
			require.Empty(t, waits)
			require.Contains(t, strings.Join(plan.Make(c.Input).Warnings, "\n"), `patch "patch", line 1`)
			for _, next := range []string{patch + "\n---\n{apiVersion: v1alpha1, kind: WatchdogTimerConfig, device: /dev/watchdog0}", "machine: {}"} {
				c.patch(next)
				calls, _ = c.next()
				require.NotEmpty(t, calls)
			}
		})
	}
}

func TestAMachineThatHasANameKeepsIt(t *testing.T) {
	c := running(t, 1, 1)
	c.patch(hostnamePatch)
	c.runUnchecked("w0000")
	_, waits := c.next()
	require.Equal(t, map[string]fleet.WaitCode{"c0": fleet.WaitBadConfig}, waits)
}

func TestAMachineThatWouldNotBootIsNotRebooted(t *testing.T) {
	c := running(t, 1, 0)
	c.read()
	c.patch(encryptionPatch)
	c.runUnchecked("c0")
	c.Machine("c0").Member.Reboot = fleet.Reboot{State: fleet.RebootOwed, Boot: "boot", Expires: c.Now.Add(time.Hour)}
	calls, waits := c.next()
	require.Empty(t, calls)
	require.Equal(t, fleet.WaitBadConfig, waits["c0"])
}

func TestARebootDoesNotOvertakeTheConfigThatMendsIt(t *testing.T) {
	c := running(t, 1, 2)
	c.read()
	c.patch(encryptionPatch)
	c.runUnchecked("w0000")
	c.runUnchecked("w0001")
	c.patch("machine: {}")
	c.Intent.Sets[1].UpgradeBudget = 2
	c.Machine("w0001").Member.Reboot = fleet.Reboot{State: fleet.RebootOwed, Boot: "boot", Expires: c.Now.Add(time.Hour)}
	calls, _ := c.next()
	require.Contains(t, calls, "w0000")
	require.NotContains(t, calls, "w0001")
}

func TestAUUIDThatKeysRestOnIsKept(t *testing.T) {
	c := unbuilt(t, 1, 0)
	c.patch(encryptionPatch)
	hardware := c.Machine("c0").Seen.Hardware
	hardware.UUID = "03000200-0400-0500-0006-000700080009"
	calls, _ := c.next()
	require.Equal(t, fleet.CallInstall, calls["c0"])

	hardware.Volumes = []config.Volume{{ID: "u-data", Encrypted: true}}
	calls, waits := c.next()
	require.Empty(t, calls)
	require.Equal(t, fleet.WaitBadConfig, waits["c0"])
}

func TestNothingIsWipedThatCouldNotBeInstalledAgain(t *testing.T) {
	for name, tt := range map[string]struct {
		arrange func(*cluster)
		code    fleet.WaitCode
	}{
		"its config is too large": {func(c *cluster) { c.patch(oversizedPatch); c.runUnchecked("c1") }, fleet.WaitBadConfig},
		"its name is another's":   {func(c *cluster) { c.patch(hostnamePatch); c.runUnchecked("c1") }, fleet.WaitBadConfig},
		"its config has an error": {func(c *cluster) { c.patch("machine: {nonsense: 1}") }, fleet.WaitBadConfig},
		"no disk meets its rule":  {func(c *cluster) { c.Intent.Nodes["c1"].DiskRule = "serial=gone" }, fleet.WaitDisk},
		"its installer is unknown": {func(c *cluster) {
			c.Installer = func(fleet.Recipe) fleet.Installer { return fleet.Installer{Error: "the factory is down"} }
		}, fleet.WaitFactory},
	} {
		t.Run(name, func(t *testing.T) {
			requireHeld := func(c *cluster) {
				t.Helper()
				calls, waits := c.next()
				require.NotContains(t, calls, "c1")
				require.Equal(t, tt.code, waits["c1"])
			}
			c := running(t, 3, 0)
			tt.arrange(c)
			_, err := plan.SurveyEtcd(c.Input)
			require.ErrorContains(t, err, "could not be installed again", "a recovery is refused")

			c.Machines[1].Host.Evict = true
			requireHeld(c)

			c = recovering(t, fleet.OldEtcdSaved)
			old := c.Machine("c1")
			old.Member.Operation = &fleet.Operation{Action: fleet.ActionRecover, Last: fleet.Attempt{Boot: "boot"}, Started: c.Now.Add(-time.Second)}
			ofOldEtcd := old.Seen.Config
			tt.arrange(c)
			old.Seen.Config = ofOldEtcd
			requireHeld(c)
		})
	}
}

func TestAHostIsNotReimagedIfItsDiskWouldBeInDoubt(t *testing.T) {
	c := running(t, 1, 1)
	worker := &c.Machines[1]
	worker.Host.Evict = true
	calls, _ := c.next()
	require.Equal(t, fleet.CallDrain, calls[worker.ID])

	worker.Seen.Hardware.Disks = append(worker.Seen.Hardware.Disks, fleet.Disk{Path: "/dev/sdb", Size: 100e9, Serial: "data", Transport: "sata"})
	calls, waits := c.next()
	require.Empty(t, calls)
	require.Equal(t, fleet.WaitDisk, waits[worker.ID])

	c.Intent.Nodes[worker.ID].Deleting = true
	calls, _ = c.next()
	require.Equal(t, fleet.CallDrain, calls[worker.ID], "one that leaves for good needs no disk")
}
