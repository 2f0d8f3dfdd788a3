package intent

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/internal/state/snapshot"
	"github.com/roostmetal/roost/internal/state/store"
)

// manualWindow is how far from its time an EtcdManualBackup may be written, and for how long it is tried.
const manualWindow = 10 * time.Minute

// SnapshotInterval is zero for a cluster with no scheduled snapshots.
func SnapshotInterval(r store.Reader, name string) time.Duration {
	cluster := clusters.Get(r, name)
	if schedule := resource.Clusters.Spec(cluster).GetBackupConfiguration(); schedule.GetEnabled() && !leaving(cluster) {
		return max(0, schedule.GetInterval().AsDuration())
	}
	return 0
}

// SnapshotAsked returns the time of a cluster's EtcdManualBackup, or zero if none is in force.
func SnapshotAsked(r store.Reader, name string, now time.Time) time.Time {
	request := store.Resources(resource.EtcdManualBackups.Type).Get(r, name)
	if request == nil {
		return time.Time{}
	}
	// With a slow clock, an older snapshot would pass for the one that was asked for.
	at := slices.MaxFunc([]time.Time{resource.EtcdManualBackups.Spec(request).GetBackupAt().AsTime(), request.Updated}, time.Time.Compare)
	if now.Sub(at) > manualWindow {
		return time.Time{}
	}
	return at.Truncate(time.Millisecond)
}

// NeedsSnapshot reports whether some cluster has yet to start from a snapshot.
func NeedsSnapshot(r store.Reader, ref fleet.SnapshotRef) bool {
	for _, cluster := range store.Clusters.All(r) {
		if planned := cluster.PlannedRecovery; planned != nil && planned.Snapshot == ref {
			return true
		}
		for _, from := range []*fleet.SnapshotRef{cluster.Recovery, restoreOf(sets.Get(r, resource.ControlPlanesID(cluster.Name)))} {
			if from != nil && *from == ref && !cluster.Bootstrapped {
				return true
			}
		}
	}
	return false
}

func restoreOf(set *resource.Resource) *fleet.SnapshotRef {
	if spec := resource.MachineSets.Spec(set).GetBootstrapSpec(); spec != nil {
		return &fleet.SnapshotRef{ClusterUUID: spec.ClusterUuid, Name: spec.Snapshot}
	}
	return nil
}

// restore is the snapshot that an edit gives a cluster to start from.
type restore struct {
	header *fleet.SnapshotHeader
	err    error
}

// newRestore returns nil unless a write to a set gives it another bootstrapSpec.
func (e *Edit) newRestore(before, set *resource.Resource) *restore {
	ref, old := restoreOf(set), restoreOf(before)
	unchanged := ref != nil && old != nil && *old == *ref
	if ref == nil || unchanged {
		return nil
	}
	if e.restores[set.ID] == nil {
		found := new(restore)
		switch library := e.editor.Snapshots; {
		case library == nil:
			found.err = snapshot.ErrNoPlace
		case e.thorough:
			found.header, found.err = library.Check(*ref)
		default:
			found.header, found.err = library.Checked(*ref)
		}
		e.restores[set.ID] = found
	}
	return e.restores[set.ID]
}

// RestoresFrom names the clusters whose data and keys the edit copies.
func (e *Edit) RestoresFrom() []string {
	names := map[string]bool{}
	for _, change := range e.Changes {
		if from := e.newRestore(change.Before, change.After); from != nil && from.err == nil {
			names[from.header.Cluster] = true
		}
	}
	return slices.Sorted(maps.Keys(names))
}

func (e *Edit) checkBootstrapSpec(before, r *resource.Resource) {
	from, name := e.newRestore(before, r), clusterOf(r)
	if from == nil {
		return
	}
	state := store.Clusters.Get(e.tx, name)
	kubernetes, _ := version.Parse(resource.Clusters.Spec(clusters.Get(e.tx, name)).GetKubernetesVersion())
	switch {
	case !r.Labels.Has(resource.LabelControlPlane):
		e.refuse(r, "only the control planes have a bootstrapSpec", "move it there")
	case state != nil && etcdStarted(state):
		e.refuse(r, "bootstrapSpec is for a new cluster, and this one has started its etcd",
			fmt.Sprintf("leave it as it was; `roost cluster recover %s --snapshot NAME` takes a running cluster back", name))
	case from.err != nil:
		e.refuse(r, "bootstrapSpec: "+from.err.Error(), "`roost cluster snapshot list` shows the UUIDs and names")
	case started(e.tx, name) && !decrypts(state.Secrets, from.header):
		e.refuse(r, "bootstrapSpec comes too late: machines already have keys that cannot read the snapshot",
			"delete the cluster, and create it together with its bootstrapSpec")
	case kubernetes.Minor < from.header.Kubernetes.Minor || kubernetes.Minor > from.header.Kubernetes.Minor+1:
		e.refuse(r, fmt.Sprintf("bootstrapSpec names a snapshot of Kubernetes %s, which %s cannot safely read", from.header.Kubernetes, kubernetes),
			fmt.Sprintf("restore it with %s, and upgrade afterwards", from.header.Kubernetes))
	}
}

func etcdStarted(cluster *fleet.Cluster) bool { return cluster.Bootstrapped || cluster.Recovery != nil }

// decrypts reports whether a cluster with these secrets can read the Secrets in a snapshot.
func decrypts(secrets *config.Secrets, header *fleet.SnapshotHeader) bool {
	ours, theirs := secrets.Kubernetes, header.Secrets.Kubernetes
	return ours.SecretboxEncryptionSecret == theirs.SecretboxEncryptionSecret && ours.AESCBCEncryptionSecret == theirs.AESCBCEncryptionSecret
}

// inheritSecrets gives a new cluster the Kubernetes keys that its snapshot's content depends on. It
// keeps its own identity and its own authorities for Talos and etcd, so that its machines can never
// join the cluster that the snapshot is of, which may still run.
func (e *Edit) inheritSecrets(cluster *fleet.Cluster) {
	from := e.restores[resource.ControlPlanesID(cluster.Name)]
	if from == nil || from.err != nil || decrypts(cluster.Secrets, from.header) {
		return
	}
	secrets, old := *cluster.Secrets, from.header.Secrets
	secrets.Kubernetes = old.Kubernetes
	secrets.Certs.Kubernetes, secrets.Certs.Aggregator, secrets.Certs.ServiceAccount = old.Certs.Kubernetes, old.Certs.Aggregator, old.Certs.ServiceAccount
	// What was rendered for it so far is cached under its UUID.
	cluster.Secrets, cluster.UUID = &secrets, uuid.NewString()
}

func (e *Edit) checkSnapshotInterval(r *resource.Resource) {
	if schedule := resource.Clusters.Spec(r).GetBackupConfiguration(); schedule.GetEnabled() && schedule.GetInterval().AsDuration() < time.Second {
		e.refuse(r, "its backup interval is missing or below a second", "give one such as 1h")
	} else if schedule.GetEnabled() && e.editor.Snapshots != nil {
		if _, err := e.editor.Snapshots.Shelf(); err != nil {
			e.warn(r, "no snapshots can be taken yet: "+err.Error(), "")
		}
	}
}

func (e *Edit) checkManualBackup(_, r *resource.Resource) {
	cluster := store.Clusters.Get(e.tx, r.ID)
	switch at := resource.EtcdManualBackups.Spec(r).GetBackupAt(); {
	case cluster == nil:
		e.refuse(r, "is not named after a cluster", "`roost get clusters` lists them")
	case !cluster.Bootstrapped:
		e.refuse(r, "the cluster's etcd has yet to start", fmt.Sprintf("wait for `roost cluster status %s`", r.ID))
	case at == nil || e.now.Sub(at.AsTime()).Abs() > manualWindow:
		e.refuse(r, "backupat is missing, or over ten minutes from now", fmt.Sprintf("give the present time, or run `roost cluster snapshot create %s`", r.ID))
	}
}

func (e *Edit) checkBucket(_, r *resource.Resource) {
	if r.ID != resource.EtcdBackupS3ConfigID {
		e.refuse(r, "has another ID than the one that counts", "call it "+resource.EtcdBackupS3ConfigID)
	}
	if _, err := snapshot.OpenBucket(r); err != nil {
		e.refuse(r, err.Error(), "give bucket and endpoint, and accesskeyid and secretaccesskey unless the server has a role")
	}
}
