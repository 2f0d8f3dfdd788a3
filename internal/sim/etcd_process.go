package sim

import (
	"fmt"

	"github.com/roostmetal/roost/internal/sim/kubeapi"
	"github.com/roostmetal/roost/internal/sim/lan"
	"github.com/roostmetal/roost/internal/sim/nodeconfig"
)

// etcdProcess is how Talos runs etcd. It is fixed when the service starts, at boot or by Bootstrap:
// no change of the config restarts etcd.
type etcdProcess struct {
	// minor is 6 for etcd 3.6.
	minor int
	name  string
	// badFlag makes the process exit each time that it is started.
	badFlag error
	// forcesNew is --force-new-cluster, until this start has acted on it.
	forcesNew bool
}

// prepareEtcd fixes the process, and reports whether there is one. Until an address is in etcd's
// subnets the service waits, and so still follows the config. Locked.
func (b *boot) prepareEtcd() bool {
	e := &b.services.etcd
	if e.process != nil {
		return true
	}
	var section nodeconfig.Etcd
	if b.active.Cluster.Etcd != nil {
		section = *b.active.Cluster.Etcd
	}
	if !section.MayUse(b.host().Address) {
		return false
	}
	e.process = &etcdProcess{
		minor: section.Minor(b.image.Version), name: b.hostname(),
		badFlag: section.CheckFlags(b.image.Version), forcesNew: section.ForcesNewCluster(),
	}
	return true
}

// forceNewCluster makes the local member the only one of a cluster that has its data. It keeps its
// ID. The others know nothing of that, and to them it stays down. Locked.
func (b *boot) forceNewCluster(tx *lan.Tx) {
	data := b.etcdData()
	old, _ := tx.Etcd(data.Cluster.ID)
	self, listed := old.Member(data.Member)
	if !listed || len(old.Members) == 1 {
		return
	}
	objects := kubeapi.Store{Etcd: old.ID}.Dump(tx)
	old.Edit(self.ID, func(m *lan.Member) { m.Machine, m.Up, m.Wiped = "", false, true })
	tx.SaveEtcd(old)
	alone := lan.Etcd{ID: lan.NewID(), Members: []lan.Member{self}, Leader: self.ID, Minor: old.Minor, RealAPIServer: old.RealAPIServer}
	if old.HasQuorum() {
		b.violate(tx, Violation{Kind: SecondEtcdCluster, Etcd: alone.ID, Call: "--force-new-cluster"})
	}
	b.becomeMember(tx, alone, self.ID)
	kubeapi.Store{Etcd: alone.ID}.Restore(tx, objects)
}

// exitsOn says why the process does not run in a cluster of this minor, or returns nil.
func (p *etcdProcess) exitsOn(clusterMinor int) error {
	switch {
	case p.badFlag != nil:
		return p.badFlag
	case p.minor < clusterMinor:
		return fmt.Errorf("invalid downgrade; server version 3.%d is lower than determined cluster version 3.%d", p.minor, clusterMinor)
	}
	return nil
}

// exitsOnSnapshot is exitsOn for restored data. Only from 3.6 does etcd look at the version of that.
func (p *etcdProcess) exitsOnSnapshot(storageMinor int) error {
	if p.minor >= 6 && p.minor < storageMinor {
		return fmt.Errorf("failed to validate schema: version 3.%d.0 is not supported", storageMinor)
	}
	return nil
}
