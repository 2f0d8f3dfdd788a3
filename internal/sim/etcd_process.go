package sim

import (
	"fmt"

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
	e.process = &etcdProcess{minor: section.Minor(b.image.Version), name: b.hostname(), badFlag: section.CheckFlags(b.image.Version)}
	return true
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
