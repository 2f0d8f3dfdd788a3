package audit

import (
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/roostmetal/roost/proto/roost"
)

// share is a part of the log's room. Events push out only those of their own.
type share int

const (
	accepted share = iota
	refusals
	failedLogins
	strangers
	shares
)

var sharePercent = [shares]int64{accepted: 70, refusals: 10, failedLogins: 10, strangers: 10}

const (
	// eventOverhead is about what the key and the encryption add.
	eventOverhead = 100
	trimInterval  = time.Hour

	// In each floodWindow, every share but that of accepted calls takes perSender events from each of maxSenders.
	floodWindow = time.Minute
	perSender   = 100
	maxSenders  = 20
)

func shareOf(event *roost.AuditEvent) share {
	switch {
	case event.Actor == "" && event.EventType == string(Login):
		return failedLogins
	case event.Actor == "":
		return strangers
	case event.EventType == string(Refusal):
		return refusals
	default:
		return accepted
	}
}

func sizeOf(event *roost.AuditEvent) int64 { return int64(proto.Size(event)) + eventOverhead }

// sender is an actor, or else an address. The zero value stands for all after the first maxSenders.
type sender struct{ actor, source string }

// flood counts the events of one window.
type flood struct {
	counts [shares]map[sender]int64
	end    *time.Timer
}

// admits and summarize must be called with the log locked.
func (l *Log) admits(events []*roost.AuditEvent) bool {
	in, from := shareOf(events[0]), sender{actor: events[0].Actor}
	if in == accepted || l.closed {
		return true
	}
	if l.flood.end == nil {
		l.flood.end = time.AfterFunc(floodWindow, func() { l.mu.Lock(); defer l.mu.Unlock(); l.summarize() })
	}
	if l.flood.counts[in] == nil {
		l.flood.counts[in] = map[sender]int64{}
	}
	counts := l.flood.counts[in]
	if from.actor == "" {
		from.source = events[0].Source
	}
	if counts[from] == 0 && len(counts) >= maxSenders {
		from = sender{}
	}
	counts[from]++
	return counts[from] <= perSender
}

// summarize ends the window, with one event for each sender who was not recorded in full.
func (l *Log) summarize() {
	if l.flood.end != nil {
		l.flood.end.Stop()
	}
	for in, counts := range l.flood.counts {
		for from, count := range counts {
			if count <= perSender {
				continue
			}
			entry := Entry{Event: Refusal, Actor: from.actor, Source: from.source, Outcome: "counted", Reason: "too many in one minute to keep each"}
			if share(in) == failedLogins {
				entry.Event = Login
			}
			events := entry.events(time.Now())
			events[0].Count = count - perSender
			l.enqueue(&write{events: events})
		}
	}
	l.flood = flood{}
}

func (l *Log) room(in share) int64 { return l.limits.MaxBytes / 100 * sharePercent[in] }

// account notes that the shares have grown or shrunk, and returns their sizes.
func (l *Log) account(change [shares]int64) [shares]int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	for in := range shares {
		if l.used[in] += change[in]; change[in] > 0 && l.used[in] > l.room(in) {
			l.full.Ring()
		}
	}
	return l.used
}

// keepTrimming first measures the events up to inherited, which were there at the start.
func (l *Log) keepTrimming(ctx context.Context, inherited int64) {
	for measured := false; ; {
		var err error
		if !measured {
			err = l.measure(ctx, inherited)
			measured = err == nil
		}
		if err == nil {
			err = l.trim(ctx)
		}
		if err != nil && ctx.Err() == nil {
			l.logger.Warn("could not trim the audit log", "error", err)
		}
		if !l.full.Wait(ctx, time.Now().Add(trimInterval)) {
			return
		}
	}
}

func (l *Log) measure(ctx context.Context, last int64) error {
	var sizes [shares]int64
	for event, err := range l.scan(ctx, 0, last+1, false) {
		if err != nil {
			return err
		}
		sizes[shareOf(event)] += sizeOf(event)
	}
	l.account(sizes)
	return nil
}

// trim drops what has expired, and from a full share the oldest tenth, so that it runs seldom.
func (l *Log) trim(ctx context.Context) error {
	var excess, freed [shares]int64
	for in, used := range l.account([shares]int64{}) {
		if room := l.room(share(in)); used > room {
			excess[in] = used - room + room/10
		}
	}
	var doomed []string
	early, cutoff := 0, time.Now().Add(-l.limits.Retention)
	for event, err := range l.scan(ctx, 0, endOfTime, false) {
		if err != nil {
			return err
		}
		in, expired := shareOf(event), event.Time.AsTime().Before(cutoff)
		if expired || excess[in] > 0 {
			doomed = append(doomed, keyOf(event.Id))
			excess[in], freed[in] = excess[in]-sizeOf(event), freed[in]-sizeOf(event)
			if !expired && in == accepted {
				early++
			}
		} else if slices.Max(excess[:]) <= 0 {
			break
		}
	}
	for some := range slices.Chunk(doomed, 10*commitEvents) {
		if err := l.store.DropLog(ctx, some...); err != nil {
			return err
		}
	}
	if l.account(freed); early > 0 {
		l.logger.Warn("the audit log is full, so events went before their time; raise --audit-max-size", "events", early)
	}
	return nil
}
