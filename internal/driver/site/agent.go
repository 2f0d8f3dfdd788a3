package site

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/internal/util/tasks"
	"github.com/roostmetal/roost/proto/roost"
)

// PollTime is how long the server holds a request for commands. The agent waits only a little
// longer, so a command that a broken network held up is never carried out.
const PollTime = 20 * time.Second

const callTimeout = PollTime + 10*time.Second

// RunAgent serves the site of the provider whose key signs conn, until ctx ends. It outlasts the
// server being away, and ends if its key is refused.
func RunAgent(ctx context.Context, conn grpc.ClientConnInterface, options BootOptions, logger *slog.Logger) error {
	server := roost.NewMetalAgentServiceClient(conn)
	s, err := Open(options, server, logger)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.Run(ctx) })
	group.Go(func() error { return s.takeCommands(ctx, server, logger) })
	return group.Wait()
}

func (s *Site) takeCommands(ctx context.Context, service roost.MetalAgentServiceClient, logger *slog.Logger) error {
	ctx, cancel := context.WithCancel(ctx)
	var running tasks.Group
	defer running.Wait()
	defer cancel()
	retry := tasks.NewBackoff(250*time.Millisecond, time.Second)
	for connected, everConnected, complained := false, false, false; ; {
		call, done := context.WithTimeout(ctx, callTimeout)
		reply, err := service.TakeCommands(call, &roost.TakeCommandsRequest{NetworkBoot: s.ServesBoot(), Greeting: !connected})
		done()
		refused := status.Code(err) == codes.Unauthenticated || status.Code(err) == codes.PermissionDenied
		switch {
		case ctx.Err() != nil:
			return nil
		// Once it has worked, a refusal may be a clock that jumped, and nobody is there to restart it.
		case refused && !everConnected:
			return fmt.Errorf("%w; the agent needs the key that `roost infraprovider create SITE` prints", err)
		case err != nil:
			if !complained {
				logger.Warn("cannot reach Roost; still trying", "error", err)
			}
			connected, complained = false, true
			retry.Sleep(ctx)
		case !connected:
			logger.Info("connected to Roost", "site", reply.Site)
			connected, everConnected, complained = true, true, false
			retry.Reset()
		}
		for _, command := range reply.GetCommands() {
			running.Go(func() {
				result := s.Do(ctx, command)
				logger.Debug("command", "bmc", command.Bmc.GetAddress(), "action", command.Action, "error", result.Error)
				call, done := context.WithTimeout(ctx, callTimeout)
				defer done()
				_, _ = service.FinishCommand(call, result) // the server reads the state back
			})
		}
	}
}
