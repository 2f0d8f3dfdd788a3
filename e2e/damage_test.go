package e2e

import (
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/state/store/etcd"
	"github.com/roostmetal/roost/internal/testkit/testtool"
	"github.com/roostmetal/roost/proto/omni"
)

// restartWithDamage flips a bit in the first stored entry under each prefix.
func (l *lab) restartWithDamage(prefixes ...string) {
	l.server.Stop()
	database, err := etcd.Start(l.t.Context(), filepath.Join(l.server.Config.DataDir, "etcd"))
	require.NoError(l.t, err)
	_, err = database.Load(l.t.Context())
	require.NoError(l.t, err)
	for _, prefix := range prefixes {
		found, err := database.Scan(l.t.Context(), prefix, prefix+"\xff", 1)
		require.NoError(l.t, err)
		require.Len(l.t, found, 1, prefix)
		found[0].Value[20] ^= 1
		require.NoError(l.t, database.Commit(l.t.Context(), found))
	}
	database.Close()
	l.server.Restart()
	l.awaitServer()
}

func TestABadRowCostsOnlyItsOwnCluster(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	patched := cluster{controlPlanes: l.boot(1), onControlPlane: patch("label", "machine: {nodeLabels: {kept: always}}")}
	other := cluster{name: "other", controlPlanes: l.boot(1)}
	l.converge(patched)
	l.sync(other)
	l.settle(other.name)
	before := l.all.counts()

	l.restartWithDamage("rows/"+resource.ConfigPatches.Type+"/", store.LogPrefix)
	l.until("the cluster that lost its patch is held", func() bool {
		return strings.Contains(l.awaitWait(name, fleet.WaitRestored, patched.controlPlanes...).Message, "another config")
	})
	l.settle(other.name)
	require.Contains(t, l.roost("explain", "cluster", name), "was damaged")
	require.Contains(t, l.roost("audit-log"), "cannot be read")

	l.sync(patched)
	l.settle(name)
	require.Equal(t, before, l.all.counts(), "no machine was touched")

	t.Log("a cluster whose keys are lost gets no new ones")
	l.restartWithDamage("rows/clusters/")
	lost, whole := patched, other
	if store.Clusters.Get(l.server.Store().Snapshot(), name) != nil {
		lost, whole = other, patched
	}
	require.False(t, store.Clusters.Get(l.server.Store().Snapshot(), whole.id()).Restored)
	lost.onControlPlane, whole.onControlPlane = patch("more", "machine: {nodeLabels: {a: b}}"), patch("more", "machine: {nodeLabels: {a: b}}")
	require.Contains(t, l.refused(l.templateCommand("sync", lost)...), "roost backup restore")
	require.Contains(t, l.refused("explain", "cluster", lost.id()), "roost backup restore")
	l.sync(whole)
	l.settle(whole.id())
}

func TestIdleConnectionsLeaveDescriptorsForTheStore(t *testing.T) {
	t.Parallel()
	const descriptors = 256
	p := newProcess(t)
	l := p.lab()
	p.kill()
	p.args = append([]string{testtool.Program(t, "prlimit"), fmt.Sprint("--nofile=", descriptors)}, p.args...)
	p.start()
	l.awaitServer()

	for range 2 * descriptors {
		conn, err := net.Dial("tcp", p.args[slices.Index(p.args, "--listen")+1])
		require.NoError(t, err)
		defer conn.Close()
	}
	// This is more than a segment of etcd's log, so it must open new files.
	for i := range 9 {
		large := resource.ConfigPatches.New(fmt.Sprint("large-", i), &omni.ConfigPatchSpec{Data: "machine: {nodeLabels: {a: b}}\n# " + strings.Repeat("x", 2<<20)})
		large.Labels[resource.LabelMachine] = "00000000-0000-4000-8000-000000000001"
		_, err := l.admin.Resources().Create(t.Context(), large)
		require.NoError(t, err)
	}
	l.class("newcomer", "a")
}
