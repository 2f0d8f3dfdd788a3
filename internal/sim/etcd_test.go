package sim_test

import (
	"bytes"
	"crypto/sha256"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/proto/talos/common"
	pb "github.com/roostmetal/roost/proto/talos/machine"
	res "github.com/roostmetal/roost/proto/talos/resources"
)

func (c client) snapshot() []byte {
	return joined(must(drain(c.EtcdSnapshot(c.l.ctx, &pb.EtcdSnapshotRequest{}))))
}

func intact(snapshot []byte) bool {
	sum := sha256.Sum256(snapshot[:len(snapshot)-sha256.Size])
	return len(snapshot)%512 == sha256.Size && bytes.HasSuffix(snapshot, sum[:])
}

func (c client) memberID() uint64 {
	var member res.EtcdMemberSpec
	require.NoError(c.l.t, c.get(res.NamespaceEtcd, res.TypeEtcdMember, res.IDEtcdMember, &member))
	return must(strconv.ParseUint(member.GetMemberId(), 16, 64))
}

func (c client) awaitEtcd(message string) {
	c.l.t.Helper()
	c.l.eventually("etcd to say "+message, func() bool {
		return bytes.Contains(joined(must(drain(c.Logs(c.l.ctx, &pb.LogsRequest{Namespace: "system", Id: "etcd", TailLines: 1})))), []byte(message))
	})
}

func TestRule19ControlPlanesWaitForEtcd(t *testing.T) {
	l := newLab(t)
	nodes := l.configured(3, sim.Options{}, spec{})
	l.never("one left BOOTING", func() bool {
		return nodes[0].State().Stage != sim.StageBooting || nodes[2].State().Stage != sim.StageBooting
	})
	nodes[0].bootstrap()
	for _, n := range nodes {
		n.awaitStage(sim.StageRunning)
	}
	members := must(nodes[2].admin().EtcdMemberList(l.ctx, &pb.EtcdMemberListRequest{})).GetMessages()[0].GetMembers()
	require.Len(t, members, 3)
	require.Equal(t, nodes[0].admin().memberID(), members[0].GetId())
	require.Empty(t, l.network.Violations())
}

func TestRule20Bootstrap(t *testing.T) {
	l := newLab(t)
	bootstrap := func(c client) error { return errorOf(c.Bootstrap(l.ctx, &pb.BootstrapRequest{})) }
	requireCode(t, codes.FailedPrecondition, bootstrap(l.fresh(sim.Options{TalosVersion: "1.13.9"}).insecure()), "too early")
	worker := l.configured(1, sim.Options{}, spec{worker: true})[0]
	worker.HoldClockSync(true)
	requireCode(t, codes.FailedPrecondition, bootstrap(worker.admin()), "of this type cannot be bootstrapped")
	requireCode(t, codes.Unimplemented, errorOf(worker.admin().EtcdStatus(l.ctx, empty)))
	requireCode(t, codes.Unimplemented, bootstrap(l.configured(1, sim.Options{TalosVersion: "1.13.9"}, spec{worker: true})[0].admin()))

	nodes := l.configured(2, sim.Options{}, spec{})
	nodes[1].Isolate(true)
	nodes[0].bootstrap()
	nodes[0].HoldClockSync(true)
	requireCode(t, codes.FailedPrecondition, bootstrap(nodes[0].admin()), "clock has yet to be set")
	nodes[0].HoldClockSync(false)
	nodes[0].awaitReady()
	requireCode(t, codes.AlreadyExists, bootstrap(nodes[0].admin()))
	require.Empty(t, l.network.Violations())

	nodes[1].bootstrap()
	require.Len(t, l.network.EtcdClusters(), 2)
	require.Equal(t, sim.SecondEtcdCluster, l.network.Violations()[0].Kind)
}

func TestRule21Membership(t *testing.T) {
	l := newLab(t)
	nodes := l.cluster(3, sim.Options{})
	c, left := nodes[0].admin(), nodes[2].admin().memberID()
	require.Empty(t, must(nodes[1].admin().EtcdForfeitLeadership(l.ctx, &pb.EtcdForfeitLeadershipRequest{})).GetMessages()[0].GetMember())
	require.NotEmpty(t, must(c.EtcdForfeitLeadership(l.ctx, &pb.EtcdForfeitLeadershipRequest{})).GetMessages()[0].GetMember())
	require.NotEqual(t, c.memberID(), must(c.EtcdStatus(l.ctx, empty)).GetMessages()[0].GetMemberStatus().GetLeader())
	upgrade := func() error { return errorOf(c.Upgrade(l.ctx, &pb.UpgradeRequest{Image: l.installer("v1.12.7")})) }
	remove := func(id uint64) error {
		return errorOf(c.EtcdRemoveMemberByID(l.ctx, &pb.EtcdRemoveMemberByIDRequest{MemberId: id}))
	}

	nodes[2].reset(false)
	nodes[2].awaitBoot(2, sim.StageMaintenance)
	require.Len(t, l.members(), 3, "a reset that is not graceful leaves the member behind")
	require.ErrorContains(t, upgrade(), "every member of etcd healthy")
	require.ErrorContains(t, remove(nodes[1].admin().memberID()), "unhealthy cluster")

	newcomer := l.configured(1, sim.Options{}, spec{})[0]
	newcomer.admin().awaitEtcd("unhealthy cluster")
	requireCode(t, codes.NotFound, remove(1))
	require.NoError(t, remove(left))
	newcomer.awaitReady()

	newcomer.reset(true)
	newcomer.awaitBoot(2, sim.StageMaintenance)
	require.Len(t, l.members(), 2)
	require.ErrorContains(t, upgrade(), "has two members")
	must(nodes[1].admin().EtcdLeaveCluster(l.ctx, &pb.EtcdLeaveClusterRequest{}))
	require.Len(t, l.members(), 1)

	nodes[0].reset(true)
	l.awaitFailure(common.Code_FATAL, "not enough started members")
	nodes[0].awaitBoot(2, sim.StageRunning)
	nodes[1].Reboot()
	l.eventually("the member that left to join again", func() bool { return len(l.members()) == 2 })
	require.Empty(t, l.network.Violations())
}

func TestRule21JoinerIsALearnerAndEvictsItsNamesake(t *testing.T) {
	l := newLab(t)
	nodes := l.cluster(3, sim.Options{})
	name, old := nodes[2].State().Hostname, nodes[2].admin().memberID()
	nodes[2].PowerOff()
	joiner := l.configured(1, sim.Options{Speed: 20}, spec{machine: "network: {hostname: " + name + "}"})[0]
	joiner.awaitStage(sim.StageRunning)
	require.Contains(t, string(joined(must(drain(joiner.admin().Logs(l.ctx, &pb.LogsRequest{Namespace: "system", Id: "etcd", TailLines: -1}))))), "learner")
	cluster := l.network.EtcdClusters()[0]
	_, stillThere := cluster.Member(old)
	require.False(t, stillThere)
	require.Len(t, cluster.Members, 3)
	require.False(t, cluster.Members[2].Learner)
}

func TestRule21Quorum(t *testing.T) {
	l := newLab(t)
	nodes := l.cluster(3, sim.Options{})
	c := nodes[0].admin()
	nodes[1].PowerOff()
	nodes[2].Isolate(true)
	require.ErrorContains(t, errorOf(c.EtcdMemberList(l.ctx, &pb.EtcdMemberListRequest{})), "no leader")
	require.ErrorContains(t, errorOf(nodes[2].admin().EtcdMemberList(l.ctx, &pb.EtcdMemberListRequest{})), "no leader")
	require.Empty(t, l.network.Violations(), "no call did this")

	nodes[2].Isolate(false)
	must(nodes[2].admin().Reboot(l.ctx, &pb.RebootRequest{}))
	nodes[2].awaitBoot(2, sim.StageRunning)
	violations := l.network.Violations()
	require.Len(t, violations, 1)
	require.Equal(t, sim.QuorumLost, violations[0].Kind)
	require.Equal(t, "Reboot", violations[0].Call)
}

func TestDeletingAClusterIsNoViolation(t *testing.T) {
	l := newLab(t)
	for i, n := range l.cluster(3, sim.Options{}) {
		n.reset(false)
		n.awaitBoot(2, sim.StageMaintenance)
		require.Equal(t, i == 1, len(l.network.Violations()) == 1)
	}
	require.Empty(t, l.network.EtcdClusters())
}

func TestRecoveryFromASnapshot(t *testing.T) {
	l := newLab(t)
	lost := l.cluster(1, sim.Options{})[0]
	must(lost.clientset().CoreV1().ConfigMaps("default").Create(l.ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "kept"}}, metav1.CreateOptions{}))
	snapshot := lost.admin().snapshot()
	lost.PowerOff()

	n := l.configured(1, sim.Options{}, spec{})[0]
	c := n.admin()
	recoverFrom := func(data []byte) {
		l.eventually("the upload", func() bool {
			upload := must(c.EtcdRecover(l.ctx))
			_ = upload.Send(&common.Data{Bytes: data})
			return errorOf(upload.CloseAndRecv()) == nil
		})
		must(c.Bootstrap(l.ctx, &pb.BootstrapRequest{RecoverEtcd: true}))
	}
	recoverFrom(snapshot[:100])
	c.awaitEtcd("error verifying snapshot")
	recoverFrom(snapshot)
	n.awaitReady()
	must(n.clientset().CoreV1().ConfigMaps("default").Get(l.ctx, "kept", metav1.GetOptions{}))
	require.Empty(t, l.network.Violations())
}

func TestForceNewClusterDropsTheOtherMembersAtTheNextBoot(t *testing.T) {
	l := newLab(t)
	nodes := l.cluster(3, sim.Options{})
	id := nodes[0].admin().memberID()
	nodes[1].PowerOff()
	nodes[2].PowerOff()
	config := string(nodes[0].State().ActiveConfig)
	forced := strings.Replace(config, "etcd: {", `etcd: {extraArgs: {force-new-cluster: "true"}, `, 1)
	require.NotEqual(t, config, forced)
	require.NoError(t, nodes[0].admin().apply(forced, pb.ApplyConfigurationRequest_NO_REBOOT))
	require.ErrorContains(t, errorOf(nodes[0].admin().EtcdMemberList(l.ctx, &pb.EtcdMemberListRequest{})), "no leader")

	nodes[0].Reboot()
	nodes[0].awaitBoot(2, sim.StageRunning)
	members := must(nodes[0].admin().EtcdMemberList(l.ctx, &pb.EtcdMemberListRequest{})).GetMessages()[0].GetMembers()
	require.Len(t, members, 1)
	require.Equal(t, id, members[0].GetId())
	require.Empty(t, l.network.Violations())
}
