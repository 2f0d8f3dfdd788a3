package client

import (
	"context"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/roostmetal/roost/proto/roost"
)

type (
	// Snapshot is one stored copy of a cluster's etcd.
	Snapshot = roost.Snapshot
	// Snapshots is a list of them, newest first, and where they are kept.
	Snapshots = roost.ListSnapshotsResponse
	// RecoveryRequest asks for a cluster's etcd to be rebuilt.
	RecoveryRequest = roost.RecoverClusterRequest
	// Recovery says what a recovery does.
	Recovery = roost.RecoverClusterResponse
)

// TakeSnapshot returns once the snapshot is stored and has been read back.
func (c *Client) TakeSnapshot(ctx context.Context, cluster string) (*Snapshot, error) {
	return roost.NewSnapshotServiceClient(c.conn).TakeSnapshot(ctx, &roost.TakeSnapshotRequest{Cluster: cluster})
}

// ListSnapshots includes those of deleted clusters. An empty name lists every cluster's.
func (c *Client) ListSnapshots(ctx context.Context, cluster string) (*Snapshots, error) {
	return roost.NewSnapshotServiceClient(c.conn).ListSnapshots(ctx, &roost.ListSnapshotsRequest{Cluster: cluster})
}

// RecoverCluster starts a cluster's etcd again, from a surviving member or a snapshot. Ask for a dry
// run first, show its Consequences, and pass on its Lost, and its Digest as Shown, as consent. It
// returns once the survivors' data is saved and the recovery is stored.
func (c *Client) RecoverCluster(ctx context.Context, request *RecoveryRequest) (*Recovery, error) {
	return roost.NewSnapshotServiceClient(c.conn).RecoverCluster(ctx, request)
}

// AbortRecovery calls off a recovery. It fails once that has begun to change machines.
func (c *Client) AbortRecovery(ctx context.Context, cluster string) error {
	_, err := roost.NewSnapshotServiceClient(c.conn).AbortRecovery(ctx, &roost.AbortRecoveryRequest{Cluster: cluster})
	return err
}

// ReleaseDiskKey lets whoever holds a machine's encrypted disk unlock it, for a while. A zero time
// withdraws that. It needs the Admin role.
func (c *Client) ReleaseDiskKey(ctx context.Context, machineID string, validFor time.Duration) error {
	_, err := roost.NewDiskKeyServiceClient(c.conn).ReleaseDiskKey(ctx, &roost.ReleaseDiskKeyRequest{MachineId: machineID, ValidFor: durationpb.New(validFor)})
	return err
}
