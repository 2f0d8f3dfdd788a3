// Package site is the part of Roost that must stand next to the hosts: it speaks to their BMCs and
// answers their network boot. It runs in `roost metal agent`, and inside the server.
//
// It decides nothing, and stores nothing but cached images. A BMC's credentials come with each
// command, and a command that is not done in its time is given up.
package site

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/internal/driver/bmc"
	"github.com/roostmetal/roost/internal/driver/netboot"
	"github.com/roostmetal/roost/internal/model/bmcconfig"
	"github.com/roostmetal/roost/internal/util/tasks"
	"github.com/roostmetal/roost/proto/roost"
)

var errTooOld = errors.New("the site's agent is too old for this command; upgrade it")

// Site serves one site.
type Site struct {
	pool bmc.Pool
	// netboot is nil where network boot is not served.
	netboot *netboot.Server
	boots   *boots
}

// Open takes the ports of network boot, if the options ask for it. Call Run afterwards.
func Open(options BootOptions, server Server, logger *slog.Logger) (*Site, error) {
	config, err := options.config()
	if err != nil || options.Listen == "" {
		return &Site{}, err
	}
	s := &Site{boots: newBoots(server, options.Discover)}
	config.Decider, config.Report, config.Log = s.boots, s.boots.report, logger
	if s.netboot, err = netboot.Listen(config); err != nil {
		return nil, fmt.Errorf("network boot: %w", err)
	}
	logger.Info("serving network boot", "url", s.netboot.URL(), "discovery", options.Discover)
	return s, nil
}

// ServesBoot reports whether hosts can boot from the network here.
func (s *Site) ServesBoot() bool { return s.netboot != nil }

// Run serves network boot until ctx ends.
func (s *Site) Run(ctx context.Context) error {
	if s.netboot == nil {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	var forwarding tasks.Group
	forwarding.Go(func() { tasks.Persist(ctx, "the trails of network boot", func() { s.boots.forward(ctx) }) })
	defer forwarding.Wait()
	defer cancel()
	return s.netboot.Serve(ctx)
}

// Do carries out one command. After an error, a change may still have been made.
func (s *Site) Do(ctx context.Context, command *roost.BMCCommand) *roost.BMCResult {
	ctx, cancel := context.WithTimeout(ctx, command.Timeout.AsDuration())
	defer cancel()
	result := &roost.BMCResult{Id: command.Id}
	err := tasks.Try("BMC "+command.Bmc.GetAddress(), func() error {
		client, err := s.pool.Client(bmcconfig.Of(command.Bmc, command.BootMac))
		if err != nil {
			return err
		}
		return s.do(ctx, client, command, result)
	})
	if err != nil {
		result.Error = err.Error()
		if command.IsoUrl != "" { // whoever knows it can read the join token
			result.Error = strings.ReplaceAll(result.Error, command.IsoUrl, "the ISO")
		}
	}
	return result
}

func (s *Site) do(ctx context.Context, client *bmc.Client, command *roost.BMCCommand, result *roost.BMCResult) (err error) {
	switch command.Action {
	case roost.BMCCommand_READ_POWER:
		power, err := client.Power(ctx)
		if result.On = power == bmc.On; err == nil && command.BootCheck != nil {
			err = s.checkBoot(ctx, client, command.BootCheck)
		}
		return err
	case roost.BMCCommand_READ_INVENTORY:
		if result.Inventory, err = client.Inventory(ctx); err == nil || errors.Is(err, bmc.ErrUnreachable) {
			return err
		}
		fallthrough // a host can be used without its inventory
	case roost.BMCCommand_READ_IDENTITY:
		if result.Inventory, err = client.Identity(ctx); errors.Is(err, bmc.ErrUnsupported) {
			return nil
		}
		return err
	case roost.BMCCommand_POWER_ON:
		if err := s.chooseSource(ctx, client, command); err != nil {
			return err
		}
		return client.PowerOn(ctx)
	case roost.BMCCommand_POWER_OFF:
		return client.PowerOff(ctx)
	case roost.BMCCommand_EJECT:
		if err := client.EjectMedia(ctx); !errors.Is(err, bmc.ErrUnsupported) {
			return err
		}
		return nil
	default:
		return errTooOld
	}
}

// checkBoot does all of a boot that changes nothing on the host, and leaves its files in the cache.
func (s *Site) checkBoot(ctx context.Context, client *bmc.Client, check *roost.BootCheck) error {
	switch {
	case check.Source == roost.BMCCommand_SOURCE_VIRTUAL_MEDIA:
		err := client.CheckDrive(ctx)
		if err == nil && s.netboot != nil {
			_, err = s.netboot.Publish(ctx, check.IsoUrl)
		}
		return err
	case s.netboot == nil:
		return errors.New("its site no longer serves network boot")
	default:
		return s.netboot.Prepare(ctx, check.Arch, &roost.DecideBootResponse{KernelUrl: check.KernelUrl, InitramfsUrl: check.InitramfsUrl, CmdlineUrl: check.CmdlineUrl})
	}
}

func (s *Site) chooseSource(ctx context.Context, client *bmc.Client, command *roost.BMCCommand) (err error) {
	switch command.Source {
	case roost.BMCCommand_SOURCE_NETWORK:
		return client.BootOnce(ctx, bmc.Network)
	case roost.BMCCommand_SOURCE_VIRTUAL_MEDIA:
		url := command.IsoUrl
		if s.netboot != nil {
			if url, err = s.netboot.Publish(ctx, url); err != nil {
				return err
			}
		}
		if err := client.InsertMedia(ctx, url); err != nil {
			return errors.New(strings.ReplaceAll(err.Error(), url, "the ISO"))
		}
		return client.BootOnce(ctx, bmc.CD)
	case roost.BMCCommand_SOURCE_DEFAULT:
		return nil
	default:
		return errTooOld
	}
}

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
