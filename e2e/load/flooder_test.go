package load

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/roostmetal/roost/internal/link"
	"github.com/roostmetal/roost/internal/link/sink"
	"github.com/roostmetal/roost/internal/sim/wglink"
	"github.com/roostmetal/roost/proto/siderolink"
	"github.com/roostmetal/roost/proto/talos/machine"
)

// puppet is a known machine whose every packet is the test's. It has a link and no Talos API.
type puppet struct {
	site *site
	id   string
	link *wglink.Link
}

// puppet lets a simulated machine join, and boots a bare link in its place.
func (s *site) puppet(tunnel bool) *puppet {
	s.tb.Helper()
	original := s.join(tunnel, 0)
	original.PowerOff()
	record := s.record(original.UUID())
	root, err := os.ReadFile(s.Env["ROOST_CA_FILE"])
	require.NoError(s.tb, err)

	p := &puppet{site: s, id: record.ID}
	p.link, err = wglink.New(wglink.Config{
		TalosVersion: "v1.12.6", TimerSpeed: 1, Changed: func(error) {},
		Accept: func(netip.Addr, uint16) wglink.Verdict { return wglink.Verdict{} },
	})
	require.NoError(s.tb, err)
	p.link.Configure(wglink.Settings{
		UUID: record.ID, UniqueToken: record.UniqueToken,
		Target: wglink.Target{API: wglink.API{Host: s.Config.Listen, Tunnel: tunnel}, Roots: []string{string(root)}},
	})
	var running sync.WaitGroup
	running.Go(func() { p.link.Run(s.tb.Context(), s.tb.Context()) })
	s.tb.Cleanup(running.Wait)
	s.Await("the puppet has a link", p.link.Connected)
	return p
}

func (p *puppet) dial(ctx context.Context, port uint16) (net.Conn, error) {
	return p.link.Dial(ctx, "tcp", netip.AddrPortFrom(link.ServerAddress, port).String())
}

// eventSink returns a new connection. A call returns once the server has acted on the event.
func (p *puppet) eventSink() func(context.Context, proto.Message) error {
	conn, err := grpc.NewClient("passthrough:///events", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return p.dial(ctx, sink.EventsPort) }))
	require.NoError(p.site.tb, err)
	p.site.tb.Cleanup(func() { conn.Close() })
	return func(ctx context.Context, event proto.Message) error {
		data, err := anypb.New(event)
		if err == nil {
			_, err = siderolink.NewEventSinkServiceClient(conn).Publish(ctx, &siderolink.EventRequest{Data: data})
		}
		return err
	}
}

// flood counts what has become of a flood so far.
type flood struct {
	started        time.Time
	eventsAccepted atomic.Int64
	eventsRefused  atomic.Int64 // for exceeding the allowance
	logStalls      atomic.Int64 // writes that the server left unread
}

const floodLineSize = 256

// flood sends logs and events as fast as the server takes them, until the test ends.
func (p *puppet) flood() *flood {
	tb := p.site.tb
	ctx, f := tb.Context(), &flood{started: time.Now()}
	var senders sync.WaitGroup
	tb.Cleanup(senders.Wait)

	logs, err := p.dial(ctx, sink.LogsPort)
	require.NoError(tb, err)
	senders.Go(func() { f.sendLogs(ctx, logs) })
	for range 2 {
		publish := p.eventSink()
		senders.Go(func() { f.sendStages(ctx, publish) })
		senders.Go(func() { f.sendStages(ctx, publish) })
	}
	publish := p.eventSink()
	senders.Go(func() { f.sendBulk(ctx, publish) })

	p.site.Await("the flood is throttled", func() bool { return f.eventsRefused.Load() > 0 && f.logStalls.Load() > 0 })
	return f
}

func (f *flood) sendLogs(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	var unsent []byte
	for seq := 0; ctx.Err() == nil; {
		for ; len(unsent) < 64<<10; seq++ {
			unsent = fmt.Appendf(unsent, "%-*s\"}\n", floodLineSize-3, fmt.Sprintf(`{"seq":%d,"msg":"flood`, seq))
		}
		_ = conn.SetWriteDeadline(time.Now().Add(250 * time.Millisecond))
		sent, err := conn.Write(unsent)
		unsent = unsent[sent:]
		if failure, ok := errors.AsType[net.Error](err); ok && failure.Timeout() {
			f.logStalls.Add(1)
		} else if err != nil {
			return
		}
	}
}

// sendStages sends the costliest kind of event: each one changes the machine's status.
func (f *flood) sendStages(ctx context.Context, publish func(context.Context, proto.Message) error) {
	stages := []machine.MachineStatusEvent_MachineStage{machine.MachineStatusEvent_BOOTING, machine.MachineStatusEvent_MAINTENANCE}
	for i := 0; ctx.Err() == nil; i++ {
		if publish(ctx, &machine.MachineStatusEvent{Stage: stages[i%2]}) == nil {
			f.eventsAccepted.Add(1)
		}
	}
}

// sendBulk sends large events, with less patience than the allowance would ask of them.
func (f *flood) sendBulk(ctx context.Context, publish func(context.Context, proto.Message) error) {
	event := &machine.TaskEvent{Task: strings.Repeat("x", 900<<10)}
	for ctx.Err() == nil {
		hurried, cancel := context.WithTimeout(ctx, 2*time.Second)
		if status.Code(publish(hurried, event)) == codes.ResourceExhausted {
			f.eventsRefused.Add(1)
		}
		cancel()
	}
}
