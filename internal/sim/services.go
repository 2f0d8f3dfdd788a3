package sim

import (
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/roostmetal/roost/internal/sim/lan"
)

// services is the state of what runs on a configured machine.
type services struct {
	// segment is nil until the services start. It and the role are then fixed for the boot.
	segment      *lan.Segment
	controlPlane bool
	detach       func()
	// stopping is set for good by the first sequence that ends the boot.
	stopping  bool
	diskWiped bool
	// stopped holds the services that were stopped through the API.
	stopped map[string]bool

	clock   lagging[bool]
	etcd    etcdService
	kubelet kubeletService
	pods    [len(staticPodKinds)]lagging[staticPod]
	kube    kubernetes
	// beatsFor is the Node that the kubelet keeps alive, if any.
	beatsFor string
}

// startServices is locked.
func (b *boot) startServices() error {
	s, network := &b.services, b.fleet.options.Network
	segment, err := network.Segment(b.active.Cluster.ID)
	if err != nil {
		return err
	}
	s.segment, s.controlPlane, s.stopped = segment, b.active.ControlPlane(), map[string]bool{}
	topics := []lan.Topic{{Bucket: lan.BucketControlPlanes}, {Bucket: bucketCNI}, {Bucket: bucketAPIServers}}
	if s.controlPlane {
		topics = append(topics, lan.Topic{Bucket: lan.BucketEtcd})
	}
	unsubscribe, detach := segment.Subscribe(b.wake, topics...), network.Attach(b.record.Serial, b.acceptOnLAN)
	s.detach = func() {
		unsubscribe()
		detach()
	}
	b.spawn(b.keepCertified)
	b.poke()
	return segment.Update(b.restoreEtcd)
}

// converge keeps the services in step with the config and the cluster until the boot ends.
func (b *boot) converge() {
	var agent agent
	defer agent.disconnect()
	for {
		b.react(b.stepServices)
		var again <-chan time.Time
		if delay := agent.step(b); delay > 0 {
			again = time.After(delay)
		}
		select {
		case <-b.wake:
		case <-again:
		case <-b.ctx.Done():
			return
		}
	}
}

// stepServices moves each service on, and tells the network where they stand. Locked.
func (b *boot) stepServices() {
	s := &b.services
	if s.segment == nil {
		return
	}
	s.clock.follow(!b.faults.unsyncedClock && b.getsTime(), b.fleet.work(clockSyncTime), b.poke)
	b.stepKubelet()

	b.fleet.share(s.segment, func(tx *lan.Tx) {
		if s.controlPlane {
			b.stepEtcd(tx)
			b.stepControlPlane(tx)
		}
		b.findAPIServer(tx)
		b.announce(tx)
	})
}

// wants is locked.
func (b *boot) wants(service string) bool {
	s := &b.services
	return !s.stopping && !s.stopped[service] && s.clock.value
}

// share writes to a cluster's segment, where there is nobody to return a failure to.
func (f *Fleet) share(segment *lan.Segment, write func(*lan.Tx)) {
	if err := segment.Update(func(tx *lan.Tx) error {
		write(tx)
		return nil
	}); err != nil {
		f.options.Logger.Error("cannot write to the simulated node network", "error", err)
	}
}

// host is locked.
func (b *boot) host() lan.Host {
	s := &b.services
	var authority string
	if etcd := b.active.Cluster.Etcd; etcd != nil {
		authority = fmt.Sprintf("%.8x", sha256.Sum256(etcd.CA.Cert))
	}
	return lan.Host{
		Machine: b.record.Serial, Hostname: b.hostname(), Address: b.record.Address, EtcdCA: authority,
		Member: s.etcd.running.value, Serves: s.kube.serves, Kubelet: s.kubelet.working() && !s.kube.lockedOut, Trust: trustOf(b.active.Cluster), Accepts: alsoTrusted(b.active.Cluster),
	}
}

// announce is locked.
func (b *boot) announce(tx *lan.Tx) {
	if b.faults.isolated {
		b.withdraw(tx)
		return
	}
	host, node := b.host(), ""
	if host.Kubelet {
		node = host.Hostname
	}
	b.beatFor(tx, node)
	tx.Announce(host, b.services.controlPlane)
}

// withdraw is locked.
func (b *boot) withdraw(tx *lan.Tx) {
	b.beatFor(tx, "")
	tx.Withdraw(b.record.Serial)
}

// stopServices leaves only the API running. call is blamed if etcd loses its quorum. Locked.
func (b *boot) stopServices(call string) {
	b.services.stopping = true
	b.stopEtcd(call)
	b.stepServices()
}

// leaveNetwork is locked.
func (b *boot) leaveNetwork() {
	if s := &b.services; s.segment != nil {
		s.detach()
		b.fleet.share(s.segment, b.withdraw)
	}
}
