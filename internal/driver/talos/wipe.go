package talos

import (
	"context"
	"path"

	"google.golang.org/grpc"

	"github.com/roostmetal/roost/proto/talos/machine"
	"github.com/roostmetal/roost/proto/talos/storage"
)

// WipeDisk erases the partition table and signatures of a disk that is not in use, or overwrites
// all of it. It returns when that is done, which can take hours.
func WipeDisk(ctx context.Context, n Node, device string, zeroes bool) error {
	disk := &storage.BlockDeviceWipeDescriptor{Device: path.Base(device)}
	if zeroes {
		disk.Method = storage.BlockDeviceWipeDescriptor_ZEROES
	}
	return wipe(ctx, n, disk)
}

// WipeSystemDisk erases the partition table and signatures of the disk that a machine in maintenance
// mode is installed on. Talos goes on running from memory and still takes itself for installed, so
// the caller must end that boot.
//
// Reset cannot do this. In maintenance mode it answers OK, and from Talos 1.13 it then does nothing.
func WipeSystemDisk(ctx context.Context, n Node, device string) error {
	return wipe(ctx, n, &storage.BlockDeviceWipeDescriptor{Device: path.Base(device), SkipVolumeCheck: true})
}

func wipe(ctx context.Context, n Node, disk *storage.BlockDeviceWipeDescriptor) error {
	request := &storage.BlockDeviceWipeRequest{Devices: []*storage.BlockDeviceWipeDescriptor{disk}}
	_, err := storage.NewStorageServiceClient(n.Conn()).BlockDeviceWipe(ctx, request)
	return outcome(err)
}

// Shutdown has a configured machine drain its Node and power off. It returns before the work starts.
func Shutdown(ctx context.Context, n Node) error {
	_, err := machine.NewMachineServiceClient(n.Conn()).Shutdown(ctx, &machine.ShutdownRequest{})
	return outcome(err)
}

// ResetPartitions wipes the system volumes with these labels and reboots. It neither drains nor leaves etcd.
func ResetPartitions(ctx context.Context, conn grpc.ClientConnInterface, labels []string) error {
	request := &machine.ResetRequest{Reboot: true, Mode: machine.ResetRequest_SYSTEM_DISK}
	for _, label := range labels {
		request.SystemPartitionsToWipe = append(request.SystemPartitionsToWipe, &machine.ResetPartitionSpec{Label: label, Wipe: true})
	}
	_, err := machine.NewMachineServiceClient(conn).Reset(ctx, request)
	return outcome(err)
}
