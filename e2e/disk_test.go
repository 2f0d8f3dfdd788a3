package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/sim"
)

func (l *lab) bootWithDisks(disks ...sim.Disk) *sim.Machine {
	l.t.Helper()
	return l.bootWith(sim.Options{Hardware: sim.Hardware{Disks: disks}})[0]
}

// requireOnlyWritten checks every write in a machine's life.
func requireOnlyWritten(t *testing.T, m *sim.Machine, serial string) {
	t.Helper()
	writes := m.State().DiskWrites
	require.NotEmpty(t, writes)
	for _, write := range writes {
		require.Equal(t, serial, write.Disk.Serial, write.What)
	}
}

func TestUnfitDisksAreNeverChosen(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	// Every machine also has a CD-ROM and a loop device. The unfit disks come first and are larger.
	stick, sealed := sim.Disk{Transport: "usb", Size: 512e9}, sim.Disk{ReadOnly: true, Size: 512e9}
	fit, unfit := l.bootWithDisks(stick, sealed, sim.Disk{Serial: "SYSTEM", Size: 64e9}), l.bootWithDisks(stick, sealed)
	c := cluster{controlPlanes: machines{fit}, workers: machines{unfit}}
	l.sync(c)
	l.until("the control plane is ready", func() bool { return fit.State().Ready })
	requireOnlyWritten(t, fit, "SYSTEM")
	require.Contains(t, l.awaitWait(name, fleet.WaitDisk, unfit).Message, "none of its disks is fit")
	require.Equal(t, sim.Counts{Boots: 1}, unfit.State().Counts)

	c.onWorkers = "install: {diskSelector: {transport: usb}}"
	l.converge(c)
	require.Equal(t, "usb", unfit.State().InstalledDisk.Transport)
}

func TestDisksAreChosenByIdentity(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	data := sim.Disk{Size: 4000e9, Rotational: true}
	bySerial := l.bootWithDisks(sim.Disk{}, sim.Disk{Serial: "SYSTEM"}, sim.Disk{})
	byWWID := l.bootWithDisks(sim.Disk{}, sim.Disk{Serial: "SYSTEM", WWID: "naa.5000c500a1b2c3d4"})
	byRule := l.bootWithDisks(data, sim.Disk{Serial: "SYSTEM", Size: 480e9}, data, sim.Disk{Size: 100e9})
	// This one's names change after Roost has chosen, while the installer is being fetched.
	late := l.bootWith(sim.Options{Speed: 4, Hardware: sim.Hardware{Disks: []sim.Disk{data, {Serial: "SYSTEM", Size: 480e9}}}})[0]
	c := cluster{
		controlPlanes: machines{bySerial}, workers: machines{byWWID, byRule, late},
		onWorkers: `install: {diskSelector: {type: ssd, size: ">= 400GB, < 1TB"}}`,
		documents: []string{
			machineDocument(bySerial.UUID(), "install: {diskSelector: {serial: SYSTEM}}"),
			machineDocument(byWWID.UUID(), "install: {diskSelector: {wwid: naa.5000c500a1b2c3d4}}"),
		},
	}
	for _, step := range l.plan(c).Steps {
		if step.Action == "install" {
			require.Regexp(t, `/dev/sdb .*serial SYSTEM`, step.Wipes)
		}
	}
	for _, m := range l.all.without(late) {
		m.ShuffleDisks()
	}
	l.sync(c)
	l.until("the last machine has its config", func() bool { return late.State().Applies > 0 })
	late.ShuffleDisks()
	l.verify(c)
	for _, m := range l.all {
		require.NotEqual(t, "sdb", m.State().InstalledDisk.Name)
		m.ShuffleDisks()
	}

	// Neither an upgrade nor a reset strays to a data disk.
	c.talos = "v1.12.7"
	l.converge(c)
	l.dissolve(name, l.all)
	for _, m := range l.all {
		requireOnlyWritten(t, m, "SYSTEM")
	}
}

func TestDoubtAboutTheDiskStopsTheInstall(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	m := l.bootWithDisks(sim.Disk{Serial: "LEFT"}, sim.Disk{Serial: "RIGHT"})
	c := cluster{controlPlanes: machines{m}}
	for _, doubt := range [][2]string{
		{"", "does not guess"},
		{"install: {diskSelector: {type: ssd}}", "matches 2 of its disks"},
		{"install: {diskSelector: {serial: MIDDLE}}", "matches 0 of its disks"},
		{patch("disk", "machine: {install: {disk: /dev/sr0}}"), "/dev/sr0"},
		{patch("disk", "machine: {install: {diskSelector: {model: Simulated*}}}"), "matches 2 of its disks"},
	} {
		c.onControlPlane = doubt[0]
		require.Empty(t, l.plan(c).Steps)
		l.sync(c)
		message := l.awaitWait(name, fleet.WaitDisk, m).Message
		require.Contains(t, message, doubt[1])
		require.Regexp(t, "serial LEFT.*serial RIGHT", message)
		require.Equal(t, sim.Counts{Boots: 1}, m.State().Counts)
	}
	c.onControlPlane = "install: {diskSelector: {serial: RIGHT}}"
	l.converge(c)
	requireOnlyWritten(t, m, "RIGHT")
}

func TestAReinstallSparesADataDiskThatTookTheName(t *testing.T) {
	t.Parallel()
	l := newLab(t, noticeDeaths)
	m := l.bootWithDisks(sim.Disk{Serial: "SYSTEM"}, sim.Disk{Serial: "DATA"})
	c := cluster{controlPlanes: l.boot(1), workers: machines{m}, documents: []string{machineDocument(m.UUID(), "install: {disk: /dev/sda}")}}
	l.converge(c)
	l.wipeByHand(m)
	l.until("its disk is empty and it is off", func() bool { s := m.State(); return s.InstalledDisk == nil && s.Stage == sim.StageOff })
	m.ShuffleDisks()
	m.Reboot()
	l.awaitWait(name, fleet.WaitIdentity, m)
	l.roost("configure", "machine", m.UUID(), "--reset-node-unique-token")
	l.awaitWait(name, fleet.WaitBlank, m)
	l.roost("machine", "reinstall", m.UUID())
	require.Contains(t, l.awaitWait(name, fleet.WaitDisk, m).Message, "/dev/sda, which was a data disk")

	c.documents = []string{machineDocument(m.UUID(), "install: {diskSelector: {serial: SYSTEM}}")}
	l.converge(c)
	requireOnlyWritten(t, m, "SYSTEM")
}
