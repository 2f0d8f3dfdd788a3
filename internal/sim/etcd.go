package sim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/roostmetal/roost/internal/sim/kubeapi"
	"github.com/roostmetal/roost/internal/sim/lan"
	"github.com/roostmetal/roost/internal/sim/pki"
	pb "github.com/roostmetal/roost/proto/talos/machine"
)

const callReset = "Reset"

var (
	errEtcdDown   = errors.New("etcd cannot be reached: connection refused")
	errNoEtcdData = errors.New("this machine is not an etcd member")
)

// etcdService is a control plane's etcd.
type etcdService struct {
	// process is nil until the service starts.
	process *etcdProcess
	// running holds the member ID while the process runs.
	running   lagging[uint64]
	joining   lagging[bool]
	promoting lagging[bool]
	// seen is the cluster from this member's side of any partition.
	seen lan.Etcd
	// failure keeps the service down until the next Bootstrap or boot.
	failure string
	waiting error
	// upload is the snapshot that EtcdRecover stored.
	upload []byte
}

// etcdData is locked.
func (b *boot) etcdData() *etcdData {
	if b.record.System == nil {
		return nil
	}
	return b.record.System.Etcd
}

// restoreEtcd brings membership back from disk when the network has forgotten the cluster. Locked.
func (b *boot) restoreEtcd(tx *lan.Tx) error {
	data := b.etcdData()
	if data == nil || tx.Revision() > 0 || data.Cluster.ClusterID != b.active.Cluster.ID {
		return nil
	}
	tx.SaveEtcd(data.Cluster)
	return kubeapi.Store{Etcd: data.Cluster.ID}.Init(tx)
}

// stepEtcd is locked.
func (b *boot) stepEtcd(tx *lan.Tx) {
	e, delay := &b.services.etcd, b.fleet.work(etcdStartTime)
	wanted := b.wants("etcd") && e.failure == "" && b.prepareEtcd()
	if e.joining.follow(wanted && b.etcdData() == nil && len(b.joinable(tx)) > 0, delay, b.poke) {
		e.waiting = b.joinEtcd(tx, b.joinable(tx)[0])
	}
	if wanted && b.etcdData() != nil && e.process.forcesNew && e.process.badFlag == nil {
		e.process.forcesNew = false
		b.forceNewCluster(tx)
	}
	var member uint64
	data := b.etcdData()
	if data != nil && wanted {
		cluster, _ := tx.Etcd(data.Cluster.ID)
		if err := e.process.exitsOn(cluster.Minor); err != nil {
			e.exits(err)
		} else if _, listed := cluster.Member(data.Member); listed {
			member = data.Member
		} else {
			e.failure = "the member has been permanently removed from the cluster"
		}
	}
	if e.running.follow(member, delay, b.poke) == 0 {
		e.seen = lan.Etcd{}
		return
	}
	b.announce(tx)
	e.seen, _ = b.viewEtcd(tx)
	self, _ := e.seen.Member(member)
	if e.promoting.follow(self.Learner && e.seen.HasQuorum(), delay, b.poke) {
		e.seen.Edit(member, func(m *lan.Member) { m.Learner = false })
	}
	e.seen.Edit(member, func(m *lan.Member) { m.Hostname, m.Minor = e.process.name, e.process.minor })
	if e.seen.HasQuorum() {
		e.seen.RaiseVersion()
		tx.SaveEtcd(e.seen) // also makes a new leader stay one when the old one returns
	}
	sameMembers := slices.EqualFunc(data.Cluster.Members, e.seen.Members, func(a, b lan.Member) bool { return a.ID == b.ID && a.Learner == b.Learner })
	if !sameMembers || data.Cluster.Minor != e.seen.Minor {
		data.Cluster = e.seen
		b.save()
	}
}

// exits stands for a process that Talos starts again and again, and that ends each time.
func (e *etcdService) exits(cause error) { e.failure = "etcd exited: " + cause.Error() }

// viewEtcd returns the cluster as the local member sees it now. Locked.
func (b *boot) viewEtcd(tx *lan.Tx) (lan.Etcd, error) {
	member, data := b.services.etcd.running.value, b.etcdData()
	if member == 0 || data == nil {
		return lan.Etcd{}, errEtcdDown
	}
	cluster, _ := tx.Etcd(data.Cluster.ID)
	if _, listed := cluster.Member(member); !listed {
		return lan.Etcd{}, errEtcdDown
	}
	if b.faults.isolated {
		for i, m := range cluster.Members {
			cluster.Members[i].Up = m.ID == member
		}
		if cluster.Leader = 0; cluster.HasQuorum() {
			cluster.Leader = member
		}
	}
	return cluster, nil
}

// joinable returns the clusters that have a quorum and this machine's secrets. Locked.
func (b *boot) joinable(tx *lan.Tx) []lan.Etcd {
	if b.faults.isolated {
		return nil
	}
	hosts, trust, authority := tx.ControlPlanes(), trustOf(b.active.Cluster), b.host().EtcdCA
	return slices.DeleteFunc(tx.EtcdClusters(), func(e lan.Etcd) bool {
		return !slices.ContainsFunc(hosts, func(h lan.Host) bool {
			return h.Trust == trust && h.EtcdCA == authority && e.Leader != 0 && h.Member == e.Leader
		})
	})
}

// joinEtcd is locked.
func (b *boot) joinEtcd(tx *lan.Tx, cluster lan.Etcd) error {
	if err := b.checkEtcdCA(); err != nil {
		return err
	}
	e, member := &b.services.etcd, lan.NewMember(b.host())
	if i := slices.IndexFunc(cluster.Members, func(m lan.Member) bool { return m.Hostname == member.Hostname }); i >= 0 {
		if err := cluster.Remove(cluster.Members[i].ID); err != nil {
			return err
		}
		tx.SaveEtcd(cluster)
	}
	if slices.ContainsFunc(cluster.Members, func(m lan.Member) bool { return m.Address == member.Address }) {
		return errors.New("etcdserver: Peer URLs already exists")
	}
	// Talos adds the learner before it starts etcd. One that never runs stays in the list, without a name.
	exit := e.process.exitsOn(cluster.Minor)
	if exit != nil {
		member.Hostname, member.Wiped = "", true
	}
	if err := cluster.AddLearner(member, b.minor() < 14); err != nil {
		return err
	}
	if exit != nil {
		tx.SaveEtcd(cluster)
		e.exits(exit)
		return nil
	}
	b.becomeMember(tx, cluster, member.ID)
	return nil
}

// checkEtcdCA is locked.
func (b *boot) checkEtcdCA() error {
	section := b.active.Cluster.Etcd
	if section == nil {
		return errors.New("missing cluster.etcd.ca")
	}
	if _, err := pki.LoadAuthority(section.CA.Cert, section.CA.Key); err != nil {
		return fmt.Errorf("cluster.etcd.ca: %w", err)
	}
	return nil
}

// becomeMember is locked.
func (b *boot) becomeMember(tx *lan.Tx, cluster lan.Etcd, member uint64) {
	cluster.ClusterID = b.active.Cluster.ID
	tx.SaveEtcd(cluster)
	b.record.System.Etcd = &etcdData{member, cluster}
	b.save()
}

// foundEtcd starts a new cluster, whether or not one exists. Locked.
func (b *boot) foundEtcd(tx *lan.Tx, restored kubeapi.Dump) error {
	member := lan.NewMember(b.host())
	cluster := lan.Etcd{ID: lan.NewID(), Members: []lan.Member{member}, Leader: member.ID, RealAPIServer: b.fleet.options.KubeAPIServer != ""}
	// Recovering from a snapshot is the right thing to do once the old cluster has no quorum.
	if slices.ContainsFunc(tx.EtcdClusters(), func(other lan.Etcd) bool { return restored == nil || other.HasQuorum() }) {
		b.violate(tx, Violation{Kind: SecondEtcdCluster, Etcd: cluster.ID, Call: "Bootstrap"})
	}
	b.becomeMember(tx, cluster, member.ID)
	store := kubeapi.Store{Etcd: cluster.ID}
	if restored == nil {
		return store.Init(tx)
	}
	store.Restore(tx, restored)
	return nil
}

// violate is locked.
func (b *boot) violate(tx *lan.Tx, v Violation) {
	v.Hostname = b.hostname()
	if v = tx.Record(v); v.ByReset {
		b.logger().Warn("etcd lost its quorum to a reset, which is harmless only if the cluster is being deleted", "cluster", v.ClusterID)
	} else {
		b.logger().Error("VIOLATION: " + v.String())
	}
}

// stopEtcd stops the process, and blames call if the quorum goes with it. Locked.
func (b *boot) stopEtcd(call string) {
	e := &b.services.etcd
	if e.running.value == 0 {
		return
	}
	b.fleet.share(b.services.segment, func(tx *lan.Tx) {
		if cluster, err := b.viewEtcd(tx); err == nil && cluster.QuorumRestsOn(e.running.value) {
			b.violate(tx, Violation{Kind: QuorumLost, Etcd: cluster.ID, Call: call, ByReset: call == callReset})
		}
		e.running = lagging[uint64]{}
		b.announce(tx)
	})
}

// withEtcd runs a call that needs the local member, and stores the cluster as it leaves it.
func (b *boot) withEtcd(call func(*lan.Tx, *lan.Etcd) error) error {
	return b.update(func() error {
		if b.services.segment == nil {
			return errEtcdDown
		}
		return b.services.segment.Update(func(tx *lan.Tx) error {
			cluster, err := b.viewEtcd(tx)
			if err == nil {
				err = call(tx, &cluster)
			}
			if err == nil && !b.faults.isolated {
				tx.SaveEtcd(cluster)
			}
			return err
		})
	})
}

// leaveEtcd removes the local member and its data. It joins again if it only reboots.
func (b *boot) leaveEtcd(ctx context.Context) error {
	var member bool
	if b.locked(func() { member = b.etcdData() != nil }); !member {
		return errNoEtcdData
	}
	for deadline := time.Now().Add(b.fleet.timer(leaveTimeout)); ; {
		err := b.withEtcd(func(_ *lan.Tx, cluster *lan.Etcd) error {
			if err := cluster.Remove(b.etcdData().Member); err != nil {
				return fmt.Errorf("the member cannot be removed: %w", err)
			}
			b.record.System.Etcd, b.services.stopped["etcd"], b.services.etcd = nil, true, etcdService{}
			b.save()
			b.poke()
			return nil
		})
		if !errors.Is(err, lan.ErrUnhealthy) || time.Now().After(deadline) || sleep(ctx, b.fleet.timer(retryInterval)) != nil {
			return err
		}
	}
}

// wipeEtcdData leaves the member in its cluster's list. Locked.
func (b *boot) wipeEtcdData() {
	data := b.etcdData()
	if data == nil {
		return
	}
	b.record.System.Etcd = nil
	segment, err := b.fleet.options.Network.Segment(data.Cluster.ClusterID)
	if err == nil {
		err = segment.Update(func(tx *lan.Tx) error {
			if cluster, ok := tx.Etcd(data.Cluster.ID); ok {
				cluster.Edit(data.Member, func(m *lan.Member) { m.Wiped = true })
				tx.SaveEtcd(cluster)
			}
			return nil
		})
	}
	if err != nil {
		b.logger().Error("cannot write to the simulated node network", "error", err)
	}
}

// etcdHealthy is locked.
func (b *boot) etcdHealthy() bool {
	e := &b.services.etcd
	self, listed := e.seen.Member(e.running.value)
	return listed && !self.Learner && e.seen.HasQuorum()
}

// etcdStatus is locked.
func (b *boot) etcdStatus() serviceStatus {
	s, e := &b.services, &b.services.etcd
	switch self, _ := e.seen.Member(e.running.value); {
	case s.stopping || s.stopped["etcd"]:
		return serviceStatus{"etcd", pb.ServiceStateEvent_FINISHED, false, "It has ended"}
	case e.failure != "":
		return serviceStatus{"etcd", pb.ServiceStateEvent_FAILED, false, e.failure}
	case e.process == nil && s.clock.value:
		return serviceStatus{"etcd", pb.ServiceStateEvent_WAITING, false, "Waiting for etcd spec"}
	case e.running.value == 0 && e.waiting != nil:
		return serviceStatus{"etcd", pb.ServiceStateEvent_PREPARING, false, "Waiting to join: " + e.waiting.Error()}
	case e.running.value == 0:
		return serviceStatus{"etcd", pb.ServiceStateEvent_PREPARING, false, "It is being prepared"}
	case self.Learner:
		return serviceStatus{"etcd", pb.ServiceStateEvent_RUNNING, false, "Health check failed: etcdserver: rpc not supported for learner"}
	case !b.etcdHealthy():
		return serviceStatus{"etcd", pb.ServiceStateEvent_RUNNING, false, "Health check failed: context deadline exceeded"}
	}
	return healthyService("etcd")
}
