package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/server"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/testkit/s3test"
	"github.com/roostmetal/roost/internal/testkit/testtool"
)

// mark leaves a trace in a cluster's etcd.
func (l *lab) mark(mark string) {
	l.t.Helper()
	_, err := l.kube(name).CoreV1().ConfigMaps("default").Create(l.t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: mark}}, metav1.CreateOptions{})
	require.NoError(l.t, err)
}

func (l *lab) marks(cluster string) []string {
	l.t.Helper()
	list, err := l.kube(cluster).CoreV1().ConfigMaps("default").List(l.t.Context(), metav1.ListOptions{})
	require.NoError(l.t, err)
	return each(list.Items, func(m corev1.ConfigMap) string { return m.Name })
}

func (l *lab) snapshots() []*client.Snapshot {
	l.t.Helper()
	list, err := l.admin.ListSnapshots(l.t.Context(), name)
	require.NoError(l.t, err)
	return list.Snapshots
}

// verifyRestored gives the Nodes that came back with a snapshot time to be deleted.
func (l *lab) verifyRestored(c cluster) {
	l.t.Helper()
	l.settle(c.id())
	l.until("only the members have Nodes", func() bool { return len(l.nodes(c.id())) == len(c.members()) })
	l.verify(c)
}

func (l *lab) awaitOffline(ms ...*sim.Machine) {
	for _, m := range ms {
		l.awaitWait(name, fleet.WaitOffline, m)
	}
}

func TestScheduledSnapshotsAreKeptAndMissedWhenLate(t *testing.T) {
	t.Parallel()
	dir, metrics := filepath.Join(t.TempDir(), "shelf"), testtool.Address(t)
	l := newLab(t, func(c *server.Config) { c.Snapshots, c.Monitoring.Listen = server.Snapshots{To: dir, Keep: 2}, metrics })
	c := cluster{controlPlanes: l.boot(1)}
	l.converge(c)

	c.controlPlanes[0].TruncateNextSnapshot()
	require.Contains(t, l.refused("cluster", "snapshot", "create", name), "cut short")
	require.Empty(t, l.snapshots())
	manual := "metadata: {namespace: ephemeral, type: EtcdManualBackups.omni.sidero.dev, id: prod}\nspec: {backupat: {seconds: %d}}\n"
	require.Contains(t, l.refused("apply", "-f", l.file(fmt.Sprintf(manual, 1))), "ten minutes")
	l.roost("apply", "-f", l.file(fmt.Sprintf(manual, time.Now().Unix())))
	l.until("the manual snapshot is shown", func() bool { return len(l.listed(resource.EtcdBackups.Type)) == 1 })
	first := l.snapshots()[0].Name
	require.Contains(t, l.roost("get", "etcdbackup", "--selector", "omni.sidero.dev/cluster=prod"), first)

	uuid, out := l.snapshots()[0].ClusterUuid, filepath.Join(l.dir, "extracted")
	_, err := server.ExtractSnapshot(l.server.Config, l.file("no snapshot"), out)
	require.ErrorContains(t, err, "damaged")
	_, err = server.ExtractSnapshot(l.server.Config, filepath.Join(dir, "snapshots", uuid, first), out)
	require.NoError(t, err)
	generated, err := l.run(nil, "talosctl", "gen", "config", name, "https://roost.test:6443", "--with-secrets", filepath.Join(out, "secrets.yaml"), "-t", "controlplane", "-o", "-")
	require.NoError(t, err, generated)
	require.Contains(t, generated, store.Clusters.Get(l.server.Store().Snapshot(), name).Secrets.Kubernetes.SecretboxEncryptionSecret)

	second, err := l.admin.TakeSnapshot(t.Context(), name)
	require.NoError(t, err)
	c.onCluster = "features: {backupConfiguration: {interval: 1s}}"
	l.sync(c)
	l.until("the schedule has begun", func() bool { return l.snapshots()[0].Name != second.Name })
	scheduled := l.snapshots()[0].Name
	l.until("a scheduled one has made room", func() bool { return !strings.Contains(l.roost("cluster", "snapshot", "list"), scheduled) })
	require.Subset(t, each(l.snapshots(), (*client.Snapshot).GetName), []string{first, second.Name}, "those that a person took stay")

	// A file stands where the folder of the cluster's name should be.
	index := filepath.Join(dir, "snapshots", "clusters")
	l.until("the shelf is broken", func() bool { return os.RemoveAll(index) == nil && os.WriteFile(index, nil, 0o600) == nil })
	l.until("the snapshot is late", func() bool {
		_, scrape := fetch(t, "http://"+metrics+"/metrics")
		explained := l.succeeded(l.start("explain", "cluster", name)()).output()
		return strings.Contains(explained, "is late") && strings.Contains(explained, dir) && strings.Contains(scrape, "roost_snapshots_late 1")
	})
	require.NoError(t, os.Remove(index))
	l.until("it has caught up", func() bool { return len(l.report(name).Warnings) == 0 })
}

func TestASnapshotInS3OutlivesItsCluster(t *testing.T) {
	t.Parallel()
	bucket := fmt.Sprintf("metadata: {type: EtcdBackupS3Configs.omni.sidero.dev, id: etcd-backup-s3-conf}\n"+
		"spec: {bucket: %s, endpoint: %q, accesskeyid: %s, secretaccesskey: %s}\n", s3test.Bucket, s3test.Start(t), s3test.AccessKey, s3test.SecretKey)
	l := newLab(t)
	l.roost("apply", "-f", l.file(bucket))
	c := l.create(1, 1)
	l.mark("before")
	spec := l.roost("cluster", "snapshot", "create", name)
	l.mark("after")
	old := store.Clusters.Get(l.server.Store().Snapshot(), name).Secrets
	c.onControlPlane = spec
	require.Contains(t, l.refused(l.templateCommand("sync", c)...), "roost cluster recover")
	l.dissolve(name, c.members())
	require.Contains(t, l.roost("cluster", "snapshot", "list"), "prod (deleted)")
	require.NoDirExists(t, filepath.Join(l.server.Config.DataDir, "snapshots"))
	l.server.Restart()

	c.name = "copy"
	wrong := c
	wrong.onControlPlane = strings.Replace(spec, "snapshot: 2", "snapshot: 1", 1)
	l.awaitServer()
	require.Contains(t, l.refused(l.templateCommand("sync", wrong)...), "has no snapshot")
	wrong.onControlPlane, wrong.kubernetes = spec, kubernetes132
	require.Contains(t, l.refused(l.templateCommand("sync", wrong)...), "cannot safely read")

	// The Operator of one cluster does not get at another's data this way.
	l.roost("apply", "-f", l.file("metadata: {type: AccessPolicies.omni.sidero.dev, id: access-policy}\n"+
		"spec: {rules: [{users: [test-reader@serviceaccount.omni.sidero.dev], clusters: [copy], role: Operator}]}\n"))
	admin := l.env["OMNI_SERVICE_ACCOUNT_KEY"]
	l.env["OMNI_SERVICE_ACCOUNT_KEY"] = l.server.Key("Reader")
	require.Contains(t, l.refused(l.templateCommand("sync", c)...), `copies the data and keys of cluster "prod"`)
	l.env["OMNI_SERVICE_ACCOUNT_KEY"] = admin

	l.sync(c)
	l.verifyRestored(c)
	require.Contains(t, l.marks(c.name), "before")
	require.NotContains(t, l.marks(c.name), "after")
	now := store.Clusters.Get(l.server.Store().Snapshot(), c.name).Secrets
	require.Contains(t, string(c.controlPlanes[0].State().ActiveConfig), old.Kubernetes.SecretboxEncryptionSecret)
	require.True(t, string(old.Certs.ServiceAccount.Key) == string(now.Certs.ServiceAccount.Key))
	require.NotEqual(t, old.Cluster.ID, now.Cluster.ID)
	require.NotEqual(t, old.Certs.Etcd.Certificate, now.Certs.Etcd.Certificate)
	l.sync(c) // the bootstrapSpec may stay in the template
}

func TestLostQuorumIsRecoveredFromTheSurvivor(t *testing.T) {
	t.Parallel()
	l := newLab(t, noticeDeaths, func(c *server.Config) { c.Timing.EtcdJoin = time.Second })
	c := l.create(3, 1)
	survivor, lost := c.controlPlanes[0], c.controlPlanes[1:]
	l.mark("latest")
	require.Contains(t, l.refused("cluster", "recover", name, "-y"), "has a quorum")
	workers := c.workers.counts()
	lost[0].PowerOff()
	lost[1].PowerOff()
	l.awaitOffline(lost...)
	l.until("the way out is named", func() bool {
		return strings.Contains(l.roost("explain", "cluster", name), "roost cluster recover prod")
	})

	l.until("they count as lost", func() bool { return l.start("cluster", "recover", name, "--dry-run")().status == 0 })
	before := survivor.State().Counts
	require.Contains(t, l.roost("cluster", "recover", name, "--dry-run"), lost[1].UUID()+": lost")
	_, err := l.admin.RecoverCluster(t.Context(), &client.RecoveryRequest{Cluster: name, Lost: lost[:1].ids()})
	require.ErrorContains(t, err, "not named as lost")
	survivor.TruncateNextSnapshot()
	require.Contains(t, l.refused("cluster", "recover", name, "-y"), "nothing was changed")
	require.Empty(t, l.snapshots())
	require.Equal(t, before, survivor.State().Counts)

	survivor.LoseNextReply("ApplyConfiguration")
	l.roost("cluster", "recover", name, "-y")
	require.True(t, l.snapshots()[0].Rescued)
	l.until("the survivor has rebooted", func() bool { return survivor.State().Boots > before.Boots })
	l.server.Restart()
	l.awaitServer()
	l.until("etcd is back", func() bool {
		return survivor.State().Ready && strings.Contains(l.roost("explain", "cluster", name), "etcd is recovered")
	})
	require.Contains(t, l.marks(name), "latest")

	// A lost machine that returns has its data saved, and is rebuilt.
	for _, m := range lost {
		m.PowerOn()
		l.until("it is reset", func() bool { return m.State().Resets > 0 })
	}
	l.verifyRestored(c)
	require.Contains(t, l.marks(name), "latest")
	require.Len(t, l.snapshots(), 3)
	require.Equal(t, 1, bootstraps(l.all))
	require.Zero(t, survivor.State().Resets, "it keeps its local volumes")
	require.NotContains(t, string(survivor.State().ActiveConfig), "force-new-cluster")
	require.Equal(t, workers, c.workers.counts())
}

func TestASurvivorThatFailsAndAQuorumThatReturnsAreWipedOnlyWithConsent(t *testing.T) {
	t.Parallel()
	l := newLab(t, noticeDeaths)
	c := l.create(3, 0)
	survivor, lost := c.controlPlanes[0], c.controlPlanes[1:]
	l.roost("cluster", "snapshot", "create", name)
	lost[0].PowerOff()
	lost[1].PowerOff()
	l.awaitOffline(lost...)
	broken := c
	broken.onControlPlane = patch("etcd", "cluster: {etcd: {extraArgs: {no-such-flag: 'true'}}}")
	l.sync(broken)
	boots := survivor.State().Boots
	l.until("they count as lost", func() bool { return l.start("cluster", "recover", name, "-y")().status == 0 })
	l.until("the survivor has rebooted", func() bool { return survivor.State().Boots > boots })
	l.awaitWait(name, fleet.WaitEtcd, survivor)
	require.Contains(t, l.refused("cluster", "recover", name, "--abort"), "must run its course")
	require.Zero(t, survivor.State().Resets)

	require.Contains(t, l.roost("cluster", "recover", name, "--snapshot", "latest", "-y"), "STATE and EPHEMERAL are wiped")
	l.sync(c)
	l.until("etcd is back", func() bool { return strings.Contains(l.roost("explain", "cluster", name), "etcd is recovered") })
	require.Equal(t, 1, survivor.State().Resets)

	lost[0].PowerOn()
	lost[1].PowerOn()
	for _, m := range lost {
		l.until("the old quorum is noticed", func() bool {
			return strings.Contains(l.awaitWait(name, fleet.WaitRecovery, m).Remedy, "roost machine reinstall")
		})
		require.Zero(t, m.State().Resets)
	}
	for _, m := range lost {
		l.roost("machine", "reinstall", m.UUID())
	}
	l.verifyRestored(c)
}

func TestALostUplinkCostsAHealthySiteNothing(t *testing.T) {
	t.Parallel()
	l := newLab(t, noticeDeaths, func(c *server.Config) { c.Timing.Patience = 500 * time.Millisecond })
	c := l.create(3, 0)
	l.roost("cluster", "snapshot", "create", name)
	l.mark("later")
	before := l.all.counts()
	for _, m := range l.all {
		m.Partition(true)
	}
	for _, m := range l.all {
		l.awaitWait(name, fleet.WaitSiteDark, m)
	}
	require.NotRegexp(t, "recover|--force", l.roost("explain", "cluster", name)+l.roost("explain", "machine", l.all[0].UUID()))
	l.until("they have been silent for long", func() bool { return l.start("cluster", "recover", name, "--declare-dead", "-d")().status == 0 })
	require.Contains(t, l.refused("cluster", "recover", name, "-y", "--force"), "lost uplink")

	require.Contains(t, l.roost("cluster", "recover", name, "--declare-dead", "-y"), "STATE and EPHEMERAL are wiped")
	require.Contains(t, l.awaitWait(name, fleet.WaitRecovery).Remedy, "--abort")
	l.roost("cluster", "recover", name, "--abort")
	require.Contains(t, l.refused("cluster", "recover", name, "--abort"), "no recovery is planned")

	l.roost("cluster", "recover", name, "--declare-dead", "-y")
	for _, m := range l.all {
		m.Partition(false)
	}
	l.verify(c)
	require.Contains(t, l.roost("explain", "cluster", name), "the recovery stopped by itself")
	require.Contains(t, l.marks(name), "later")
	require.Equal(t, before, l.all.counts())
}

func TestASiteThatIsGoneIsRebuiltOnOtherMachines(t *testing.T) {
	t.Parallel()
	l := newLab(t, noticeDeaths, func(c *server.Config) { c.Timing.Patience = 500 * time.Millisecond })
	c := l.create(1, 0)
	dead, spare := c.controlPlanes[0], l.boot(1)
	l.mark("saved")
	l.roost("cluster", "snapshot", "create", name)
	dead.PowerOff()
	l.until("it counts as lost", func() bool { return l.start("cluster", "recover", name, "--declare-dead", "-y")().status == 0 })
	c.controlPlanes = spare
	synced := l.start(l.templateCommand("sync", c)...) // it waits for the dead machine to go
	l.until("the spare has started etcd", func() bool { return spare[0].State().Bootstraps > 0 })
	l.roost("cluster", "machine", "delete", dead.UUID(), "--force", "-y")
	l.succeeded(synced())
	l.settle(name)
	require.Contains(t, l.marks(name), "saved")
	require.False(t, store.Machines.Get(l.server.Store().Snapshot(), dead.UUID()).Quarantine.Wipe, "should it return, it is left as it is")
}

func TestARollBackKeepsEphemeralWhereTalosAllows(t *testing.T) {
	t.Parallel()
	ownPartition := patch("etcd", "{apiVersion: v1alpha1, kind: VolumeConfig, name: ETCD, provisioning: {minSize: 1GiB, maxSize: 2GiB}}")
	for title, tt := range map[string]struct {
		talos, patch  string
		controlPlanes int
		wiped         int
	}{
		"all but the last member leave etcd": {controlPlanes: 3, wiped: 1},
		"etcd has a partition of its own":    {talos: talos114, patch: ownPartition, controlPlanes: 1},
	} {
		t.Run(title, func(t *testing.T) {
			t.Parallel()
			l := newLab(t)
			c := cluster{talos: tt.talos, onControlPlane: tt.patch, controlPlanes: l.bootWith(sim.Options{Count: tt.controlPlanes, TalosVersion: tt.talos})}
			l.converge(c)
			l.roost("cluster", "snapshot", "create", name)
			l.mark("later")
			require.Contains(t, l.refused("cluster", "recover", name, "--force", "-y"), "give --snapshot and --force")
			request := &client.RecoveryRequest{Cluster: name, Snapshot: "latest", Force: true, Shown: "something else"}
			_, err := l.admin.RecoverCluster(t.Context(), request)
			require.ErrorContains(t, err, "nothing was done")
			request.Shown = ""
			recovery, err := l.admin.RecoverCluster(t.Context(), request)
			require.NoError(t, err)
			l.verifyRestored(c)
			require.NotContains(t, l.marks(name), "later")
			wiped := l.all.where(func(s sim.State) bool {
				return slices.ContainsFunc(s.DiskWrites, func(w sim.DiskWrite) bool { return w.What == "wipe EPHEMERAL" })
			})
			require.Len(t, wiped, tt.wiped)
			require.ElementsMatch(t, recovery.WipesEphemeral, wiped.ids())
		})
	}
}

func TestAnOnlyControlPlaneThatLostItsDiskIsRecoveredFromASnapshot(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	c := l.create(1, 1)
	l.mark("first")
	first := l.succeeded(l.start("cluster", "snapshot", "create", name)())
	l.mark("second")
	l.roost("cluster", "snapshot", "create", name)
	l.wipeByHand(c.controlPlanes[0], "STATE", "EPHEMERAL")
	l.awaitWait(name, fleet.WaitBlank)
	require.Contains(t, l.refused("cluster", "recover", name, "--snapshot", "typo", "-y"), "no snapshot")
	l.roost("cluster", "recover", name, "-y")
	l.verifyRestored(c)
	require.Contains(t, l.marks(name), "second")

	// A healthy cluster goes back in time only when forced.
	l.roost("cluster", "recover", name, "--snapshot", strings.Fields(first.stdout)[4], "--force", "-y")
	l.verifyRestored(c)
	require.Contains(t, l.marks(name), "first")
	require.NotContains(t, l.marks(name), "second")
}
