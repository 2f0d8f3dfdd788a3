package client

import (
	"context"
	"errors"
	"io"

	"github.com/roostmetal/roost/proto/roost"
)

// Backups describes the scheduled backups of Roost itself, and its last restore.
type Backups = roost.ListBackupsResponse

// CreateBackup writes a backup of Roost's own state, encrypted under the server's master key. After
// an error, what was written is of no use. It needs the Admin role.
func (c *Client) CreateBackup(ctx context.Context, w io.Writer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for chunk, err := range replies(roost.NewBackupServiceClient(c.conn).CreateBackup(ctx, &roost.CreateBackupRequest{})) {
		if err == nil {
			_, err = w.Write(chunk.Data)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// ListBackups needs the Admin role.
func (c *Client) ListBackups(ctx context.Context) (*Backups, error) {
	return roost.NewBackupServiceClient(c.conn).ListBackups(ctx, &roost.ListBackupsRequest{})
}

// ResumeCluster lets Roost change a cluster that it holds since a restore. Machines that differ
// from what is declared are then reconfigured, upgraded or reset.
func (c *Client) ResumeCluster(ctx context.Context, cluster string) error {
	_, err := roost.NewBackupServiceClient(c.conn).ResumeCluster(ctx, &roost.ResumeClusterRequest{Cluster: cluster})
	return err
}

// HeldUpgrade is an upgrade that waits for its snapshot of etcd.
type HeldUpgrade = roost.SkipUpgradeSnapshotResponse

// HeldUpgrade returns the upgrade of a cluster that waits for a snapshot, and fails if none does.
func (c *Client) HeldUpgrade(ctx context.Context, cluster string) (*HeldUpgrade, error) {
	return roost.NewBackupServiceClient(c.conn).SkipUpgradeSnapshot(ctx, &roost.SkipUpgradeSnapshotRequest{Cluster: cluster})
}

// SkipUpgradeSnapshot lets the upgrade that HeldUpgrade named begin without a snapshot. It fails if
// another one waits by now.
func (c *Client) SkipUpgradeSnapshot(ctx context.Context, cluster, upgrade string) error {
	if upgrade == "" {
		return errors.New("name the upgrade, as HeldUpgrade does")
	}
	_, err := roost.NewBackupServiceClient(c.conn).SkipUpgradeSnapshot(ctx, &roost.SkipUpgradeSnapshotRequest{Cluster: cluster, Upgrade: upgrade})
	return err
}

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
