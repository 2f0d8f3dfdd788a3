package testtool

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/require"
)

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
