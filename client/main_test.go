package client_test

import (
	"context"
	"errors"
	"log"
	"log/slog"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/internal/server"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/sim/factory"
	"github.com/roostmetal/roost/internal/testkit/servertest"
)

// TestMain gives the examples what they would find in a user's shell: the variables of a server
// to which one machine is joining.
func TestMain(m *testing.M) {
	if err := runWithServer(m); err != nil {
		log.Fatal(err)
	}
}

func runWithServer(m *testing.M) (err error) {
	dir, err := os.MkdirTemp("", "roost-examples")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	images := httptest.NewServer(factory.New())
	defer images.Close()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	s, err := server.Start(ctx, server.Config{
		DataDir: dir, Listen: "127.0.0.1:0", WireGuardListen: "127.0.0.1:0", ImageFactory: images.URL,
		Timing: servertest.Timing, Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		return err
	}
	defer func() { cancel(); err = errors.Join(err, s.Wait()) }()

	// These are the names that win, so no server of the developer's own is reached.
	if err := errors.Join(os.Setenv("OMNI_ENDPOINT", s.URL), os.Setenv("SIDERO_SERVICE_ACCOUNT_KEY", s.Admin.ServiceAccountKey),
		os.Setenv("ROOST_CA_FILE", s.Admin.CAFile)); err != nil {
		return err
	}
	c := fromEnv()
	defer c.Close()
	join, err := c.Management().JoinConfig(ctx, client.JoinOptions{})
	if err != nil {
		return err
	}
	machines, err := sim.Start(ctx, sim.Options{KernelArgs: strings.Join(join.KernelArgs, " "), Speed: 25, TimerSpeed: 10, Network: sim.NewNetwork()})
	if err != nil {
		return err
	}
	m.Run()
	return machines.Close()
}
