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
