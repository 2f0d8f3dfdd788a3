package e2e

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/testkit/testtool"
)

func TestAFullDiskIsExplainedAndOutlived(t *testing.T) {
	t.Parallel()
	disk := t.TempDir()
	if err := syscall.Mount("tmpfs", disk, "tmpfs", 0, "size=128m,mode=0700"); err != nil {
		testtool.Unavailable(t, "needs root, to mount a small disk: "+err.Error())
	}
	t.Cleanup(func() { require.NoError(t, syscall.Unmount(disk, syscall.MNT_DETACH)) })
	p := startProcess(t, disk)
	l := p.lab()
	c := cluster{controlPlanes: l.boot(1)}
	l.converge(c)
	kernelArgs := l.roost("jointoken", "kernel-args")

	filler := filepath.Join(disk, "filler")
	require.ErrorIs(t, os.WriteFile(filler, make([]byte, 128<<20), 0o600), syscall.ENOSPC)
	_, err := l.admin.Resources().Create(t.Context(), class("refused", "a"))
	require.ErrorContains(t, err, "is full")
	require.Contains(t, l.roost("get", "clusters"), name)
	l.backUp()
	c.workers = l.powerOn(sim.Options{KernelArgs: kernelArgs})

	require.NoError(t, os.Remove(filler))
	l.awaitPool(c.workers...)
	l.converge(c)
	require.NotContains(t, l.roost("get", "machineclasses"), "refused")
	p.kill()
	p.start()
	l.awaitServer()
	l.settle(name)
}
