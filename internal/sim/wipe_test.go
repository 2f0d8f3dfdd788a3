package sim_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/proto/talos/common"
	pb "github.com/roostmetal/roost/proto/talos/machine"
	"github.com/roostmetal/roost/proto/talos/storage"
)

// installedInMaintenance returns a machine that was installed with a Talos version, and then reset.
func installedInMaintenance(l *lab, talos string) node {
	n := l.configured(1, sim.Options{TalosVersion: talos}, spec{})[0]
	boots := n.State().Boots
	n.reset(false)
	n.awaitBoot(boots+1, sim.StageMaintenance)
	require.Equal(l.t, talos, n.State().Version)
	return n
}

func TestResetInMaintenanceRunsNoSequence(t *testing.T) {
	for _, c := range []struct {
		talos, lost string
		wipes       bool
	}{{"v1.12.6", "shutdown", true}, {"v1.13.9", "reset", false}, {"v1.14.0", "reset", false}} {
		t.Run(c.talos, func(t *testing.T) {
			l := newLab(t)
			n := installedInMaintenance(l, c.talos)
			must(n.insecure().Reset(l.ctx, &pb.ResetRequest{Mode: pb.ResetRequest_SYSTEM_DISK}))
			require.Equal(t, c.wipes, n.State().InstalledDisk == nil)
			l.awaitFailure(common.Code_LOCKED, c.lost)
			require.Equal(t, sim.StageMaintenance, n.State().Stage)
		})
	}
}

func TestTheSystemDiskIsWipedOnlyInMaintenanceAndWithoutTheVolumeCheck(t *testing.T) {
	l := newLab(t)
	wipe := func(c client, skipVolumeCheck bool) error {
		device := &storage.BlockDeviceWipeDescriptor{Device: "sda", SkipVolumeCheck: skipVolumeCheck}
		return errorOf(storage.NewStorageServiceClient(c.conn).BlockDeviceWipe(l.ctx, &storage.BlockDeviceWipeRequest{Devices: []*storage.BlockDeviceWipeDescriptor{device}}))
	}
	n := l.configured(1, sim.Options{TalosVersion: "v1.13.9"}, spec{})[0]
	requireCode(t, codes.FailedPrecondition, wipe(n.admin(), true))

	boots := n.State().Boots
	n.reset(false)
	n.awaitBoot(boots+1, sim.StageMaintenance)
	requireCode(t, codes.FailedPrecondition, wipe(n.insecure(), false))
	require.NoError(t, wipe(n.insecure(), true))
	require.Nil(t, n.State().InstalledDisk)
	n.insecure() // it still answers over its link
	require.Equal(t, boots+1, n.State().Boots)
}
