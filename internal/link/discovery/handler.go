package discovery

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/internal/link"
	"github.com/roostmetal/roost/internal/util/tasks"
	pb "github.com/roostmetal/roost/proto/discovery"
)

const (
	maxIDSize       = 256
	maxDataSize     = 16 << 10
	maxEndpointSize = 64
	maxTTL          = time.Hour // Talos asks for 30 minutes
)

var errNotMember = status.Error(codes.PermissionDenied, "the machine is not a member of this cluster")

// handler checks calls and passes them to the service.
type handler struct {
	pb.UnimplementedClusterServer
	service   *Service
	clusterOf func(netip.Addr) (string, bool)
}

// admit makes a caller wait for its allowance, and returns its address if it is a member.
func (h *handler) admit(ctx context.Context, clusterID string, cost int) (netip.Addr, error) {
	source := link.CallSource(ctx)
	if h.service.allowances.Get(source).WaitN(ctx, cost) != nil {
		return source, status.Error(codes.ResourceExhausted, "too many calls; try again later")
	}
	if !h.isMember(source, clusterID) {
		return source, errNotMember
	}
	return source, nil
}

func (h *handler) isMember(source netip.Addr, clusterID string) bool {
	own, ok := h.clusterOf(source)
	return ok && own != "" && own == clusterID
}

// Hello leaves client_ip empty. All we see is the link address, and Talos would offer it to its
// KubeSpan peers, who cannot reach it.
func (h *handler) Hello(ctx context.Context, request *pb.HelloRequest) (*pb.HelloResponse, error) {
	_, err := h.admit(ctx, request.GetClusterId(), 1)
	return &pb.HelloResponse{}, err
}

func (h *handler) AffiliateUpdate(ctx context.Context, request *pb.AffiliateUpdateRequest) (*pb.AffiliateUpdateResponse, error) {
	source, err := h.admit(ctx, request.GetClusterId(), 1+len(request.GetAffiliateData())>>10)
	if err != nil {
		return nil, err
	}
	if err := validate(request); err != nil {
		return nil, err
	}
	expires := time.Now().Add(min(request.GetTtl().AsDuration(), maxTTL))
	h.service.update(request.GetClusterId(), func(c *cluster) { err = c.write(source, request, expires) })
	return &pb.AffiliateUpdateResponse{}, err
}

func validate(request *pb.AffiliateUpdateRequest) error {
	switch {
	case request.GetAffiliateId() == "" || len(request.GetAffiliateId()) > maxIDSize:
		return status.Errorf(codes.InvalidArgument, "an affiliate ID has 1 to %d bytes", maxIDSize)
	case len(request.GetAffiliateData()) > maxDataSize:
		return status.Errorf(codes.InvalidArgument, "an affiliate's data has at most %d bytes", maxDataSize)
	// Talos reads an endpoint's first byte unchecked, so an empty one would crash its readers.
	case slices.ContainsFunc(request.GetAffiliateEndpoints(), func(e []byte) bool { return len(e) == 0 || len(e) > maxEndpointSize }):
		return status.Errorf(codes.InvalidArgument, "an endpoint has 1 to %d bytes", maxEndpointSize)
	case request.GetTtl().AsDuration() <= 0:
		return status.Error(codes.InvalidArgument, "the TTL must be positive")
	}
	return nil
}

func (h *handler) AffiliateDelete(ctx context.Context, request *pb.AffiliateDeleteRequest) (*pb.AffiliateDeleteResponse, error) {
	source, err := h.admit(ctx, request.GetClusterId(), 1)
	if err != nil {
		return nil, err
	}
	h.service.update(request.GetClusterId(), func(c *cluster) { err = c.withdraw(source, request.GetAffiliateId()) })
	return &pb.AffiliateDeleteResponse{}, err
}

func (h *handler) List(ctx context.Context, request *pb.ListRequest) (*pb.ListResponse, error) {
	if _, err := h.admit(ctx, request.GetClusterId(), snapshotCost); err != nil {
		return nil, err
	}
	response := &pb.ListResponse{}
	h.service.update(request.GetClusterId(), func(c *cluster) { response.Affiliates = c.list() })
	return response, nil
}

func (h *handler) Watch(request *pb.WatchRequest, stream pb.Cluster_WatchServer) error {
	clusterID := request.GetClusterId()
	source, err := h.admit(stream.Context(), clusterID, snapshotCost)
	if err != nil {
		return err
	}
	ctx, end := context.WithCancelCause(stream.Context())
	defer end(nil)
	w := &watcher{source: source, end: end, ready: tasks.NewBell()}
	h.service.update(clusterID, func(c *cluster) { c.watch(w) })
	defer h.service.update(clusterID, func(c *cluster) { c.unwatch(w) })

	link.Beside("a discovery watch", end, func() error { return h.feed(ctx, clusterID, w, stream) })
	<-ctx.Done()
	return context.Cause(ctx)
}

func (h *handler) feed(ctx context.Context, clusterID string, w *watcher, stream pb.Cluster_WatchServer) error {
	for w.ready.Wait(ctx, time.Time{}) {
		var snapshot bool
		var present, deleted []*pb.Affiliate
		h.service.update(clusterID, func(c *cluster) { snapshot, present, deleted = c.take(w) })
		for _, message := range watchMessages(snapshot, present, deleted) {
			if !h.isMember(w.source, clusterID) {
				return errNotMember
			}
			if err := stream.Send(message); err != nil {
				return err
			}
		}
	}
	return ctx.Err()
}
