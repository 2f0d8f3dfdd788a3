package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/server"
	"github.com/roostmetal/roost/internal/sim"
)

func etcdImage(tag string) string {
	return patch("etcd", "cluster: {etcd: {image: registry.k8s.io/etcd:"+tag+"}}")
}

// createOn makes a ready cluster that can run on every Talos.
func (l *lab) createOn(talos string, controlPlanes int, onControlPlane string) cluster {
	l.t.Helper()
	ms := l.bootWith(sim.Options{Count: controlPlanes, TalosVersion: talos})
	c := cluster{talos: talos, kubernetes: kubernetes132, controlPlanes: ms, onControlPlane: onControlPlane}
	l.converge(c)
	return c
}

func TestARevertAcrossAnEtcdMinorIsRefused(t *testing.T) {
	t.Parallel()
	for _, tt := range []struct{ from, to, cause string }{
		{"v1.10.7", "v1.11.5", `etcd 3\.5.*3\.6`},
		{"v1.13.6", talos114, `etcd 3\.6.*3\.7`},
	} {
		t.Run("from "+tt.to, func(t *testing.T) {
			t.Parallel()
			l := newLab(t)
			old := l.createOn(tt.from, 1, "")
			c := old
			c.talos = tt.to
			l.converge(c)

			before := l.all.counts()
			require.Regexp(t, tt.cause, l.refused(l.templateCommand("sync", old)...))
			require.Regexp(t, tt.cause, l.refused(l.templateCommand("plan", old)...))
			l.converge(c)
			require.Equal(t, before, l.all.counts())
		})
	}
}

func TestAHalfDoneUpgradeIsRevertedAcrossAnEtcdMinor(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	old := l.createOn(talos113, 3, "")
	c := old
	c.talos = talos114
	steps := l.plan(c).Steps
	for _, m := range c.controlPlanes {
		if m.UUID() == steps[len(steps)-1].Machine {
			m.RevertNextUpgrade()
		}
	}
	l.sync(c)
	l.awaitWait(name, fleet.WaitUpgradeFailed)
	require.NotEmpty(t, l.all.where(on(talos114)))
	l.converge(old)
}

func TestAnUpgradeWhoseEtcdNeverStartedIsReverted(t *testing.T) {
	t.Parallel()
	l := newLab(t, func(c *server.Config) { c.Timing.EtcdJoin = time.Second })
	old := l.createOn(talos113, 1, patch("etcd", "cluster: {etcd: {extraArgs: {experimental-corrupt-check-time: 1h}}}"))
	c := old
	c.talos = talos114
	l.sync(c)
	l.until("it runs the etcd that lacks this flag", func() bool { return l.all[0].State().Version == talos114 })
	l.awaitWait(name, fleet.WaitEtcd)
	l.converge(old)
}

func TestAPinnedEtcdCountsInPlaceOfTalossOwn(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	old := l.createOn(talos113, 1, etcdImage("v3.6.8"))
	c := old
	c.talos = talos114
	l.converge(c)
	l.converge(old)

	for tag, cause := range map[string]string{"v3.5.21": `etcd 3\.5.*3\.6`, "v3.7.1": "flags"} {
		c = old
		c.onControlPlane = etcdImage(tag)
		require.Regexp(t, cause, l.refused(l.templateCommand("sync", c)...))
	}
}

func TestASnapshotIsNotRestoredIntoAnOlderEtcd(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.createOn(talos114, 1, "")
	l.roost("cluster", "snapshot", "create", name)
	saved := l.snapshots()[0]
	copied := cluster{name: "copy", talos: talos113, kubernetes: kubernetes132, onControlPlane: fromClass("none", 1) +
		fmt.Sprintf("bootstrapSpec: {clusterUUID: %s, snapshot: %s}", saved.ClusterUuid, saved.Name)}
	l.class("none", "absent")
	require.Regexp(t, `etcd 3\.6.*snapshot.*3\.7`, l.refused(l.templateCommand("sync", copied)...))
	copied.talos = talos114
	l.sync(copied)
}
