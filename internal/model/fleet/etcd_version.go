package fleet

import (
	"cmp"
	"fmt"

	"github.com/roostmetal/roost/internal/model/version"
)

// EtcdData returns the version of a cluster's etcd data, or zero if it has none or that is not
// known. etcd raises it as soon as every member runs a newer minor, and never lowers it unasked.
// So it is that of the oldest member, not counting one that may have left.
func EtcdData(members []*Member) version.Etcd {
	var oldest version.Etcd
	for _, m := range members {
		leaving := m.Operation != nil && m.Operation.Action == ActionRemove
		holdsData := m.ControlPlane && m.EtcdID != 0 && m.OldEtcd == "" && !leaving
		if ran := version.Etcd(m.EtcdMinor); holdsData && ran != 0 {
			oldest = min(ran, cmp.Or(oldest, ran))
		}
	}
	return oldest
}

// EtcdStart is an etcd that a control plane would start.
type EtcdStart struct {
	Talos version.Version
	// PinnedImage is empty for Talos's own etcd.
	PinnedImage string
	// Data is the version that it would start on, which FromSnapshot says is a snapshot's.
	Data         version.Etcd
	FromSnapshot bool
}

// Obstacle says why that etcd would not start, or returns nil.
func (s EtcdStart) Obstacle() *Wait {
	runs := version.EtcdOf(s.Talos, s.PinnedImage)
	subject, remedy := fmt.Sprintf("Talos %s", s.Talos), fmt.Sprintf("use Talos 1.%d or later", s.Data.OldestTalos())
	if s.PinnedImage != "" {
		subject, remedy = "cluster.etcd.image", fmt.Sprintf("pin etcd %s or later", s.Data)
	}
	wait := &Wait{Code: WaitEtcdVersion, Remedy: remedy}
	switch oldest, newest := version.EtcdRange(s.Talos); {
	case runs == 0:
		return nil
	case runs < s.Data && s.FromSnapshot:
		wait.Message = fmt.Sprintf("%s has etcd %s, which cannot be started from a snapshot of etcd %s", subject, runs, s.Data)
	case runs < s.Data:
		wait.Message = fmt.Sprintf("%s has etcd %s, which does not start on this cluster's data: every control plane has run etcd %s", subject, runs, s.Data)
		wait.Remedy += "; to go back, restore a snapshot from before the upgrade into a new cluster"
	case runs < oldest || runs > newest:
		wait.Message = fmt.Sprintf("%s has etcd %s, which lacks flags that Talos %s starts it with", subject, runs, s.Talos)
		wait.Remedy = fmt.Sprintf("with this Talos use etcd %s or %s", oldest, newest)
	default:
		return nil
	}
	return wait
}
