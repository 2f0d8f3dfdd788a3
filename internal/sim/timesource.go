package sim

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	timeapi "github.com/roostmetal/roost/proto/talos/time"
)

const defaultTimeServer = "time.cloudflare.com"

// silentNetwork is where no time server answers.
var silentNetwork = netip.MustParsePrefix("203.0.113.0/24")

// timeServers is locked.
func (b *boot) timeServers() []string {
	if len(b.network.TimeServers) == 0 {
		return []string{defaultTimeServer}
	}
	return b.network.TimeServers
}

// askTime says why a time server does not answer. No packet is sent. Locked.
func (b *boot) askTime(server string) error {
	if len(b.network.TimeServers) == 0 && server == defaultTimeServer {
		return nil // it stands for whatever the site provides
	}
	if entry, listed := b.network.Hosts[server]; listed {
		server = entry
	}
	if address, err := netip.ParseAddr(server); err == nil && silentNetwork.Contains(address) {
		return errors.New("i/o timeout")
	}
	if strings.HasSuffix(server, ".invalid") {
		return fmt.Errorf("lookup %s: no such host", server)
	}
	_, err := b.resolve(server)
	return err
}

// getsTime reports whether services may start. Once the clock is set it stays so for the boot,
// whatever becomes of the servers. Locked.
func (b *boot) getsTime() bool {
	stopsWaiting := b.network.TimeDisabled || b.network.TimeBootTimeout > 0
	return b.services.clock.value || stopsWaiting ||
		slices.ContainsFunc(b.timeServers(), func(server string) bool { return b.askTime(server) == nil })
}

func timeServerSpecs(b *boot) specs {
	return specs{timeapi.IDTimeServers: &timeapi.TimeServerStatusSpec{NtpServers: b.timeServers()}}
}

type timeService struct {
	timeapi.UnimplementedTimeServiceServer
	*boot
}

func (s timeService) TimeCheck(_ context.Context, request *timeapi.TimeRequest) (*timeapi.TimeResponse, error) {
	var err error
	if s.locked(func() { err = s.askTime(request.GetServer()) }); err != nil {
		return nil, fmt.Errorf("the time server %q gives no answer: %w", request.GetServer(), err)
	}
	now := timestamppb.New(time.Now())
	return &timeapi.TimeResponse{Messages: []*timeapi.Time{{Server: request.GetServer(), Localtime: now, Remotetime: now}}}, nil
}
