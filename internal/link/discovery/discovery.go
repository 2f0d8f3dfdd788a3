// Package discovery is the embedded discovery service, through which the members of a cluster
// find each other without reaching the internet. What they store is encrypted, and opaque here.
//
// A caller is known by its source address, which the link has authenticated. It can read and
// write only its own cluster, and can add endpoints to another member's entry but not replace
// or delete it. Sizes, counts and rates are bounded for each source, and no writer waits for
// a watcher.
//
// State is in memory. Machines write theirs again after a restart; see Service.Expect.
package discovery

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"

	"github.com/roostmetal/roost/internal/link"
	"github.com/roostmetal/roost/internal/util/tasks"
	pb "github.com/roostmetal/roost/proto/discovery"
)

// Port is where the service listens on the server's link address.
const Port = 8093

const (
	maxConnsPerSource = 4
	maxStreamsPerConn = 4 // Talos uses a watch and one call
	maxRequestSize    = 32 << 10

	// With KubeSpan, a machine makes one call for each of its peers, and allows 30 s for all.
	callsPerSecond = 100
	callBurst      = maxAffiliatesPerCluster
	snapshotCost   = 100

	sweepInterval = 5 * time.Second

	// returnTime spans the 3 minutes after which Talos pings a silent connection and finds it
	// broken, and its longest wait between attempts, 90 s.
	returnTime = 4 * time.Minute
)

// Service holds the affiliates of every cluster. It is safe for concurrent use.
type Service struct {
	allowances *link.PerSource[rate.Limiter]

	mu       sync.Mutex
	clusters map[string]*cluster
}

// New returns an empty service.
func New() *Service {
	return &Service{clusters: map[string]*cluster{}, allowances: link.Allowances(callsPerSecond, callBurst)}
}

// Serve answers machines until ctx ends, then closes the listener and returns nil. clusterOf
// returns the cluster.id in the Talos config of the cluster that a source is a member of. It is
// asked for every call and every message of a watch, with no lock held.
func (s *Service) Serve(ctx context.Context, listener net.Listener, clusterOf func(source netip.Addr) (clusterID string, ok bool)) error {
	var sweeper sync.WaitGroup
	defer sweeper.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	sweeper.Go(func() { tasks.Persist(ctx, "the sweep of discovery", func() { s.keepSweeping(ctx) }) })

	service := link.GRPCService{
		Name: "the discovery service", MaxConns: maxConnsPerSource, MaxStreams: maxStreamsPerConn, MaxRequestBytes: maxRequestSize,
		Register: func(r grpc.ServiceRegistrar) { pb.RegisterClusterServer(r, &handler{service: s, clusterOf: clusterOf}) },
	}
	return service.Serve(ctx, listener,
		grpc.ReadBufferSize(0),
		grpc.WriteBufferSize(0),
		// By default gRPC hangs up on a client that pings as often as Talos does.
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
		grpc.WaitForHandlers(true),
	)
}

// Expect names a machine that used the service before the server restarted. Call it before Serve.
//
// Talos replaces its peers with the first message of a watch, so an early, incomplete one would
// take down working KubeSpan links and KubePrism backends. A cluster's watches therefore stay
// silent until each expected machine has written or been forgotten, or for 4 minutes at most.
func (s *Service) Expect(clusterID string, source netip.Addr) {
	s.update(clusterID, func(c *cluster) {
		c.expected[source] = time.Now().Add(returnTime)
	})
}

// Forget removes all that a machine wrote and ends its watches. Call it once clusterOf no
// longer names the cluster that the machine has left.
func (s *Service) Forget(source netip.Addr) {
	s.updateAll(func(c *cluster) { c.forget(source) })
}

func (s *Service) keepSweeping(ctx context.Context) {
	for tasks.Sleep(ctx, sweepInterval) {
		now := time.Now()
		s.updateAll(func(c *cluster) { c.expire(now) })
	}
}

// update gives access to a cluster, which exists only while it holds something.
func (s *Service) update(clusterID string, change func(*cluster)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.clusters[clusterID]
	if c == nil {
		c = newCluster()
		s.clusters[clusterID] = c
	}
	if change(c); c.empty() {
		delete(s.clusters, clusterID)
	}
}

func (s *Service) updateAll(change func(*cluster)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for clusterID, c := range s.clusters {
		if change(c); c.empty() {
			delete(s.clusters, clusterID)
		}
	}
}
