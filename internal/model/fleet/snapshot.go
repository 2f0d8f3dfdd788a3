package fleet

import (
	"time"

	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/version"
)

// SnapshotRef names a snapshot of a cluster's etcd, as a bootstrapSpec does.
type SnapshotRef struct {
	ClusterUUID string `json:"clusterUUID"`
	Name        string `json:"name"`
}

// Snapshot is a stored one.
type Snapshot struct {
	SnapshotRef
	Cluster string
	Taken   time.Time
	Size    int64
	Kind    SnapshotKind
}

// SnapshotKind is why a snapshot was taken, and the extension of its file. Retention counts each
// kind by itself, so that none pushes out another.
type SnapshotKind string

// The kinds.
const (
	// SnapshotScheduled is also the kind of every file from before manual ones had their own.
	SnapshotScheduled SnapshotKind = ".snapshot"
	// SnapshotManual was asked for by a person or a program.
	SnapshotManual SnapshotKind = ".manual"
	// SnapshotBeforeUpgrade is one that an upgrade waited for.
	SnapshotBeforeUpgrade SnapshotKind = ".upgrade"
	// SnapshotRescued was saved from a member by a recovery. Retention leaves it alone.
	SnapshotRescued SnapshotKind = ".rescued"
)

// SnapshotKinds has them all.
var SnapshotKinds = []SnapshotKind{SnapshotScheduled, SnapshotManual, SnapshotBeforeUpgrade, SnapshotRescued}

// SnapshotHeader is what a snapshot's file holds before etcd's data, so that it outlives its cluster.
type SnapshotHeader struct {
	SnapshotRef
	Cluster    string          `json:"cluster"`
	Machine    string          `json:"machine"`
	Kubernetes version.Version `json:"kubernetes"`
	Secrets    *config.Secrets `json:"secrets"`
	// Etcd is the version of the data, or zero if that was not known.
	Etcd version.Etcd `json:"etcd,omitempty"`
	// Nodes are the names of the members' Nodes, which come back with the data.
	Nodes []string `json:"nodes,omitempty"`
}

// SnapshotState is how a cluster's snapshots stand. It is kept in memory.
type SnapshotState struct {
	// Stored has the newest first.
	Stored  []Snapshot
	Running bool
	// Tried and Error are of the latest attempt.
	Tried time.Time
	Error string
	// Expected is since when the schedule has had an etcd to take snapshots of, or zero.
	Expected time.Time
}

// Latest returns when the newest snapshot was taken, or zero. One from the future, as a wrong clock
// leaves, would stop the schedule, and does not count.
func (s SnapshotState) Latest(now time.Time) time.Time {
	return s.latest(now, func(kind SnapshotKind) bool { return kind != SnapshotRescued })
}

// LatestManual is Latest among the snapshots that somebody asked for.
func (s SnapshotState) LatestManual(now time.Time) time.Time {
	return s.latest(now, func(kind SnapshotKind) bool { return kind == SnapshotManual })
}

func (s SnapshotState) latest(now time.Time, counts func(SnapshotKind) bool) time.Time {
	for _, stored := range s.Stored {
		if counts(stored.Kind) && stored.Taken.Before(now.Add(time.Minute)) {
			return stored.Taken
		}
	}
	return time.Time{}
}

// Late reports whether a scheduled snapshot is overdue by half the interval, or by 15 minutes.
func (s SnapshotState) Late(now time.Time, interval time.Duration) bool {
	due := s.Expected
	if latest := s.Latest(now); !latest.IsZero() {
		due = latest.Add(interval)
	}
	return interval > 0 && !due.IsZero() && now.Sub(due) > min(interval/2, 15*time.Minute)
}

// Software is what an upgrade changes the version of.
type Software string

// The two kinds of upgrade.
const (
	SoftwareTalos      Software = "Talos"
	SoftwareKubernetes Software = "Kubernetes"
)

// Upgrade is a cluster's move to a version.
type Upgrade struct {
	Of Software
	To version.Version
}

func (u Upgrade) String() string { return string(u.Of) + " " + u.To.String() }

// UpgradeOf returns the move to the version that is declared.
func (i *Intent) UpgradeOf(software Software) Upgrade {
	if software == SoftwareTalos {
		return Upgrade{software, i.Talos}
	}
	return Upgrade{software, i.Kubernetes}
}

// Clearance says that an upgrade need not wait for a snapshot of etcd: it has one, none can be
// had, or someone consented to go without.
type Clearance struct {
	To version.Version `json:"to"`
	At time.Time       `json:"at"`
}

// Clearances holds the latest of each kind of upgrade.
type Clearances struct {
	Talos      Clearance `json:"talos,omitzero"`
	Kubernetes Clearance `json:"kubernetes,omitzero"`
}

// Of returns the place of one kind's clearance.
func (c *Clearances) Of(software Software) *Clearance {
	if software == SoftwareTalos {
		return &c.Talos
	}
	return &c.Kubernetes
}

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
