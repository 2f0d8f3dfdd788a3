package talos

import (
	"context"

	"google.golang.org/grpc"

	"github.com/roostmetal/roost/proto/talos/machine"
)

// ResetPartitions wipes the system volumes with these labels and reboots. It neither drains nor leaves etcd.
func ResetPartitions(ctx context.Context, conn grpc.ClientConnInterface, labels []string) error {
	request := &machine.ResetRequest{Reboot: true, Mode: machine.ResetRequest_SYSTEM_DISK}
	for _, label := range labels {
		request.SystemPartitionsToWipe = append(request.SystemPartitionsToWipe, &machine.ResetPartitionSpec{Label: label, Wipe: true})
	}
	_, err := machine.NewMachineServiceClient(conn).Reset(ctx, request)
	return outcome(err)
}
