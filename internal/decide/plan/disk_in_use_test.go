package plan_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/model/fleet"
)

func TestADiskInUseIsWrittenOnlyWithConsent(t *testing.T) {
	used := fleet.Disk{Path: "/dev/sdb", Size: 2e12, Serial: "used", Transport: "sata", Contents: []fleet.Content{{Format: "zfs", Label: "tank"}}}
	volume := func(match string) string {
		return "{apiVersion: v1alpha1, kind: UserVolumeConfig, name: data, provisioning: {minSize: 1GB, diskSelector: {match: '" + match + "'}}}"
	}
	beside := []fleet.Disk{oneDisk[0], used}
	for name, tt := range map[string]struct {
		disks       []fleet.Disk
		rule, patch string
		byHand      bool
		// waits is a part of the wait's message, and empty if the install goes ahead.
		waits string
	}{
		"the only disk":            {disks: []fleet.Disk{used}, waits: `/dev/sdb (zfs, "tank")`},
		"named by its serial":      {disks: beside, rule: "serial=used", waits: "zfs"},
		"chosen by a patch":        {disks: beside, patch: "machine: {install: {disk: /dev/sdb}}", waits: "zfs"},
		"unreadable":               {disks: []fleet.Disk{{Path: "/dev/sda", Size: 1e12, Unread: true}}, waits: "could not read"},
		"taken by a volume":        {disks: beside, rule: "serial=os", patch: volume("!system_disk && disk.size > 1u * TB"), waits: "UserVolumeConfig data"},
		"maybe taken by a volume":  {disks: beside, rule: "serial=os", patch: volume("disk.io_size > 0u"), waits: "UserVolumeConfig data"},
		"taken by machine.disks":   {disks: beside, rule: "serial=os", patch: "machine: {disks: [{device: /dev/sdb, partitions: [{mountpoint: /var/a}]}]}", waits: "machine.disks"},
		"a nameless data disk":     {disks: []fleet.Disk{{Path: "/dev/vda", Size: 1e12, Data: true}}, byHand: true, waits: "was a data disk"},
		"left alone by the config": {disks: beside, rule: "serial=os", patch: volume(`glob("nvme*", disk.transport)`)},
		"booted by a person":       {disks: []fleet.Disk{used}, byHand: true},
	} {
		t.Run(name, func(t *testing.T) {
			c := unbuilt(t, 1, 0)
			m := &c.Machines[0]
			m.Seen.Hardware.Disks, m.Host.Guarded, c.Intent.Nodes[m.ID].DiskRule = tt.disks, !tt.byHand, tt.rule
			if tt.patch != "" {
				c.patch(tt.patch)
			}
			if tt.waits != "" {
				forecast := plan.Foresee(c.Input)
				require.Empty(t, forecast.Steps)
				require.Equal(t, fleet.WaitDiskInUse, forecast.Waits[0].Code, forecast.Waits[0].Message)
				require.Contains(t, forecast.Waits[0].Message, tt.waits)
				m.Host.Consented = []string{tt.disks[len(tt.disks)-1].Fingerprint()}
				require.Contains(t, forecast.Waits[0].Remedy, m.Host.Consented[0])
			}
			calls, waits := c.next()
			require.Equal(t, fleet.CallInstall, calls[m.ID], waits)
		})
	}

	t.Run("a new volume of a member", func(t *testing.T) {
		c := running(t, 1, 1)
		m := &c.Machines[0]
		m.Seen.Hardware.Disks[0].Own = true
		m.Seen.Hardware.Disks, m.Host.Guarded = append(m.Seen.Hardware.Disks, used), true
		c.patch(volume("!system_disk"))
		calls, waits := c.next()
		require.Equal(t, fleet.WaitDiskInUse, waits[m.ID])
		require.Equal(t, map[string]fleet.Call{"w0000": fleet.CallApply}, calls, "the others go ahead")
	})
}
