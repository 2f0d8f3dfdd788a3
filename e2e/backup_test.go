package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/testkit/testtool"
)

// run runs a command of the binary that needs no server.
func (p *process) run(args ...string) (string, error) {
	cmd := exec.CommandContext(p.t.Context(), p.args[0], args...)
	cmd.Env = []string{testtool.NoCloudRole}
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func (p *process) mustRun(args ...string) string {
	p.t.Helper()
	output, err := p.run(args...)
	require.NoError(p.t, err, output)
	return output
}

// loseDisk kills the server and destroys its data directory. It returns a copy of the master key.
func (p *process) loseDisk(l *lab) (keyFile string) {
	p.kill()
	key, err := os.ReadFile(filepath.Join(p.dataDir, "master.key"))
	require.NoError(p.t, err)
	require.NoError(p.t, os.RemoveAll(p.dataDir))
	return l.file(string(key))
}

func (l *lab) backUp() string {
	path := l.file("")
	l.roost("backup", "create", path)
	return path
}

func (p *process) restore(l *lab, backup, keyFile string) {
	p.mustRun("backup", "restore", backup, "--data-dir", p.dataDir, "--master-key-file", keyFile)
	p.start()
	l.awaitServer()
}

func TestARestoreAfterALostDiskTouchesNoMachine(t *testing.T) {
	t.Parallel()
	p := newProcess(t)
	l := p.lab()
	c := cluster{controlPlanes: l.boot(3), workers: l.bootWith(sim.Options{KernelArgs: l.roost("jointoken", "kernel-args", "--use-grpc-tunnel")})}
	spare := l.boot(1)
	l.converge(c)
	backup, before := l.backUp(), l.all.counts()

	// A backup outlives a change of key.
	require.Contains(t, p.mustRun("backup", "rotate-key", "--data-dir", p.dataDir), "restart Roost")
	p.kill()
	p.start()
	l.awaitServer()
	rotated := l.backUp()
	keyFile := p.loseDisk(l)

	content, err := os.ReadFile(backup)
	require.NoError(t, err)
	keys, err := os.ReadFile(keyFile)
	require.NoError(t, err)
	for want, files := range map[string][2]string{
		"damaged, incomplete": {l.file(string(content[:len(content)-1])), keyFile},
		"wrong master key":    {rotated, l.file(strings.Fields(string(keys))[1])},
	} {
		output, err := p.run("backup", "restore", files[0], "--data-dir", p.dataDir, "--master-key-file", files[1])
		require.Error(t, err)
		require.Contains(t, output, want)
		require.NoDirExists(t, p.dataDir)
	}

	p.restore(l, backup, keyFile)
	l.settle(name)
	l.awaitPool(spare...)
	l.requireCluster(name, c.controlPlanes, c.workers)
	require.Equal(t, before, l.all.counts())
	output, err := p.run("backup", "restore", backup, "--data-dir", p.dataDir)
	require.Error(t, err)
	require.Contains(t, output, "in use")

	c.workers = append(c.workers, spare...)
	l.converge(c)
}

func TestAfterAnOlderBackupWhatIsUnexpectedIsHeld(t *testing.T) {
	t.Parallel()
	p := newProcess(t)
	l := p.lab()
	c := cluster{controlPlanes: l.boot(1), workers: l.boot(2)}
	pooled := l.boot(1)
	l.converge(c)

	// The backup catches a worker on its way out. Later it serves again, beside two newcomers and a patch.
	leaver, shrunk := c.workers[1], c
	shrunk.workers = c.workers[:1]
	leaver.PowerOff()
	shrinking := l.start(l.templateCommand("sync", shrunk)...)
	l.until("the worker is leaving", func() bool {
		return strings.Contains(l.roost("get", "machinesetnode", leaver.UUID(), "-o", "yaml"), "tearingDown")
	})
	backup := l.backUp()
	leaver.PowerOn()
	l.succeeded(shrinking())
	c.workers, c.onControlPlane = slices.Concat(c.workers, pooled, l.boot(1)), patch("later", "machine: {nodeLabels: {added: later}}")
	l.converge(c)
	before := l.all.counts()

	p.restore(l, backup, p.loseDisk(l))
	require.Contains(t, l.awaitWait(name, fleet.WaitRestored, leaver).Message, "to be reset")
	l.until("the patched machine is held", func() bool {
		return strings.Contains(l.awaitWait(name, fleet.WaitRestored, c.controlPlanes...).Message, "another config")
	})
	for _, m := range c.workers[2:] {
		l.until("the newcomer is explained", func() bool {
			return strings.Contains(l.start("explain", "machine", m.UUID())().stdout, "runs a config")
		})
	}
	require.Equal(t, before, l.all.counts())

	// With the later template nothing differs but the newcomers, so resuming changes no machine.
	c.workers = c.workers[:2]
	l.sync(c)
	l.start("cluster", "resume", name)() // unless the hold has ended by itself
	l.settle(name)
	require.Equal(t, before, l.all.counts())

	// Once the template names the newcomers, they are adopted as they run.
	c.workers = l.all.without(c.controlPlanes...)
	l.converge(c)
	require.Equal(t, before, l.all.counts())
}
