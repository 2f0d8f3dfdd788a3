package sim

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"time"

	"github.com/rs/xid"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/roostmetal/roost/internal/sim/nodeconfig"
	"github.com/roostmetal/roost/internal/sim/wglink"
	"github.com/roostmetal/roost/proto/siderolink"
)

const backlogLength = 1000

// backlog keeps the newest items. A position counts every item ever added.
type backlog[T any] struct {
	items   []T
	dropped int
}

func (l *backlog[T]) add(item T) {
	if len(l.items) == backlogLength {
		l.items, l.dropped = l.items[1:], l.dropped+1
	}
	l.items = append(l.items, item)
}

func (l *backlog[T]) end() int { return l.dropped + len(l.items) }

// since returns what is left of the items from a position on. They are never modified.
func (l *backlog[T]) since(position int) []T { return l.items[max(0, position-l.dropped):] }

// follow passes on each item of a boot's backlog from a position on, until send fails.
func follow[T any](ctx context.Context, b *boot, l *backlog[T], position *int, send func(T) error) error {
	for {
		var items []T
		if err := b.await(ctx, func() bool {
			items, *position = l.since(*position), max(*position, l.dropped)
			return len(items) > 0
		}); err != nil {
			return err
		}
		for _, item := range items {
			if err := send(item); err != nil {
				return err
			}
			*position++
		}
	}
}

type event struct {
	id      xid.ID
	actor   string
	payload proto.Message
}

func (e event) pack(typePrefix string) (*anypb.Any, error) {
	value, err := proto.Marshal(e.payload)
	return &anypb.Any{TypeUrl: typePrefix + string(proto.MessageName(e.payload)), Value: value}, err
}

// publish is locked.
func (b *boot) publish(actor string, payload proto.Message) {
	b.events.add(event{xid.New(), actor, payload})
}

// eventSink is locked.
func (b *boot) eventSink() string {
	return cmp.Or(b.config().EventSink, b.image.Cmdline.First(nodeconfig.ArgEventSink))
}

// sendEvents delivers events one at a time, and repeats each until it is acknowledged.
func (b *boot) sendEvents() {
	sink := sinkClient{link: b.link}
	defer sink.close()
	for position := 0; ; {
		_ = follow(b.ctx, b, &b.events, &position, func(e event) error {
			var address string
			var env map[string]string
			var lose bool
			err := b.await(b.ctx, func() bool {
				if address, lose = b.eventSink(), b.faults.loseEvents; b.minor() >= 10 {
					env = b.environment()
				}
				canSend := address != "" && b.link.Status().Address.IsValid()
				return lose || canSend
			})
			if err == nil && !lose {
				err = sink.send(b.ctx, address, env, e)
			}
			if err != nil {
				return err
			}
			return b.update(func() error {
				b.eventsSent = position + 1
				return nil
			})
		})
		sink.close()
		if sleep(b.ctx, b.fleet.timer(retryInterval)) != nil {
			return
		}
	}
}

type sinkClient struct {
	link    *wglink.Link
	address string
	conn    *grpc.ClientConn
}

func (s *sinkClient) send(ctx context.Context, address string, env map[string]string, e event) error {
	if via, err := wglink.ProxyFor(env, address); via != nil || err != nil {
		return errors.New("no proxy can reach the link; add the server's link address to no_proxy")
	}
	data, err := e.pack("type.googleapis.com/")
	if err != nil {
		return err
	}
	if s.conn == nil || s.address != address {
		s.close()
		s.address = address
		s.conn, err = wglink.NewClient(address, nil, func(ctx context.Context, to string) (net.Conn, error) { return s.link.Dial(ctx, "tcp", to) })
		if err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err = siderolink.NewEventSinkServiceClient(s.conn).Publish(ctx, &siderolink.EventRequest{Data: data, Id: e.id.String(), ActorId: e.actor})
	return err
}

func (s *sinkClient) close() {
	if s.conn != nil {
		_ = s.conn.Close()
		s.conn = nil
	}
}

// logLine is a line of a service's log, or with no service a record of the kernel's.
type logLine struct {
	service            string
	time               time.Time
	facility, priority string
	text               string
}

// kernelLog is locked.
func (b *boot) kernelLog(text string) {
	b.logs.add(logLine{time: time.Now(), facility: "kern", priority: "info", text: text})
}

// serviceLog is locked.
func (b *boot) serviceLog(service, text string) {
	b.logs.add(logLine{service: service, time: time.Now(), text: text})
}

// logf writes as machined does, to its own log and to the kernel's. Locked.
func (b *boot) logf(format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	b.serviceLog("machined", text)
	b.logs.add(logLine{time: time.Now(), facility: "user", priority: "warning", text: "[talos] " + text})
}

// configureLogSinks keeps one sender for each distinct destination. Locked.
func (b *boot) configureLogSinks() {
	wanted := append([]string{b.image.Cmdline.First(nodeconfig.ArgKernelLog)}, b.config().KernelLogURLs...)
	for destination, stop := range b.logSinks {
		if !slices.Contains(wanted, destination) {
			stop()
			delete(b.logSinks, destination)
		}
	}
	for _, destination := range wanted {
		if u, err := url.Parse(destination); err == nil && u.Host != "" && b.logSinks[destination] == nil {
			ctx, stop := context.WithCancel(b.ctx)
			b.logSinks[destination] = stop
			b.spawn(func() { b.sendKernelLog(ctx, u) })
		}
	}
}

func (b *boot) sendKernelLog(ctx context.Context, to *url.URL) {
	position, seq := 0, 0
	for b.await(ctx, func() bool { return b.link.Status().Address.IsValid() }) == nil {
		if conn, err := b.link.Dial(ctx, to.Scheme, to.Host); err == nil {
			_ = follow(ctx, b, &b.logs, &position, func(line logLine) error {
				if line.service != "" {
					return nil
				}
				seq++
				return json.NewEncoder(conn).Encode(kernelRecord{
					line.text + "\n", line.time.UTC(), line.priority, line.facility, line.priority, seq - 1, line.time.Sub(b.began).Microseconds(),
				})
			})
			_ = conn.Close()
		}
		if sleep(ctx, b.fleet.timer(retryInterval)) != nil {
			return
		}
	}
}

type kernelRecord struct {
	Message  string    `json:"msg"`
	Time     time.Time `json:"talos-time"`
	Level    string    `json:"talos-level"`
	Facility string    `json:"facility"`
	Priority string    `json:"priority"`
	Seq      int       `json:"seq"`
	Clock    int64     `json:"clock"`
}
