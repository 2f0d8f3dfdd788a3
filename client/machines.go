package client

import (
	"context"
	"iter"
	"math"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/roostmetal/roost/proto/omni/management"
	"github.com/roostmetal/roost/proto/roost"
)

// RebootStatus is how a machine's latest reboot request stands. It is the spec of
// resource.RebootStatuses, which can be watched.
type RebootStatus = roost.RebootStatusSpec

// RebootOptions describes a reboot request.
type RebootOptions struct {
	// RequestedAt names the request, so that a caller with no memory can repeat it: one that is no
	// newer than the machine's latest changes nothing. The zero value joins a request that is still
	// open, or else is now.
	RequestedAt time.Time
	// ExpiresAfter is how long the reboot may wait to start. The zero value is an hour.
	ExpiresAfter time.Duration
}

// Reboot asks for a cluster member to be drained and rebooted once its locks, its set's budget and
// etcd's quorum allow. It returns when the request is stored.
func (c *Client) Reboot(ctx context.Context, machineID string, options RebootOptions) (*RebootStatus, error) {
	request := &roost.RebootRequest{MachineId: machineID, ExpiresAfter: durationpb.New(options.ExpiresAfter)}
	if !options.RequestedAt.IsZero() {
		request.RequestedAt = timestamppb.New(options.RequestedAt)
	}
	return roost.NewRebootServiceClient(c.conn).Reboot(ctx, request)
}

// CancelReboot withdraws a request. It fails with a conflict if the machine has been told already.
func (c *Client) CancelReboot(ctx context.Context, machineID string) (*RebootStatus, error) {
	return roost.NewRebootServiceClient(c.conn).CancelReboot(ctx, &roost.CancelRebootRequest{MachineId: machineID})
}

// Rebooted reports whether the request made at this time is done. The status may be nil.
func Rebooted(status *RebootStatus, requestedAt time.Time) bool {
	return status.GetServed() != nil && !status.GetServed().AsTime().Before(requestedAt)
}

// Reinstall consents to wiping a quarantined machine, or a member that came back in maintenance
// mode, and says what will happen. Any other machine is refused.
func (m Management) Reinstall(ctx context.Context, machineID string) (outcome string, err error) {
	reply, err := m.roost.Reinstall(ctx, &roost.ReinstallRequest{MachineId: machineID})
	return reply.GetOutcome(), err
}

// ResetNodeUniqueToken lets a machine that has lost its unique token take up its identity again.
// It needs the Admin role.
func (m Management) ResetNodeUniqueToken(ctx context.Context, machineID string) error {
	_, err := m.service.ResetNodeUniqueToken(ctx, &management.ResetNodeUniqueTokenRequest{Id: machineID})
	return err
}

// ApproveMachines vouches for machines, so that clusters may take them. It needs the Admin role,
// and approves none if one is unknown.
func (m Management) ApproveMachines(ctx context.Context, machineIDs ...string) error {
	_, err := m.roost.ApproveMachines(ctx, &roost.ApproveMachinesRequest{MachineIds: machineIDs})
	return err
}

// MachineConfig returns the Talos config that a cluster member should have. Only an Admin may
// see its secrets.
func (m Management) MachineConfig(ctx context.Context, machineID string, showSecrets bool) ([]byte, error) {
	reply, err := m.roost.MachineConfig(ctx, &roost.MachineConfigRequest{MachineId: machineID, ShowSecrets: showSecrets})
	return reply.GetConfig(), err
}

// AllLines asks MachineLogs for everything that the server has kept.
const AllLines = -1

// MachineLogs yields the last tail lines of a machine's kernel log, and with follow the later
// ones too. Each is a JSON object and a newline.
func (m Management) MachineLogs(ctx context.Context, machineID string, tail int, follow bool) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		request := &management.MachineLogsRequest{MachineId: machineID, Follow: follow, TailLines: int32(max(AllLines, min(tail, math.MaxInt32)))}
		for line, err := range replies(m.service.MachineLogs(ctx, request)) {
			if !yield(line.GetBytes(), err) {
				return
			}
		}
	}
}

// ReleaseDiskKey lets whoever holds a machine's encrypted disk unlock it, for a while. A zero time
// withdraws that. It needs the Admin role.
func (c *Client) ReleaseDiskKey(ctx context.Context, machineID string, validFor time.Duration) error {
	_, err := roost.NewDiskKeyServiceClient(c.conn).ReleaseDiskKey(ctx, &roost.ReleaseDiskKeyRequest{MachineId: machineID, ValidFor: durationpb.New(validFor)})
	return err
}
