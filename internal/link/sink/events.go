package sink

import (
	"context"
	"hash/maphash"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/roostmetal/roost/internal/link"
	"github.com/roostmetal/roost/internal/util/redact"
	"github.com/roostmetal/roost/proto/siderolink"
	"github.com/roostmetal/roost/proto/talos/machine"
)

const (
	eventsPerSecond = 100
	eventBurst      = 1000 // the backlog that Talos keeps and sends when it connects
	maxEventSize    = 1 << 20
	rememberedIDs   = 64

	// A settled machine sends nothing for days, and reconnects when it has something to say.
	idleEventConnection = 10 * time.Second
)

var knownEvents = []proto.Message{
	(*machine.MachineStatusEvent)(nil),
	(*machine.SequenceEvent)(nil),
	(*machine.PhaseEvent)(nil),
	(*machine.TaskEvent)(nil),
	(*machine.ServiceStateEvent)(nil),
	(*machine.ConfigLoadErrorEvent)(nil),
	(*machine.ConfigValidationErrorEvent)(nil),
	(*machine.AddressEvent)(nil),
}

// ServeEvents passes machines' events to handle until ctx ends, then closes the listener and
// returns nil. An event is one of the *machine.XEvent types. Calls for one source are made
// in order and never overlap; its machine waits for each.
func ServeEvents(ctx context.Context, listener net.Listener, handle func(source netip.Addr, event proto.Message)) error {
	service := link.GRPCService{
		Name: "the event sink", MaxConns: maxConnsPerSource, MaxStreams: 2, MaxRequestBytes: maxEventSize,
		Register: func(r grpc.ServiceRegistrar) { siderolink.RegisterEventSinkServiceServer(r, newEventSink(handle)) },
	}
	return service.Serve(ctx, throttle(listener),
		grpc.ReadBufferSize(0),
		grpc.WriteBufferSize(0),
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionIdle: idleEventConnection}),
		grpc.WaitForHandlers(true),
		grpc.NumStreamWorkers(16), // a new goroutine for each event would spend much of its time growing its stack
	)
}

type eventSink struct {
	siderolink.UnimplementedEventSinkServiceServer
	handle  func(netip.Addr, proto.Message)
	seed    maphash.Seed
	senders link.PerSource[eventSender]
}

type eventSender struct {
	allowance *rate.Limiter

	mu   sync.Mutex
	ids  [rememberedIDs]uint64 // a ring of hashes
	next int
}

func newEventSink(handle func(netip.Addr, proto.Message)) *eventSink {
	return &eventSink{handle: handle, seed: maphash.MakeSeed(), senders: link.PerSource[eventSender]{New: func() *eventSender {
		return &eventSender{allowance: rate.NewLimiter(eventsPerSecond, eventBurst)}
	}}}
}

// Publish acknowledges even what it cannot read: after an error, Talos sends the same event
// again and nothing that follows it.
func (s *eventSink) Publish(ctx context.Context, request *siderolink.EventRequest) (*siderolink.EventResponse, error) {
	source := link.CallSource(ctx)
	sender := s.senders.Get(source)
	// Large events cost more, so that size is no way around the rate.
	if err := sender.allowance.WaitN(ctx, 1+len(request.GetData().GetValue())>>12); err != nil {
		return nil, status.Error(codes.ResourceExhausted, "too many events; send this one again later")
	}

	sender.mu.Lock()
	defer sender.mu.Unlock()
	if id := request.GetId(); id == "" || sender.remember(maphash.String(s.seed, id)) {
		if event, ok := decodeEvent(request.GetData()); ok {
			s.handle(source, event)
		}
	}
	return &siderolink.EventResponse{}, nil
}

// remember reports whether the ID is new.
func (s *eventSender) remember(id uint64) bool {
	if slices.Contains(s.ids[:], id) {
		return false
	}
	s.ids[s.next], s.next = id, (s.next+1)%len(s.ids)
	return true
}

func decodeEvent(data *anypb.Any) (proto.Message, bool) {
	url := data.GetTypeUrl()
	name := url[strings.LastIndexByte(url, '/')+1:]
	for _, known := range knownEvents {
		if string(proto.MessageName(known)) == name {
			event := known.ProtoReflect().Type().New().Interface()
			return event, proto.Unmarshal(redact.Bytes(redact.Credentials, data.GetValue()), event) == nil
		}
	}
	return nil, false
}
