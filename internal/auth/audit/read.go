package audit

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/roostmetal/roost/client/siderov1"
	"github.com/roostmetal/roost/proto/roost"
)

const (
	keyPrefix = "audit/"
	endOfTime = math.MaxInt64
	// flushPatience is how long a read waits for a store that does not write.
	flushPatience = 5 * time.Second
)

// Events is a sequence that ends after its first error.
type Events = iter.Seq2[*roost.AuditEvent, error]

func keyOf(id int64) string { return fmt.Sprintf("%s%016x", keyPrefix, id) }

// scan returns the stored events with from <= ID < to.
func (l *Log) scan(ctx context.Context, from, to int64, newestFirst bool) Events {
	return func(yield func(*roost.AuditEvent, error) bool) {
		if from >= to {
			return
		}
		for entry, err := range l.store.ReadLog(ctx, keyOf(from), keyOf(to), newestFirst) {
			event := &roost.AuditEvent{}
			if unreadable := entry.Damaged || proto.Unmarshal(entry.Data, event) != nil; err == nil && unreadable {
				event = damaged(entry.ID)
			}
			if !yield(event, err) || err != nil {
				return
			}
		}
	}
}

// damaged stands for an event that cannot be read, so that the gap shows and the rest stays readable.
func damaged(key string) *roost.AuditEvent {
	id, _ := strconv.ParseInt(strings.TrimPrefix(key, keyPrefix), 16, 64) // as keyOf wrote it
	return &roost.AuditEvent{Id: id, Time: timestamppb.New(time.UnixMicro(id)), EventType: "damaged", Detail: "this event was altered in the store, and cannot be read"}
}

// Last returns the newest ID, once what has been recorded so far can be read.
func (l *Log) Last(ctx context.Context) int64 {
	ctx, cancel := context.WithTimeout(ctx, flushPatience)
	defer cancel()
	w := &write{done: make(chan error, 1)}
	l.mu.Lock()
	l.enqueue(w)
	last := l.last
	l.mu.Unlock()
	_ = w.wait(ctx) // what was stored earlier can be read all the same
	return last
}

// Oldest returns the events with first <= ID <= last that a filter picks, oldest first.
func (l *Log) Oldest(ctx context.Context, filter *roost.AuditFilter, first, last int64) Events {
	return func(yield func(*roost.AuditEvent, error) bool) {
		pick(l.scan(ctx, max(first, earliest(filter)), last+1, false), filter, yield)
	}
}

// Newest is Oldest in reverse. It looks back in growing steps, so a first page costs little.
func (l *Log) Newest(ctx context.Context, filter *roost.AuditFilter, first, last int64) Events {
	return func(yield func(*roost.AuditEvent, error) bool) {
		floor := max(first, earliest(filter))
		for to, step := last+1, time.Second.Microseconds(); to > floor; to, step = to-step, 2*step {
			if !pick(l.scan(ctx, max(floor, to-step), to, true), filter, yield) {
				return
			}
		}
	}
}

// Follow is Oldest without an end. It returns each event once, when that can change no more.
func (l *Log) Follow(ctx context.Context, filter *roost.AuditFilter, first int64) Events {
	return func(yield func(*roost.AuditEvent, error) bool) {
		for next := max(first, earliest(filter)); ; {
			l.mu.Lock()
			end, settled := l.last+1, l.settled
			for id := range l.unsettled {
				end = min(end, id)
			}
			l.mu.Unlock()
			if !pick(l.scan(ctx, next, end, false), filter, yield) {
				return
			}
			select {
			case <-settled:
				next = max(next, end)
			case <-ctx.Done():
				yield(nil, ctx.Err())
				return
			}
		}
	}
}

// earliest returns the least ID that a filter can pick: none is below its event's time.
func earliest(filter *roost.AuditFilter) int64 { return max(0, filter.GetSince().AsTime().UnixMicro()) }

// pick yields what a filter picks, and reports whether more is wanted.
func pick(events Events, filter *roost.AuditFilter, yield func(*roost.AuditEvent, error) bool) bool {
	for event, err := range events {
		if err != nil {
			yield(nil, err)
			return false
		}
		if matches(filter, event) && !yield(event, nil) {
			return false
		}
	}
	return true
}

func matches(f *roost.AuditFilter, e *roost.AuditEvent) bool {
	if f == nil {
		return true
	}
	is := func(wanted string, names ...string) bool {
		return wanted == "" || slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, wanted) })
	}
	at := e.Time.AsTime()
	plural, _, _ := strings.Cut(e.ResourceType, ".")
	tooEarly := f.Since != nil && at.Before(f.Since.AsTime())
	tooLate := f.Until != nil && !at.Before(f.Until.AsTime())
	byActor := is(f.Actor, e.Actor) || is(siderov1.ServiceAccountIdentity(f.Actor), e.Actor)
	onTarget := is(f.ResourceType, e.ResourceType, plural) && is(f.ResourceId, e.ResourceId) && is(f.Cluster, e.Cluster)
	texts := []string{e.EventType, e.Actor, e.Role, e.Credential, e.Source, e.Action, e.Outcome, e.Reason, e.Cluster, e.ResourceType, e.ResourceId, e.Detail}
	found := f.Search == "" || strings.Contains(strings.ToLower(strings.Join(texts, "\n")), strings.ToLower(f.Search))
	return !tooEarly && !tooLate && is(f.EventType, e.EventType) && byActor && onTarget && found
}

// line is an event under the keys that Omni's log has, where it has one.
type line struct {
	EventType    string `json:"event_type"`
	Milliseconds int64  `json:"event_ts"`
	Time         string `json:"time"`
	ResourceType string `json:"resource_type,omitempty"`
	ResourceID   string `json:"resource_id,omitempty"`
	Cluster      string `json:"cluster_id,omitempty"`
	Data         struct {
		Session struct {
			Email      string `json:"email,omitempty"`
			Role       string `json:"role,omitempty"`
			Credential string `json:"credential,omitempty"`
			Address    string `json:"ip_address,omitempty"`
		} `json:"session"`
		Action  string `json:"action,omitempty"`
		Outcome string `json:"outcome"`
		Reason  string `json:"reason,omitempty"`
		Detail  string `json:"detail,omitempty"`
		Count   int64  `json:"count,omitempty"`
	} `json:"event_data"`
	ID int64 `json:"id"`
}

// Line returns an event as one line of JSON.
func Line(event *roost.AuditEvent) []byte { return append(marshal(event), '\n') }

func marshal(e *roost.AuditEvent) []byte {
	at := e.Time.AsTime()
	l := line{
		EventType: e.EventType, Milliseconds: at.UnixMilli(), Time: at.Format(time.RFC3339),
		ResourceType: e.ResourceType, ResourceID: e.ResourceId, Cluster: e.Cluster, ID: e.Id,
	}
	data, session := &l.Data, &l.Data.Session
	session.Email, session.Role, session.Credential, session.Address = e.Actor, e.Role, e.Credential, e.Source
	data.Action, data.Outcome, data.Reason, data.Detail, data.Count = e.Action, e.Outcome, e.Reason, e.Detail, e.Count
	text, _ := json.Marshal(l) // strings and numbers cannot fail
	return text
}
