package sim

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"

	"github.com/roostmetal/roost/internal/sim/kubeapi"
	"github.com/roostmetal/roost/internal/sim/lan"
	"github.com/roostmetal/roost/internal/sim/nodeconfig"
	"github.com/roostmetal/roost/internal/sim/pki"
)

// Buckets with one entry for each etcd cluster.
const (
	// bucketCNI has an entry while a network plugin is installed.
	bucketCNI = "cni"
	// bucketAPIServers holds the kubeapi.Access of a real API server, which is empty while it starts.
	bucketAPIServers = "apiservers"
)

type staticPod struct {
	image          string
	configVersion  int
	secretsVersion string
}

// kubernetes is a machine's side of its Kubernetes cluster.
type kubernetes struct {
	// serves is the etcd cluster for which the local API server is ready, or zero.
	serves uint64
	// server is nil while port 6443 is closed.
	server *apiServer
	// upstream is where the kubelet can go.
	upstream upstream
	// lockedOut is set while API servers are up, and none of them and the kubelet trust each other.
	lockedOut bool
	client    *kubeapi.Client
	node      nodeStatus
}

// apiServer is the open port 6443.
type apiServer struct {
	// What it was started from. A change to either restarts it.
	pod   staticPod
	names []string

	serve func(net.Conn)
	stop  context.CancelFunc
}

// stepControlPlane runs the static pods, which trail behind the config. Locked.
func (b *boot) stepControlPlane(tx *lan.Tx) {
	s := &b.services
	for i, kind := range staticPodKinds {
		var pod staticPod
		keepsRunning := s.etcd.running.value != 0 && s.pods[i].value != pod
		if b.etcdHealthy() || keepsRunning {
			pod = staticPod{kind.component(b.active.Cluster).Image, b.settingsVersion(kind), secretsVersion(b.active.Cluster)}
		}
		if pod != (staticPod{}) && !s.kubelet.working() {
			pod = s.pods[i].value // pods outlive their kubelet, but only a kubelet starts or replaces one
		}
		s.pods[i].follow(pod, b.fleet.work(podStartTime), b.poke)
	}
	pod, cluster, kube := s.pods[0].value, s.etcd.seen, &s.kube
	running := pod != staticPod{}
	if cluster.RealAPIServer {
		running = b.ensureRealAPIServer(tx, cluster.ID).Address != "" && running && b.etcdHealthy()
	}
	names := b.apiServerNames()
	current := kube.server != nil && running && kube.server.pod == pod && slices.Equal(kube.server.names, names)
	if kube.server != nil && !current {
		kube.server.stop()
		kube.server = nil
	}
	if running && kube.server == nil {
		ctx, stop := context.WithCancel(b.ctx)
		kube.server = &apiServer{pod: pod, names: names, stop: stop}
		var err error
		if kube.server.serve, err = b.openAPIServer(ctx, cluster, pod); err != nil {
			b.warnf("kube-apiserver cannot start: %v", err)
		}
	}
	if kube.serves = 0; b.kubernetesServer() != nil && b.etcdHealthy() {
		kube.serves = cluster.ID
	}
}

// kubernetesServer is locked.
func (b *boot) kubernetesServer() func(net.Conn) {
	if server := b.services.kube.server; server != nil {
		return server.serve
	}
	return nil
}

// endpoint is locked.
func (b *boot) endpoint() *url.URL {
	u, err := url.Parse(b.active.Cluster.ControlPlane.Endpoint)
	if err != nil {
		return &url.URL{}
	}
	return u
}

// apiServerNames is locked.
func (b *boot) apiServerNames() []string {
	return slices.Concat(
		[]string{b.endpoint().Hostname(), "localhost", "127.0.0.1", "kubernetes", "kubernetes.default", "kubernetes.default.svc"},
		b.ownNames(), b.active.Cluster.APIServer.CertSANs)
}

// issueForKubernetes fails unless every key that an API server needs is sound. Locked.
func (b *boot) issueForKubernetes(subject pki.Subject) (pki.Pair, error) {
	cluster := b.active.Cluster
	if _, err := pki.ParseKey(cluster.ServiceAccount.Key); err != nil {
		return pki.Pair{}, fmt.Errorf("cluster.serviceAccount: %w", err)
	}
	if _, err := pki.LoadAuthority(cluster.AggregatorCA.Cert, cluster.AggregatorCA.Key); err != nil {
		return pki.Pair{}, fmt.Errorf("cluster.aggregatorCA: %w", err)
	}
	ca, err := pki.LoadAuthority(cluster.CA.Cert, cluster.CA.Key)
	if err != nil {
		return pki.Pair{}, fmt.Errorf("cluster.ca: %w", err)
	}
	return ca.Issue(subject)
}

var adminSubject = pki.Subject{CommonName: "admin", Organizations: []string{"system:masters"}, Usage: pki.Client}

// servingSubject is locked.
func (b *boot) servingSubject() pki.Subject {
	return pki.Subject{CommonName: "kube-apiserver", Names: b.apiServerNames(), Usage: pki.Server}
}

// openAPIServer is locked.
func (b *boot) openAPIServer(ctx context.Context, cluster lan.Etcd, pod staticPod) (func(net.Conn), error) {
	segment := b.services.segment
	if cluster.RealAPIServer {
		return func(conn net.Conn) {
			var access kubeapi.Access
			segment.View(func(tx *lan.Tx) { access, _ = lan.Get[kubeapi.Access](tx, bucketAPIServers, lan.EtcdKey(cluster.ID)) })
			relay(ctx, conn, access.Address)
		}, nil
	}
	pair, err := b.issueForKubernetes(b.servingSubject())
	if err != nil {
		return nil, err
	}
	cert, err := pair.TLS()
	if err != nil {
		return nil, err
	}
	light := kubeapi.Light{Store: kubeapi.Store{Segment: segment, Etcd: cluster.ID}, Version: nodeconfig.ImageTag(pod.image), Healthy: func() (healthy bool) {
		b.locked(func() { healthy = b.etcdHealthy() })
		return healthy
	}}
	server := &http.Server{
		Handler:           light.Authenticated(),
		TLSConfig:         &tls.Config{Certificates: []tls.Certificate{cert}, ClientCAs: trustedPool(b.active.Cluster.CA, b.active.Cluster.AcceptedCAs), ClientAuth: tls.VerifyClientCertIfGiven},
		ReadHeaderTimeout: callTimeout,
		ErrorLog:          log.New(io.Discard, "", 0),
	}
	listener := newListener(ctx)
	b.spawn(func() { _ = server.ServeTLS(listener, "", "") })
	return listener.deliver, nil
}

func relay(ctx context.Context, conn net.Conn, address string) {
	defer conn.Close()
	if address == "" {
		return
	}
	upstream, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return
	}
	defer upstream.Close()
	done := make(chan struct{}, 2)
	for _, ends := range [][2]net.Conn{{conn, upstream}, {upstream, conn}} {
		go func() {
			_, _ = io.Copy(ends[0], ends[1])
			done <- struct{}{}
		}()
	}
	select {
	case <-done:
	case <-ctx.Done():
	}
}

// ensureRealAPIServer starts the cluster's one kube-apiserver if no process runs it. Locked.
func (b *boot) ensureRealAPIServer(tx *lan.Tx, etcd uint64) kubeapi.Access {
	access, claimed := lan.Get[kubeapi.Access](tx, bucketAPIServers, lan.EtcdKey(etcd))
	if claimed || b.fleet.options.KubeAPIServer == "" || b.ctx.Err() != nil {
		return access
	}
	cluster := b.active.Cluster
	serving, servingErr := b.issueForKubernetes(b.servingSubject())
	admin, adminErr := b.issueForKubernetes(adminSubject)
	if servingErr != nil || adminErr != nil {
		b.logger().Warn("kube-apiserver cannot start", "error", errors.Join(servingErr, adminErr))
		return access
	}
	server := kubeapi.Real{
		Program: b.fleet.options.KubeAPIServer, CA: cluster.CA.Cert, Serving: serving, Admin: admin,
		ServiceAccountKey: cluster.ServiceAccount.Key, Issuer: cluster.ControlPlane.Endpoint, ServiceSubnets: cluster.Network.ServiceSubnets,
	}
	lan.Hold(tx, bucketAPIServers, lan.EtcdKey(etcd), access)
	segment := b.services.segment
	b.fleet.tasks.Go(func() { b.fleet.runRealAPIServer(segment, etcd, server) })
	return access
}

// runRealAPIServer outlives reboots, as the cluster's data does. It ends with the etcd cluster or the fleet.
func (f *Fleet) runRealAPIServer(segment *lan.Segment, etcd uint64, server kubeapi.Real) {
	key := lan.EtcdKey(etcd)
	defer f.share(segment, func(tx *lan.Tx) { tx.Delete(bucketAPIServers, key) })

	ctx, cancel := context.WithCancel(f.ctx)
	defer cancel()
	go cancelWhenGone(ctx, cancel, segment, etcd)

	var err error
	if server.Dir = filepath.Join(f.options.StateDir, "kubernetes-"+key); f.options.StateDir == "" {
		server.Dir, err = os.MkdirTemp("", "roost-sim-kubernetes-")
		defer os.RemoveAll(server.Dir)
	}
	if err == nil {
		err = server.Run(ctx, func(access kubeapi.Access) {
			f.share(segment, func(tx *lan.Tx) { lan.Hold(tx, bucketAPIServers, key, access) })
		})
	}
	if ctx.Err() == nil {
		f.options.Logger.Error("kube-apiserver stopped and will be started again", "error", err)
		f.share(segment, func(tx *lan.Tx) { lan.Hold(tx, bucketAPIServers, key, kubeapi.Access{}) })
		_ = sleep(ctx, f.timer(5*retryInterval))
	}
}

func cancelWhenGone(ctx context.Context, cancel func(), segment *lan.Segment, etcd uint64) {
	wake := make(chan struct{}, 1)
	defer segment.Subscribe(wake, lan.Topic{Bucket: lan.BucketEtcd})()
	for {
		var exists bool
		if segment.View(func(tx *lan.Tx) { _, exists = tx.Etcd(etcd) }); !exists {
			cancel()
		}
		select {
		case <-wake:
		case <-ctx.Done():
			return
		}
	}
}
