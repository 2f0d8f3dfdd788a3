package sim

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/roostmetal/roost/internal/sim/kubeapi"
	"github.com/roostmetal/roost/internal/sim/lan"
	"github.com/roostmetal/roost/proto/talos/common"
	pb "github.com/roostmetal/roost/proto/talos/machine"
)

const (
	snapshotPage = 4096
	maxSnapshot  = 256 << 20
)

// controlPlaneOnly is how a worker refuses the calls about etcd and Kubernetes.
func (b *boot) controlPlaneOnly(what string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.services.controlPlane {
		return status.Errorf(codes.Unimplemented, "only a control plane offers %s", what)
	}
	return nil
}

// askEtcd is withEtcd for an API call that needs a leader.
func (b *boot) askEtcd(call func(*lan.Tx, *lan.Etcd) error) error {
	return b.askLocalEtcd(func(tx *lan.Tx, cluster *lan.Etcd) error {
		if !cluster.HasQuorum() {
			return lan.ErrNoLeader
		}
		return call(tx, cluster)
	})
}

func (b *boot) askLocalEtcd(call func(*lan.Tx, *lan.Etcd) error) error {
	if err := b.controlPlaneOnly("etcd"); err != nil {
		return err
	}
	return b.withEtcd(call)
}

func (s machineService) Bootstrap(_ context.Context, request *pb.BootstrapRequest) (*pb.BootstrapResponse, error) {
	return &pb.BootstrapResponse{Messages: []*pb.Bootstrap{{}}}, s.update(func() error {
		services, e := &s.services, &s.services.etcd
		switch {
		case services.segment == nil || services.stopping:
			return status.Error(codes.FailedPrecondition, "it is too early to bootstrap")
		case !services.controlPlane && s.minor() >= 13:
			return status.Error(codes.Unimplemented, "only a control plane offers bootstrap")
		case !services.controlPlane:
			return status.Error(codes.FailedPrecondition, "a machine of this type cannot be bootstrapped")
		case !services.clock.value:
			return status.Error(codes.FailedPrecondition, "the clock has yet to be set")
		case s.etcdData() != nil:
			return status.Error(codes.AlreadyExists, "etcd has data here already")
		}
		s.record.Counts.Bootstraps++
		defer s.poke()
		*e, services.stopped["etcd"] = etcdService{upload: e.upload}, false
		restored, failure := s.prepareBootstrap(request)
		if failure != nil { // the call succeeds, and the service does not
			e.failure = "Failed to run pre stage: " + failure.Error()
			s.warnf("etcd: %v", failure)
			return nil
		}
		if exit := cmp.Or(e.process.badFlag, e.process.exitsOnSnapshot(restored.Minor)); exit != nil {
			e.exits(exit)
			s.warnf("etcd: %v", exit)
			return nil
		}
		e.upload = nil
		return services.segment.Update(func(tx *lan.Tx) error { return s.foundEtcd(tx, restored.Objects) })
	})
}

// prepareBootstrap starts the service anew, and returns the snapshot to restore, if any. Locked.
func (b *boot) prepareBootstrap(request *pb.BootstrapRequest) (etcdSnapshot, error) {
	if !b.prepareEtcd() {
		return etcdSnapshot{}, errors.New("no address is in etcd's subnets")
	}
	if err := b.checkEtcdCA(); err != nil || !request.GetRecoverEtcd() {
		return etcdSnapshot{}, err
	}
	return readSnapshot(b.services.etcd.upload, request.GetRecoverSkipHashCheck())
}

func (s machineService) EtcdMemberList(context.Context, *pb.EtcdMemberListRequest) (*pb.EtcdMemberListResponse, error) {
	reply := &pb.EtcdMembers{}
	return &pb.EtcdMemberListResponse{Messages: []*pb.EtcdMembers{reply}}, s.askEtcd(func(_ *lan.Tx, cluster *lan.Etcd) error {
		for _, m := range cluster.Members {
			reply.LegacyMembers = append(reply.LegacyMembers, m.Hostname)
			reply.Members = append(reply.Members, &pb.EtcdMember{
				Id: m.ID, Hostname: m.Hostname, IsLearner: m.Learner,
				PeerUrls: []string{fmt.Sprintf("https://%s:2380", m.Address)}, ClientUrls: []string{fmt.Sprintf("https://%s:2379", m.Address)},
			})
		}
		return nil
	})
}

func (s machineService) EtcdStatus(context.Context, *emptypb.Empty) (*pb.EtcdStatusResponse, error) {
	reply := &pb.EtcdMemberStatus{DbSize: 20 << 20, DbSizeInUse: 8 << 20}
	return &pb.EtcdStatusResponse{Messages: []*pb.EtcdStatus{{MemberStatus: reply}}}, s.askLocalEtcd(func(_ *lan.Tx, cluster *lan.Etcd) error {
		self, _ := cluster.Member(s.etcdData().Member)
		reply.MemberId, reply.IsLearner, reply.Leader = self.ID, self.Learner, cluster.Leader
		reply.ProtocolVersion = fmt.Sprintf("3.%d.0", s.services.etcd.process.minor)
		if !cluster.HasQuorum() {
			reply.Errors = []string{lan.ErrNoLeader.Error()}
		}
		return nil
	})
}

func (s machineService) EtcdAlarmList(context.Context, *emptypb.Empty) (*pb.EtcdAlarmListResponse, error) {
	return &pb.EtcdAlarmListResponse{Messages: []*pb.EtcdAlarm{{}}}, s.askEtcd(func(*lan.Tx, *lan.Etcd) error { return nil })
}

func (s machineService) EtcdLeaveCluster(ctx context.Context, _ *pb.EtcdLeaveClusterRequest) (*pb.EtcdLeaveClusterResponse, error) {
	if err := s.controlPlaneOnly("etcd"); err != nil {
		return nil, err
	}
	return &pb.EtcdLeaveClusterResponse{Messages: []*pb.EtcdLeaveCluster{{}}}, s.leaveEtcd(ctx)
}

func (s machineService) EtcdRemoveMemberByID(_ context.Context, request *pb.EtcdRemoveMemberByIDRequest) (*pb.EtcdRemoveMemberByIDResponse, error) {
	err := s.askEtcd(func(_ *lan.Tx, cluster *lan.Etcd) error { return cluster.Remove(request.GetMemberId()) })
	if errors.Is(err, lan.ErrMemberNotFound) {
		err = status.Error(codes.NotFound, err.Error())
	}
	return &pb.EtcdRemoveMemberByIDResponse{Messages: []*pb.EtcdRemoveMemberByID{{}}}, err
}

func (s machineService) EtcdForfeitLeadership(context.Context, *pb.EtcdForfeitLeadershipRequest) (*pb.EtcdForfeitLeadershipResponse, error) {
	reply := &pb.EtcdForfeitLeadership{}
	return &pb.EtcdForfeitLeadershipResponse{Messages: []*pb.EtcdForfeitLeadership{reply}}, s.askEtcd(func(_ *lan.Tx, cluster *lan.Etcd) error {
		self := s.etcdData().Member
		next := slices.IndexFunc(cluster.Members, func(m lan.Member) bool { return m.ID != self && m.Up && !m.Learner })
		if len(cluster.Members) == 1 {
			return errors.New("there is no other member to take the lead")
		}
		if cluster.Leader == self && next >= 0 {
			cluster.Leader, reply.Member = cluster.Members[next].ID, cluster.Members[next].Hostname
		}
		return nil
	})
}

// etcdSnapshot is the content of a snapshot.
type etcdSnapshot struct {
	// Minor is the version of the cluster that it was taken from.
	Minor   int
	Objects kubeapi.Dump
}

// EtcdSnapshot is framed like etcd's, whole pages and then their SHA-256, but holds JSON.
func (s machineService) EtcdSnapshot(_ *pb.EtcdSnapshotRequest, stream grpc.ServerStreamingServer[common.Data]) error {
	var content []byte
	var truncate bool
	if err := s.askLocalEtcd(func(tx *lan.Tx, cluster *lan.Etcd) (err error) {
		truncate, s.faults.truncateSnapshot = s.faults.truncateSnapshot, false
		content, err = json.Marshal(etcdSnapshot{cluster.Minor, kubeapi.Store{Etcd: cluster.ID}.Dump(tx)})
		return err
	}); err != nil {
		return err
	}
	content = append(content, bytes.Repeat([]byte(" "), snapshotPage-len(content)%snapshotPage)...)
	sum := sha256.Sum256(content)
	if content = append(content, sum[:]...); truncate {
		content = content[:len(content)/2]
	}
	return sendChunks(stream, content)
}

func readSnapshot(snapshot []byte, skipHash bool) (etcdSnapshot, error) {
	content, hash := snapshot, []byte(nil)
	if len(snapshot)%snapshotPage == sha256.Size {
		content, hash = snapshot[:len(snapshot)-sha256.Size], snapshot[len(snapshot)-sha256.Size:]
	}
	if sum := sha256.Sum256(content); !skipHash && !bytes.Equal(sum[:], hash) {
		return etcdSnapshot{}, errors.New("error verifying snapshot: the hash is missing or does not match")
	}
	var read etcdSnapshot
	if json.Unmarshal(content, &read) != nil || read.Objects == nil {
		return etcdSnapshot{}, errors.New("error verifying snapshot: invalid database")
	}
	return read, nil
}

// EtcdRecover only stores the file. Bootstrap finds out what is in it.
func (s machineService) EtcdRecover(stream grpc.ClientStreamingServer[common.Data, pb.EtcdRecoverResponse]) error {
	if err := s.controlPlaneOnly("etcd"); err != nil {
		return err
	}
	var ready bool
	if s.locked(func() { ready = s.services.clock.value }); !ready {
		return status.Error(codes.FailedPrecondition, "etcd cannot take a snapshot to recover from yet")
	}
	var upload []byte
	for {
		chunk, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		if upload = append(upload, chunk.GetBytes()...); len(upload) > maxSnapshot {
			return status.Error(codes.ResourceExhausted, "no space left on device")
		}
	}
	s.locked(func() { s.services.etcd.upload = upload })
	return stream.SendAndClose(&pb.EtcdRecoverResponse{Messages: []*pb.EtcdRecover{{}}})
}
