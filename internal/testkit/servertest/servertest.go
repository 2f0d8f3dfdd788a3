// Package servertest starts a real server for a test, on loopback, with a stand-in image factory
// and waits that are short enough for simulated machines.
package servertest

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/server"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/sim/factory"
	"github.com/roostmetal/roost/internal/testkit/testtool"
)

// Timing is the planner's pace in tests.
var Timing = plan.Timing{
	Poll: 50 * time.Millisecond, Patience: 3 * time.Second, Settle: 150 * time.Millisecond,
	Soak: 300 * time.Millisecond, NetworkLag: 300 * time.Millisecond, Try: 6 * time.Second, EtcdJoin: 20 * time.Second,
}

// Server is a running server. It stops with the test.
type Server struct {
	*server.Server
	Config server.Config
	// Env holds the variables of admin.env, and Admin is a client that uses them.
	Env   map[string]string
	Admin *client.Client

	tb   testing.TB
	stop func()
}

// Start starts a server on an empty directory. Each change may edit its settings first.
func Start(tb testing.TB, changes ...func(*server.Config)) *Server {
	tb.Helper()
	images := httptest.NewServer(factory.New())
	tb.Cleanup(images.Close)
	s := &Server{tb: tb, stop: func() {}, Config: server.Config{
		DataDir: tb.TempDir(), Listen: testtool.Address(tb), WireGuardListen: testtool.Address(tb), ImageFactory: images.URL,
		Timing: Timing, QuietTime: 200 * time.Millisecond,
		Logger: slog.New(slog.NewTextHandler(tb.Output(), nil)),
	}}
	for _, change := range changes {
		change(&s.Config)
	}
	tb.Cleanup(s.Stop)
	s.Restart()
	s.Env = ReadEnv(tb, s.Config.DataDir)
	s.Admin = s.Client(s.Env["OMNI_SERVICE_ACCOUNT_KEY"])
	return s
}

// Stop stops the server and waits for it.
func (s *Server) Stop() {
	s.stop()
	s.stop = func() {}
}

// Restart starts the server again on the same directory and ports.
func (s *Server) Restart() {
	s.tb.Helper()
	s.Stop()
	ctx, cancel := context.WithCancel(context.Background())
	started, err := server.Start(ctx, s.Config)
	if err != nil {
		cancel()
		s.tb.Fatal(err)
	}
	s.Server, s.stop = started, func() {
		cancel()
		require.NoError(s.tb, started.Wait())
	}
}

// Client returns a client that signs with a service account's key.
func (s *Server) Client(key string, options ...client.Option) *client.Client {
	s.tb.Helper()
	c, err := client.Environment{Endpoint: s.URL, ServiceAccountKey: key, CAFile: s.Env["ROOST_CA_FILE"]}.Connect(options...)
	require.NoError(s.tb, err)
	s.tb.Cleanup(func() { c.Close() })
	return c
}

// Key creates a service account named after its role, and returns its key.
func (s *Server) Key(role string) string {
	s.tb.Helper()
	key, err := s.Admin.Management().CreateServiceAccount(s.tb.Context(), "test-"+strings.ToLower(role),
		client.ServiceAccountOptions{Role: role, Lifetime: time.Hour})
	require.NoError(s.tb, err)
	return key.Value
}

// ReadEnv returns the variables in a data directory's admin.env.
func ReadEnv(tb testing.TB, dataDir string) map[string]string {
	tb.Helper()
	text, err := os.ReadFile(filepath.Join(dataDir, server.AdminEnvFile))
	require.NoError(tb, err)
	env := map[string]string{}
	for line := range strings.Lines(string(text)) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		env[name] = strings.Trim(value, "'")
	}
	return env
}

// KernelArgs returns the arguments with which a machine joins.
func (s *Server) KernelArgs(tunnel bool) string {
	s.tb.Helper()
	join, err := s.Admin.Management().JoinConfig(s.tb.Context(), client.JoinOptions{GRPCTunnel: tunnel})
	require.NoError(s.tb, err)
	return strings.Join(join.KernelArgs, " ")
}

// Boot powers on quick simulated machines on a network of their own. By default they join over UDP.
func (s *Server) Boot(options sim.Options) []*sim.Machine {
	s.tb.Helper()
	if options.KernelArgs == "" {
		options.KernelArgs = s.KernelArgs(false)
	}
	options.Speed, options.Network = cmp.Or(options.Speed, 20), cmp.Or(options.Network, sim.NewNetwork())
	fleet, err := sim.Start(context.Background(), options)
	require.NoError(s.tb, err)
	s.tb.Cleanup(func() { fleet.Close() })
	return fleet.Machines()
}

// AwaitMachines waits until exactly count machines match a selector, and returns their statuses.
func (s *Server) AwaitMachines(selector string, count int) (found []*resource.Resource) {
	s.tb.Helper()
	s.Await("machines that match "+selector, func() bool {
		var err error
		found, err = s.Admin.Resources().List(s.tb.Context(), client.Query{Type: resource.MachineStatuses.Type, Selector: selector})
		return err == nil && len(found) == count
	})
	return found
}

// Await fails the test unless a condition comes to hold.
func (s *Server) Await(what string, holds func() bool) {
	s.tb.Helper()
	testtool.Await(s.tb, what, holds)
}

// Log collects what a server logs, at every level. The zero value is empty.
type Log struct{ testtool.Transcript }

// Capture returns a change for Start that sends the log here as well as to the test's output.
func (l *Log) Capture(tb testing.TB) func(*server.Config) {
	return func(c *server.Config) {
		c.Logger = slog.New(slog.NewTextHandler(io.MultiWriter(l, tb.Output()), &slog.HandlerOptions{Level: slog.LevelDebug}))
	}
}
