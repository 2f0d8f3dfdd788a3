package sim_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/proto/talos/common"
	pb "github.com/roostmetal/roost/proto/talos/machine"
)

// setEtcd adds entries to cluster.etcd, with no reboot.
func (n node) setEtcd(entries string) {
	n.l.t.Helper()
	config := strings.Replace(n.l.config(spec{}), "etcd: {", "etcd: {"+entries+", ", 1)
	require.NoError(n.l.t, n.admin().apply(config, pb.ApplyConfigurationRequest_NO_REBOOT))
}

// powerCycle returns when the machine's API is back.
func (n node) powerCycle() client {
	n.l.t.Helper()
	n.Reboot()
	return n.admin()
}

func (n node) upgradeTo(version string) client {
	n.l.t.Helper()
	must(n.admin().Upgrade(n.l.ctx, &pb.UpgradeRequest{Image: n.l.installer(version), Force: true}))
	n.await("Talos "+version, func(s sim.State) bool { return s.Version == version && s.Stage != sim.StageOff })
	return n.admin()
}

func TestEtcdTakesItsSettingsOnlyWhenItStarts(t *testing.T) {
	for entries, complaint := range map[string]string{
		`extraArgs: {no-such-flag: "1"}`:                   "not defined: -no-such-flag",
		`extraArgs: {data-dir: /var/other}`:                "is Talos's own to set",
		`extraArgs: {experimental-corrupt-check-time: 1h}`: "not defined: -experimental-corrupt-check-time",
		`image: "registry.k8s.io/etcd:v3.6.8"`:             "invalid downgrade",
		`advertisedSubnets: [192.0.2.0/24]`:                "Waiting for etcd spec",
		`advertisedSubnets: [0.0.0.0/0, "!172.24.0.0/13"]`: "Waiting for etcd spec",
	} {
		t.Run(entries, func(t *testing.T) {
			l := newLab(t)
			n := l.cluster(1, sim.Options{TalosVersion: "v1.14.0"})[0]
			n.setEtcd(entries)
			must(n.admin().EtcdMemberList(l.ctx, &pb.EtcdMemberListRequest{}))
			n.powerCycle().awaitEtcd(complaint)
			require.Equal(t, sim.StageBooting, n.State().Stage)

			n.setEtcd(`extraArgs: {election-timeout: "2000", corrupt-check-time: 1h}`)
			n.powerCycle()
			n.awaitReady()
		})
	}
}

func TestEtcdsVersionRisesWithItsLastMemberAndNeverFalls(t *testing.T) {
	l := newLab(t)
	nodes := l.cluster(3, sim.Options{TalosVersion: "v1.13.9"})
	minor := func() int { return l.network.EtcdClusters()[0].Minor }
	move := func(n node, version string) {
		n.upgradeTo(version)
		n.awaitReady()
	}
	move(nodes[0], "v1.14.0")
	move(nodes[1], "v1.14.0")
	require.Equal(t, "3.7.0", must(nodes[1].admin().EtcdStatus(l.ctx, empty)).GetMessages()[0].GetMemberStatus().GetProtocolVersion())
	require.Equal(t, 6, minor())
	move(nodes[1], "v1.13.9")
	move(nodes[1], "v1.14.0")
	move(nodes[2], "v1.14.0")
	l.eventually("the version to rise", func() bool { return minor() == 7 })

	newcomer := l.configured(1, sim.Options{TalosVersion: "v1.13.9"}, spec{})[0]
	newcomer.admin().awaitEtcd("invalid downgrade")
	left := l.network.EtcdClusters()[0].Members[3]
	require.True(t, left.Learner && left.Hostname == "", "a learner that never ran stays behind")

	nodes[0].upgradeTo("v1.13.9").awaitEtcd("invalid downgrade")
	move(nodes[0], "v1.14.0")
}

func TestAnOlderEtcdDoesNotStartOnANewerSnapshot(t *testing.T) {
	l := newLab(t)
	lost := l.cluster(1, sim.Options{TalosVersion: "v1.14.0"})[0]
	snapshot := lost.admin().snapshot()
	lost.PowerOff()

	c := l.configured(1, sim.Options{TalosVersion: "v1.13.9"}, spec{})[0].admin()
	l.eventually("the upload", func() bool {
		upload := must(c.EtcdRecover(l.ctx))
		_ = upload.Send(&common.Data{Bytes: snapshot})
		return errorOf(upload.CloseAndRecv()) == nil
	})
	must(c.Bootstrap(l.ctx, &pb.BootstrapRequest{RecoverEtcd: true}))
	c.awaitEtcd("version 3.7.0 is not supported")
}

func TestAJoinerWithTheNameOfARunningMember(t *testing.T) {
	namesake := func(l *lab, of node) node {
		return l.configured(1, sim.Options{}, spec{machine: "network: {hostname: " + of.State().Hostname + "}"})[0]
	}
	t.Run("is kept out by the only member", func(t *testing.T) {
		l := newLab(t)
		namesake(l, l.cluster(1, sim.Options{})[0]).admin().awaitEtcd("not enough started members")
		require.Len(t, l.members(), 1)
	})
	t.Run("evicts one of several", func(t *testing.T) {
		l := newLab(t)
		victim := l.cluster(3, sim.Options{})[2]
		namesake(l, victim)
		victim.admin().awaitEtcd("permanently removed")
	})
}
