// Package load tests a real server against machines that flood it, reconnect without end, or die.
//
// The defaults are small enough for every run. The published figures come from:
//
//	go test ./e2e/load -v -run Reconnects -reconnects 10000 -timeout 1h
//	go test ./e2e/load -v -run Dead -real-time
//	go test ./e2e/load -run '^$' -bench Flood -benchtime 500x
package load

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/server"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/testkit/servertest"
)

// patience bounds every wait. It is only ever reached by a test that fails.
const patience = 2 * time.Minute

func TestMain(m *testing.M) {
	if kernelArgs := os.Getenv(rackVariable); kernelArgs != "" {
		runRack(kernelArgs)
		return
	}
	runtime.MemProfileRate = heapSampleRate
	m.Run()
}

// site is a server, as its operator sees it.
type site struct {
	*servertest.Server
	tb testing.TB
}

// newSite takes the silence after which a machine is dead, or zero for the default.
func newSite(tb testing.TB, deadAfter time.Duration) *site {
	return &site{tb: tb, Server: servertest.Start(tb, func(c *server.Config) {
		c.DeadAfter = deadAfter
		c.Logger = slog.New(slog.NewTextHandler(tb.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	})}
}

func (s *site) kernelArgs(tunnel bool) string {
	config, err := s.Admin.Management().JoinConfig(s.tb.Context(), client.JoinOptions{GRPCTunnel: tunnel})
	require.NoError(s.tb, err)
	return strings.Join(config.KernelArgs, " ")
}

// join boots a simulated machine, and returns once it has an identity and answers.
func (s *site) join(tunnel bool, timerSpeed float64) *sim.Machine {
	s.tb.Helper()
	started, err := sim.Start(context.Background(), sim.Options{
		KernelArgs: s.kernelArgs(tunnel), Speed: 50, TimerSpeed: cmp.Or(timerSpeed, 1), Network: sim.NewNetwork(),
	})
	require.NoError(s.tb, err)
	s.tb.Cleanup(func() { assert.NoError(s.tb, started.Close()) })
	m := started.Machines()[0]
	s.awaitJoined(m.UUID())
	return m
}

func (s *site) awaitJoined(id string) {
	s.tb.Helper()
	s.Await(id+" has joined", func() bool { return s.record(id).Proven && s.version(id) == nil })
}

func (s *site) record(id string) *fleet.Machine {
	return cmp.Or(store.Machines.Get(s.Store().Snapshot(), id), &fleet.Machine{})
}

// version makes a Talos call to a machine, through the public API.
func (s *site) version(id string) error {
	ctx, cancel := context.WithTimeout(s.tb.Context(), patience)
	defer cancel()
	_, err := s.Admin.Talos().Node(id).Machine().Version(ctx, &emptypb.Empty{})
	return err
}

func (s *site) labels(id string) resource.Labels {
	s.tb.Helper()
	status, err := s.Admin.Resources().Get(s.tb.Context(), resource.MachineStatuses.Ref(id))
	if client.IsNotFound(err) {
		return nil
	}
	require.NoError(s.tb, err)
	return status.Labels
}

// lastLogLine returns nil if the machine has logged nothing.
func (s *site) lastLogLine(id string) (last []byte) {
	s.tb.Helper()
	for line, err := range s.Admin.Management().MachineLogs(s.tb.Context(), id, 1, false) {
		require.NoError(s.tb, err)
		last = line
	}
	return last
}
