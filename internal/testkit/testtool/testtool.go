// Package testtool finds the outside programs and sample files that tests use as judges, and
// holds the fixtures that several packages' tests share.
//
// A missing program skips the test by name on a bare machine and fails it in CI, so that a
// green CI run always means that the judge was asked.
package testtool

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/util/tasks"
)

// Program returns the path of an outside program, from PATH or the checkout's .tools/bin.
func Program(tb testing.TB, name string) string {
	tb.Helper()
	for _, candidate := range []string{filepath.Join(Root(), ".tools", "bin", name), name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	Unavailable(tb, "needs "+name+"; .ci/run installs it")
	return ""
}

// Unavailable skips a test that this machine cannot run, and fails it in CI.
func Unavailable(tb testing.TB, reason string) {
	tb.Helper()
	if os.Getenv("CI") != "" {
		tb.Fatal(reason)
	}
	tb.Skip(reason)
}

// Shared returns a path in the optional folder of third-party samples beside the checkout,
// and skips the test when it is absent.
func Shared(tb testing.TB, elem ...string) string {
	tb.Helper()
	path := filepath.Join(append([]string{Root(), "..", "shared"}, elem...)...)
	if _, err := os.Stat(path); err != nil {
		tb.Skipf("needs the third-party samples in %s", path)
	}
	return path
}

// Root returns the top of the checkout.
func Root() string { return root }

// root is found from the directory that a test starts in, as -trimpath hides the source's.
var root = func() string {
	dir, _ := os.Getwd()
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
	}
	return dir
}()

// SeedRapid makes the package's property tests draw the same cases on every run, unless the
// command line gives -rapid.seed. Call it from an init function of a test file that imports rapid.
func SeedRapid() {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
}

// NoCloudRole in a program's environment keeps its S3 client from asking for an instance's role.
const NoCloudRole = "AWS_EC2_METADATA_DISABLED=true"

// A test may run on a cloud's machine, and must never ask that for credentials. One that wants a
// role names a server of its own.
func init() {
	os.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	for _, name := range []string{"AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"} {
		os.Unsetenv(name)
	}
}

var planted atomic.Int64

// Panic is a bug that a test plants in Roost's way, and that Main therefore expects.
func Panic() {
	planted.Add(1)
	panic("a planted bug")
}

// Main runs a package's tests. Roost survives its own panics, so one could pass unnoticed: Main fails on any.
func Main(m *testing.M) {
	status := m.Run()
	if unplanned := tasks.Panics() - planted.Load(); unplanned > 0 {
		fmt.Printf("FAIL: Roost contained %d panics, whose stacks are in the log above\n", unplanned)
		status = 1
	}
	os.Exit(status)
}

var built sync.Map

// Binary builds one of the programs under cmd, and returns its path. All packages' tests share the
// file, so it is linked once for each change to its source.
func Binary(tb testing.TB, name string) string {
	tb.Helper()
	path := filepath.Join(Root(), "bin", "test", name)
	build, _ := built.LoadOrStore(name, sync.OnceValue(func() error {
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		lock := flock.New(path + ".lock")
		if err := lock.Lock(); err != nil {
			return err
		}
		defer lock.Close()
		cmd := exec.Command("go", "build", "-ldflags=-w", "-o", path, "./cmd/"+name)
		cmd.Dir = Root()
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, output)
		}
		return nil
	}))
	require.NoError(tb, build.(func() error)())
	return path
}

// Address returns a loopback address, free for TCP and UDP, that a server can be told to listen
// on. No other test is handed it until this one ends, even while the server is down: the port is
// below the ephemeral range, and a lock file reserves it.
func Address(tb testing.TB) string {
	tb.Helper()
	for range 100 {
		port := 20000 + rand.IntN(10000)
		lock := flock.New(filepath.Join(os.TempDir(), fmt.Sprintf("roost-test-port-%d", port)))
		if locked, _ := lock.TryLock(); !locked {
			continue
		}
		tb.Cleanup(func() { os.Remove(lock.Path()); lock.Close() })
		// Listening would be a surer probe, but a concurrent fork could then inherit the socket.
		address := fmt.Sprintf("127.0.0.1:%d", port)
		conn, err := net.Dial("tcp", address)
		if err != nil {
			return address
		}
		conn.Close()
	}
	tb.Fatal("no port is free")
	return ""
}

// Listen returns a listener on loopback that closes with the test.
func Listen(tb testing.TB) net.Listener {
	tb.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(tb, err)
	tb.Cleanup(func() { listener.Close() })
	return listener
}
