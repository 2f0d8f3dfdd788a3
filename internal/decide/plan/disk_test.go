package plan

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/model/fleet"
)

func TestADataDiskThatOutlivesTheSystemDiskMustBeNamed(t *testing.T) {
	installed := &fleet.Hardware{Disks: []fleet.Disk{
		{Path: "/dev/sda", Size: 256e9, Transport: "sata", Serial: "SYSTEM", System: true},
		{Path: "/dev/sdb", Size: 256e9, Transport: "sata", Serial: "DATA"},
	}}
	installed.RememberDisks(nil)
	left := &fleet.Hardware{Disks: []fleet.Disk{{Path: "/dev/sda", Size: 256e9, Transport: "sata", Serial: "DATA"}}}
	require.True(t, Installable(left), "as it would be if it were new")
	left.RememberDisks(installed)

	require.False(t, Installable(left))
	for _, rule := range []string{"", "type=ssd", "serial!=SYSTEM"} {
		_, wait := chooseDisk("m", left, rule)
		require.NotNil(t, wait, rule)
		require.Contains(t, wait.Message, "was a data disk")
	}
	disk, wait := chooseDisk("m", left, "serial=DATA")
	require.Nil(t, wait)
	require.Equal(t, "DATA", disk.Serial)
}
