package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/server"
	"github.com/roostmetal/roost/internal/testkit/logintest"
)

func TestEachUpgradeHasASnapshotOrAConsent(t *testing.T) {
	t.Parallel()
	l := newLab(t, func(c *server.Config) { c.Snapshots.Keep = 1 })
	c := cluster{talos: talos112, kubernetes: "v1.33.5", controlPlanes: l.boot(1), workers: l.boot(1)}
	l.converge(c)
	kinds := func() []string {
		return each(l.snapshots(), func(s *client.Snapshot) string { return filepath.Ext(s.Name) })
	}

	// A file in the folder's place makes every snapshot fail.
	obstacle := filepath.Join(l.server.Config.DataDir, "snapshots")
	require.NoError(t, os.WriteFile(obstacle, nil, 0o600))
	c.talos = "v1.12.7"
	require.Contains(t, l.start(l.templateCommand("plan", c)...)().stdout, "taking a snapshot of etcd before the upgrade to Talos 1.12.7")
	boots := l.all.boots()
	syncing := l.start(l.templateCommand("sync", c)...)
	l.until("the upgrade is held", func() bool {
		return strings.Contains(l.awaitWait(name, fleet.WaitSnapshot, c.controlPlanes...).Remedy, "roost cluster snapshot skip "+name)
	})
	require.ErrorContains(t, l.admin.SkipUpgradeSnapshot(t.Context(), name, "Talos 1.12.8"), "the upgrade that waits is to Talos 1.12.7")
	offer := logintest.SignIn(t, l.server, "admin@example.com", "Admin").Open("/clusters/" + name).Follow("Go without…")
	require.Contains(t, offer.Text, "to Talos 1.12.7 without a snapshot?")
	require.Equal(t, boots, l.all.boots())
	l.roost("cluster", "snapshot", "skip", name, "-y")
	l.succeeded(syncing())
	l.verify(c)

	require.NoError(t, os.Remove(obstacle))
	c.talos, c.kubernetes = "v1.12.8", "v1.34.1"
	c.controlPlanes[0].TruncateNextSnapshot()
	l.converge(c)
	require.Equal(t, []string{".upgrade", ".upgrade"}, kinds(), "the consent was for one upgrade")
	for range 2 {
		l.roost("cluster", "snapshot", "create", name)
	}
	require.Equal(t, []string{".manual", ".upgrade", ".upgrade"}, kinds(), "other snapshots push none of them out")

	c.talos = "v1.12.9"
	syncing = l.start(l.templateCommand("sync", c)...)
	l.until("an etcd that gives only broken snapshots is upgraded", func() bool {
		c.controlPlanes[0].TruncateNextSnapshot()
		return c.controlPlanes[0].State().Version == c.talos
	})
	l.succeeded(syncing())
	require.Len(t, kinds(), 3)
}
