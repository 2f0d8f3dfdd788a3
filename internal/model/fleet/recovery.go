package fleet

import (
	"time"

	"github.com/roostmetal/roost/internal/model/config"
)

// PlannedRecovery is someone's consent to rebuild a cluster's etcd. While it is stored no machine
// has been changed for it, so dropping it is all that an abort takes.
type PlannedRecovery struct {
	// Snapshot is what etcd starts from. With a control plane that keeps its data, it is the copy to fall back on.
	Snapshot SnapshotRef `json:"snapshot"`
	// ControlPlanes are those that the consent covers, in ID order.
	ControlPlanes []Rebuilt `json:"controlPlanes"`
	// RollBack means that etcd worked when this was asked for, so its quorum is no reason to stop.
	RollBack bool `json:"rollBack,omitempty"`
	// NotBefore leaves time for an abort.
	NotBefore time.Time `json:"notBefore"`
	// EtcdCA is the authority that the new etcd gets.
	EtcdCA config.KeyPair `json:"etcdCA"`
}

// Rebuilt is what a recovery does to one control plane.
type Rebuilt struct {
	Machine string `json:"machine"`
	// Lost means that it did not answer, or had lost its config.
	Lost bool     `json:"lost,omitempty"`
	Wipe EtcdWipe `json:"wipe,omitempty"`
}

// EtcdWipe is how a recovery rids a control plane of the old etcd. Talos has no call that only deletes
// etcd's data, so the least that will do depends on the machine and on how etcd stands.
type EtcdWipe string

// The ways, from the most wiped to the least.
const (
	// WipeEphemeral resets STATE and EPHEMERAL, which holds etcd's data and local volumes.
	WipeEphemeral EtcdWipe = ""
	// WipeEtcdPartition resets STATE and ETCD, which Talos 1.14 can give a partition of its own.
	WipeEtcdPartition EtcdWipe = "etcd-partition"
	// WipeByLeaving has it leave a working etcd, which deletes its data, and then resets STATE.
	WipeByLeaving EtcdWipe = "leave"
	// WipeNothing is for the survivor whose data the new etcd goes on with.
	WipeNothing EtcdWipe = "nothing"
)

// Partitions returns the labels of those that the reset wipes.
func (w EtcdWipe) Partitions() []string {
	switch w {
	case WipeEtcdPartition:
		return []string{"STATE", "ETCD"}
	case WipeByLeaving:
		return []string{"STATE"}
	case WipeNothing:
		return nil
	default:
		return []string{"STATE", "EPHEMERAL"}
	}
}

// Reseed is how far a survivor is in starting a new etcd on its own data. etcd's flag for that drops
// every other member at each start, so it must be out of force again before any other joins.
type Reseed string

// The stages. Each ends with a reboot, since Talos never restarts etcd.
const (
	ReseedWithFlag    Reseed = "with-flag"
	ReseedWithoutFlag Reseed = "without-flag"
)

// OldEtcd marks a control plane that may hold the etcd which a recovery has replaced. It counts for
// nothing, and gets no traffic, until it has been reset.
type OldEtcd string

// The marks.
const (
	// OldEtcdLost did not answer when the recovery began.
	OldEtcdLost OldEtcd = "lost"
	// OldEtcdSaved has nothing more to save. No new etcd starts before its reset.
	OldEtcdSaved OldEtcd = "saved"
)
