package sim

import (
	"context"
	"crypto/tls"
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/roostmetal/roost/internal/sim/kubeapi"
	"github.com/roostmetal/roost/internal/sim/lan"
	"github.com/roostmetal/roost/internal/sim/nodeconfig"
	"github.com/roostmetal/roost/internal/sim/pki"
)

// upstream is a Kubernetes API that is up on the node network. etcd is zero if there is none.
type upstream struct {
	etcd uint64
	// real has no address for the light API.
	real kubeapi.Access
	cni  bool
}

// apiServers returns the hosts whose API server the machine would use: its own, or else the others. Locked.
func (b *boot) apiServers(tx *lan.Tx) []lan.Host {
	switch {
	case b.services.kube.serves != 0:
		return []lan.Host{b.host()}
	case b.faults.isolated:
		return nil
	}
	return slices.DeleteFunc(tx.ControlPlanes(), func(h lan.Host) bool { return h.Serves == 0 || h.Machine == b.record.Serial })
}

// findAPIServer is locked.
func (b *boot) findAPIServer(tx *lan.Tx) {
	kube := &b.services.kube
	kube.upstream = upstream{etcd: b.admitKubelet(b.apiServers(tx))}
	key := lan.EtcdKey(kube.upstream.etcd)
	kube.upstream.real, _ = lan.Get[kubeapi.Access](tx, bucketAPIServers, key)
	kube.upstream.cni, _ = lan.Get[bool](tx, bucketCNI, key)
	if cluster, _ := tx.Etcd(kube.upstream.etcd); cluster.RealAPIServer && kube.upstream.real.Address == "" {
		kube.upstream = upstream{}
	}
}

// agent does a machine's talking to Kubernetes: the kubelet's, and on etcd's leader that of the
// controllers. It belongs to the goroutine of converge and makes its calls without the lock.
type agent struct {
	session     session
	client      *kubeapi.Client
	unsubscribe func()
	kubelet     kubelet
	controllers controllers
}

// session says what an agent's state is about. When it changes the agent starts afresh.
type session struct {
	etcd     uint64
	address  string
	hostname string
}

// facts is what an agent needs to know of its machine, copied under the lock.
type facts struct {
	upstream
	segment      *lan.Segment
	config       *nodeconfig.Config
	identity     identity
	hardware     Hardware
	talos        nodeconfig.Version
	schematic    string
	uuid, bootID string
	hostname     string
	kubelet      kubeletService
	// heartbeat is the time between a kubelet's reports.
	heartbeat    time.Duration
	pods         [len(staticPodKinds)]staticPod
	controlPlane bool
	leader       bool
	stopping     bool
	// endpoint is valid if the cluster can be found only through the link.
	endpoint netip.AddrPort
}

// facts is locked.
func (b *boot) facts() facts {
	s := &b.services
	f := facts{
		upstream: s.kube.upstream, segment: s.segment, config: b.active, identity: b.record.identity, hardware: b.record.Hardware,
		talos: b.image.Version, schematic: b.image.SchematicID, uuid: b.uuid(), bootID: b.id, hostname: b.hostname(), kubelet: s.kubelet, controlPlane: s.controlPlane,
		leader: s.kube.serves != 0 && s.etcd.seen.Leader == s.etcd.running.value, stopping: s.stopping, heartbeat: b.fleet.timer(heartbeatInterval),
	}
	for i := range s.pods {
		f.pods[i] = s.pods[i].value
	}
	if address := b.endpointOnLink(); !s.controlPlane && !b.active.Cluster.Discovery.Enabled {
		f.endpoint = address
	}
	return f
}

// step brings Kubernetes up to date, and says when to look again if no wake-up will come.
func (a *agent) step(b *boot) (again time.Duration) {
	var f facts
	b.locked(func() { f = b.facts() })
	if f.etcd == 0 || f.stopping || f.kubelet.starts == 0 {
		return 0
	}
	var node nodeStatus
	err := a.connect(b, f)
	if err == nil {
		node, err = a.kubelet.sync(b.ctx, a.client, f)
		b.react(func() {
			if b.services.kube.client = a.client; err == nil {
				b.services.kube.node = node
			}
		})
		if f.leader {
			var failed error
			again, failed = a.controllers.sync(b, a.client, f)
			err = errors.Join(err, failed)
		}
	}
	heartbeatIsSooner := again == 0 || again > f.heartbeat
	switch {
	case err != nil:
		b.fleet.options.Logger.Debug("kubelet", "machine", f.uuid, "error", err)
		return min(b.fleet.timer(retryInterval), pollInterval)
	case f.real.Address != "":
		return pollInterval
	case a.kubelet.displaced && heartbeatIsSooner:
		return f.heartbeat
	}
	return again
}

func (a *agent) connect(b *boot, f facts) (err error) {
	wanted := session{f.etcd, f.real.Address, f.hostname}
	if a.session == wanted {
		return nil
	}
	if f.endpoint.IsValid() {
		if err := b.probeEndpoint(f); err != nil {
			return err
		}
	}
	store := kubeapi.Store{Segment: f.segment, Etcd: f.etcd}
	client := store.Client()
	if f.real.Address != "" {
		if client, err = f.real.Client(); err != nil {
			return err
		}
	}
	topics := []lan.Topic{store.Topic("nodes", f.hostname)}
	if f.controlPlane {
		topics = append(topics, store.Topic("daemonsets.apps", ""), store.Topic("jobs.batch", ""))
	}
	a.disconnect()
	*a = agent{session: wanted, client: client, unsubscribe: f.segment.Subscribe(b.wake, topics...)}
	return nil
}

func (a *agent) disconnect() {
	if a.client != nil {
		a.client.Close()
		a.unsubscribe()
	}
}

// probeEndpoint succeeds if an API server of this cluster answers behind the server's relay.
func (b *boot) probeEndpoint(f facts) error {
	ctx, cancel := context.WithTimeout(b.ctx, callTimeout)
	defer cancel()
	conn, err := b.link.Dial(ctx, "tcp", f.endpoint.String())
	if err != nil {
		return err
	}
	defer conn.Close()
	return tls.Client(conn, &tls.Config{RootCAs: pki.Pool(f.config.Cluster.CA.Cert), ServerName: f.endpoint.Addr().String()}).HandshakeContext(ctx)
}
