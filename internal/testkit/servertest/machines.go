package servertest

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/server"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/testkit/testtool"
)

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
