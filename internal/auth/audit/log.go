package audit

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/util/tasks"
	"github.com/roostmetal/roost/proto/roost"
)

// Defaults of Limits.
const (
	DefaultRetention = 30 * 24 * time.Hour
	DefaultMaxBytes  = 64 << 20
)

const (
	// brief is how long a call's outcome may still take the place of its start.
	brief = 5 * time.Second
	// gather is how long events that nobody waits for are collected into one write.
	gather = 200 * time.Millisecond
	// maxQueued bounds those while the store is slow.
	maxQueued = 2 * store.MaxTxRows
	// commitEvents keeps one write within what a stock etcd takes.
	commitEvents = 100
)

var errBacklog = errors.New("too many events are waiting for the store")

// Limits bound the log. Zero is the default.
type Limits struct {
	Retention time.Duration
	MaxBytes  int64
}

// Log is the audit log. Calls put their events in a queue, one goroutine writes that to the store
// in batches, and another trims what is stored. Its methods may be called from any goroutine.
type Log struct {
	logger  *slog.Logger
	store   *store.Store
	limits  Limits
	stop    context.CancelFunc
	running sync.WaitGroup
	// queued wakes the writer, awaited makes it stop gathering, and full wakes the trimmer.
	queued, awaited, full tasks.Bell

	mu     sync.Mutex
	closed bool
	// last is the newest ID. IDs are times in microseconds, raised where needed to keep rising.
	last  int64
	queue []*write
	// backlog counts the events in queue.
	backlog int
	// unsettled has the first ID of each write that is under way or may yet be replaced.
	unsettled map[int64]int
	// settled is closed and replaced when one leaves unsettled.
	settled chan struct{}
	used    [shares]int64
	flood   flood
}

// write is events on their way to the store.
type write struct {
	events []*roost.AuditEvent
	// replaces has stored events of the same IDs.
	replaces []*roost.AuditEvent
	// done is nil if nobody waits.
	done chan error
}

// Open starts the log of a store. Close it before the store.
func Open(ctx context.Context, s *store.Store, limits Limits, logger *slog.Logger) (*Log, error) {
	l := &Log{
		logger: logger, store: s, limits: Limits{cmp.Or(limits.Retention, DefaultRetention), cmp.Or(limits.MaxBytes, DefaultMaxBytes)},
		queued: tasks.NewBell(), awaited: tasks.NewBell(), full: tasks.NewBell(),
		last: time.Now().UnixMicro(), unsettled: map[int64]int{}, settled: make(chan struct{}),
	}
	// The clock of the last replica may have been ahead of this one.
	for event, err := range l.scan(ctx, l.last, endOfTime, false) {
		if err != nil {
			return nil, err
		}
		l.last = event.Id
	}
	inherited := l.last
	ctx, l.stop = context.WithCancel(context.WithoutCancel(ctx))
	l.running.Go(func() { tasks.Persist(ctx, "the audit log", func() { l.keepWriting(ctx) }) })
	l.running.Go(func() { tasks.Persist(ctx, "the audit log", func() { l.keepTrimming(ctx, inherited) }) })
	return l, nil
}

// Close stores what is waiting.
func (l *Log) Close() {
	l.mu.Lock()
	l.summarize()
	l.closed = true
	l.mu.Unlock()
	l.stop()
	l.running.Wait()
}

// Begin stores that something is about to happen. finish records its outcome: in place of the
// start if the call was brief, and otherwise after it.
func (l *Log) Begin(ctx context.Context, entry Entry) (finish func(Entry), err error) {
	began := time.Now()
	start := &write{events: entry.events(began), done: make(chan error, 1)}
	l.mu.Lock()
	l.enqueue(start)
	id := start.events[0].Id
	l.hold(id)
	l.mu.Unlock()
	var replaceable sync.Once
	stand := func() { replaceable.Do(func() { l.mu.Lock(); defer l.mu.Unlock(); l.release(id) }) }
	timer := time.AfterFunc(brief, stand)
	if err := start.wait(ctx); err != nil {
		timer.Stop()
		stand()
		return nil, err
	}
	return func(outcome Entry) {
		timer.Stop()
		end := &write{events: outcome.events(time.Now())}
		replaceable.Do(func() { end.replaces = start.events })
		l.mu.Lock()
		defer l.mu.Unlock()
		for i, old := range end.replaces[:min(len(end.replaces), len(end.events))] {
			end.events[i].Id, end.events[i].Time = old.Id, old.Time
		}
		if l.enqueue(end); end.replaces != nil {
			l.release(id)
		}
	}, nil
}

// Record writes an entry, and waits until it is stored.
func (l *Log) Record(ctx context.Context, entry Entry) error {
	w := &write{events: entry.events(time.Now()), done: make(chan error, 1)}
	l.mu.Lock()
	l.enqueue(w)
	l.mu.Unlock()
	return w.wait(ctx)
}

// Note writes an entry without waiting. Refusals and strangers that come too fast are only counted.
func (l *Log) Note(entry Entry) {
	events := entry.events(time.Now())
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.admits(events) {
		l.enqueue(&write{events: events})
	}
}

func (w *write) wait(ctx context.Context) error {
	select {
	case err := <-w.done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// enqueue, hold and release must be called with the log locked.
func (l *Log) enqueue(w *write) {
	for _, event := range w.events {
		if event.Id == 0 {
			l.last = max(l.last+1, event.Time.AsTime().UnixMicro())
			event.Id = l.last
		}
	}
	switch {
	case l.closed:
		l.conclude(w, store.ErrClosed)
	case l.backlog > maxQueued:
		l.conclude(w, errBacklog)
	default:
		if len(w.events) > 0 {
			l.hold(w.events[0].Id)
		}
		l.queue, l.backlog = append(l.queue, w), l.backlog+len(w.events)
		if l.queued.Ring(); w.done != nil {
			l.awaited.Ring()
		}
	}
}

func (l *Log) hold(id int64) { l.unsettled[id]++ }

func (l *Log) release(id int64) {
	if l.unsettled[id]--; l.unsettled[id] == 0 {
		delete(l.unsettled, id)
		close(l.settled)
		l.settled = make(chan struct{})
	}
}

// conclude tells whoever waits for a write how it went, and sends a lost one to the server's log.
func (l *Log) conclude(w *write, err error) {
	if w.done != nil {
		w.done <- err
	}
	for _, event := range w.events {
		if err != nil {
			l.logger.Warn("could not store an audit event", "error", err, "event", string(marshal(event)))
		}
	}
}

func (l *Log) keepWriting(ctx context.Context) {
	for l.queued.Wait(ctx, time.Time{}) {
		l.awaited.Wait(ctx, time.Now().Add(gather))
		l.writeQueue()
	}
	l.writeQueue()
}

func (l *Log) writeQueue() {
	l.mu.Lock()
	writes := l.queue
	l.queue, l.backlog = nil, 0
	l.mu.Unlock()

	var entries []store.LogEntry
	var grown [shares]int64
	for _, w := range writes {
		for _, event := range w.events {
			data, _ := proto.Marshal(event) // fails only for invalid UTF-8, which clean removes
			entries = append(entries, store.LogEntry{ID: keyOf(event.Id), Data: data})
			grown[shareOf(event)] += sizeOf(event)
		}
		for _, old := range w.replaces[:min(len(w.replaces), len(w.events))] {
			grown[shareOf(old)] -= sizeOf(old)
		}
	}
	var err error
	for some := range slices.Chunk(entries, commitEvents) {
		if err = l.store.Append(context.Background(), some...); err != nil {
			break
		}
	}
	if err == nil {
		l.account(grown)
	}
	for _, w := range writes {
		if l.conclude(w, err); len(w.events) > 0 {
			l.mu.Lock()
			l.release(w.events[0].Id)
			l.mu.Unlock()
		}
	}
}
