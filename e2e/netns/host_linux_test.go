package netns

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/roostmetal/roost/internal/testkit/testtool"
)

// patience bounds every wait. It is far above what any should take.
const patience = 3 * time.Minute

func init() { testtool.Patience = patience }

// host is a network namespace. Its programs see only env, and end with the test.
type host struct {
	t               *testing.T
	role, namespace string
	ipPath          string
	env             []string
}

func newHost(t *testing.T, role string) *host {
	t.Helper()
	if os.Geteuid() != 0 {
		testtool.Unavailable(t, "needs root, to make network namespaces")
	}
	h := &host{t: t, role: role, namespace: "roost-" + role + "-" + rand.Text()[:6], ipPath: testtool.Program(t, "ip")}
	h.env = []string{"HOME=" + t.TempDir()}
	if output, err := exec.Command(h.ipPath, "netns", "add", h.namespace).CombinedOutput(); err != nil {
		testtool.Unavailable(t, fmt.Sprintf("cannot make a network namespace: %v: %s", err, output))
	}
	t.Cleanup(func() { assert.NoError(t, exec.Command(h.ipPath, "netns", "delete", h.namespace).Run()) })
	h.ip("link set lo up")
	h.sysctl("net/ipv4/ip_forward", "0") // a new namespace inherits the host's value
	return h
}

func (h *host) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, h.ipPath, append([]string{"netns", "exec", h.namespace}, args...)...)
	cmd.Env, cmd.SysProcAttr = h.env, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// try runs a program and returns its standard output. An error includes what it complained of.
func (h *host) try(limit time.Duration, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(h.t.Context(), limit)
	defer cancel()
	var stderr strings.Builder
	cmd := h.command(ctx, args...)
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s on %s: %w: %s", filepath.Base(args[0]), h.role, err, &stderr)
	}
	return string(stdout), err
}

func (h *host) run(args ...string) string {
	h.t.Helper()
	stdout, err := h.try(patience, args...)
	require.NoError(h.t, err, stdout)
	return strings.TrimSpace(stdout)
}

func (h *host) ip(format string, args ...any) string {
	h.t.Helper()
	return h.run(append([]string{h.ipPath}, strings.Fields(fmt.Sprintf(format, args...))...)...)
}

func (h *host) nft(script string) string {
	h.t.Helper()
	return h.run(testtool.Program(h.t, "nft"), script)
}

func (h *host) sysctl(name, value string) {
	h.t.Helper()
	var err error
	h.inside(func() { err = os.WriteFile("/proc/sys/"+name, []byte(value), 0) })
	require.NoError(h.t, err)
}

// inside calls do on a thread that is in the namespace. Sockets that it opens stay there, provided
// that it names no host and starts no goroutine to open them.
func (h *host) inside(do func()) {
	h.t.Helper()
	runtime.LockOSThread()
	home, err := os.Open("/proc/thread-self/ns/net")
	require.NoError(h.t, err)
	defer home.Close()
	there, err := os.Open("/run/netns/" + h.namespace)
	require.NoError(h.t, err)
	defer there.Close()
	require.NoError(h.t, unix.Setns(int(there.Fd()), unix.CLONE_NEWNET))
	do()
	require.NoError(h.t, unix.Setns(int(home.Fd()), unix.CLONE_NEWNET))
	// Not deferred: a thread that is still in the namespace must end with its goroutine.
	runtime.UnlockOSThread()
}

// daemon is a program that runs until it is killed.
type daemon struct {
	host           *host
	args           []string
	cmd            *exec.Cmd
	stdout, stderr testtool.Transcript
}

func (h *host) start(args ...string) *daemon {
	d := &daemon{host: h, args: args}
	h.t.Cleanup(func() {
		d.kill()
		if h.t.Failed() {
			h.t.Logf("%s %s on %s:\n%s%s", filepath.Base(args[0]), args[1], h.role, &d.stdout, &d.stderr)
		}
	})
	d.start()
	return d
}

func (d *daemon) start() {
	cmd := d.host.command(context.Background(), d.args...)
	cmd.Stdout, cmd.Stderr = &d.stdout, &d.stderr
	require.NoError(d.host.t, cmd.Start())
	d.cmd = cmd
}

func (d *daemon) kill() {
	if d.cmd != nil {
		assert.NoError(d.host.t, d.cmd.Process.Kill())
		assert.EqualError(d.host.t, d.cmd.Wait(), "signal: killed", "%s ran until it was killed", d.args[0])
		d.cmd = nil
	}
}
