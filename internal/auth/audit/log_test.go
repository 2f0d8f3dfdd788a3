package audit_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/auth/audit"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/testkit/storetest"
	"github.com/roostmetal/roost/internal/testkit/testtool"
	"github.com/roostmetal/roost/proto/roost"
)

// bench is a log on a store in memory, under a fake clock.
type bench struct {
	*audit.Log
	t       *testing.T
	store   *store.Store
	logged  testtool.Transcript
	commits atomic.Int64
	full    atomic.Bool
}

func run(t *testing.T, limits audit.Limits, test func(*testing.T, *bench)) {
	synctest.Test(t, func(t *testing.T) {
		b := &bench{t: t}
		var err error
		b.store, err = store.Open(t.Context(), &storetest.Memory{Intercept: func() (bool, error) {
			if b.commits.Add(1); b.full.Load() {
				return false, errors.Join(errors.New("the disk is full"), store.ErrRefused)
			}
			return true, nil
		}}, store.NewMasterKey())
		require.NoError(t, err)
		defer b.store.Close()
		b.open(limits)
		defer func() { b.Close() }()
		test(t, b)
	})
}

func (b *bench) open(limits audit.Limits) {
	var err error
	b.Log, err = audit.Open(b.t.Context(), b.store, limits, slog.New(slog.NewTextHandler(&b.logged, nil)))
	require.NoError(b.t, err)
}

func (b *bench) collect(events audit.Events) (all []*roost.AuditEvent) {
	for event, err := range events {
		require.NoError(b.t, err)
		all = append(all, event)
	}
	return all
}

func (b *bench) read(filter *roost.AuditFilter) []*roost.AuditEvent {
	return b.collect(b.Oldest(b.t.Context(), filter, 0, b.Last(b.t.Context())))
}

func brief(events []*roost.AuditEvent) (texts []string) {
	for _, event := range events {
		texts = append(texts, event.Action+" "+event.Outcome)
	}
	return texts
}

func deed(action, outcome string) audit.Entry {
	return audit.Entry{Event: audit.Call, Actor: "a@example.com", Action: action, Outcome: outcome}
}

func TestACallIsOnRecordBeforeItActs(t *testing.T) {
	run(t, audit.Limits{}, func(t *testing.T, b *bench) {
		ctx, cancel := context.WithCancel(t.Context())
		followed := make(chan []*roost.AuditEvent)
		go func() {
			var seen []*roost.AuditEvent
			for event, err := range b.Follow(ctx, nil, 0) {
				if err == nil {
					seen = append(seen, event)
				}
			}
			followed <- seen
		}()
		begin := func(action string) func() {
			finish, err := b.Begin(t.Context(), deed(action, audit.Started))
			require.NoError(t, err)
			return func() { finish(deed(action, audit.OK)) }
		}
		quick, slow, _ := begin("quick"), begin("slow"), begin("cut short")
		require.Equal(t, []string{"quick started", "slow started", "cut short started"}, brief(b.read(nil)))
		time.Sleep(time.Second)
		quick()
		time.Sleep(time.Minute)
		slow()
		time.Sleep(time.Second)
		cancel()
		want := []string{"quick ok", "slow started", "cut short started", "slow ok"}
		require.Equal(t, want, brief(<-followed))
		b.Close()
		b.open(audit.Limits{})
		require.Equal(t, want, brief(b.read(nil)))
	})
}

func TestOldEventsGoAndAnIdleLogWritesNothing(t *testing.T) {
	run(t, audit.Limits{Retention: 48 * time.Hour}, func(t *testing.T, b *bench) {
		for _, day := range []string{"first", "second", "third"} {
			require.NoError(t, b.Record(t.Context(), deed(day, audit.OK)))
			time.Sleep(23 * time.Hour)
		}
		require.Equal(t, []string{"third ok", "second ok"}, brief(b.collect(b.Newest(t.Context(), nil, 0, b.Last(t.Context())))))
		time.Sleep(48 * time.Hour)
		require.Empty(t, b.read(nil))
		commits := b.commits.Load()
		time.Sleep(48 * time.Hour)
		require.Equal(t, commits, b.commits.Load())
	})
}

func TestAFloodPushesOutOnlyItself(t *testing.T) {
	const room, rounds, each = 1 << 20, 2, 5000
	run(t, audit.Limits{MaxBytes: room}, func(t *testing.T, b *bench) {
		require.NoError(t, b.Record(t.Context(), deed("kept", audit.OK)))
		b.Note(audit.Entry{Event: audit.Login, Action: "kept", Outcome: "Unauthenticated"})
		long := strings.Repeat("x", 1000)
		for range rounds {
			for i := range each {
				b.Note(audit.Entry{Event: audit.Refusal, Action: long, Source: fmt.Sprint("2001:db8::", i)})
				b.Note(audit.Entry{Event: audit.Refusal, Action: long, Actor: "nosy@example.com"})
			}
			time.Sleep(2 * time.Minute)
		}
		require.Len(t, b.read(&roost.AuditFilter{Search: "kept"}), 2)
		size := 0
		for entry, err := range b.store.ReadLog(t.Context(), "", "", false) {
			require.NoError(t, err)
			size += len(entry.Data)
		}
		require.Less(t, size, room/5)
		var accounted int64
		for _, event := range b.read(&roost.AuditFilter{Actor: "nosy@example.com"}) {
			accounted += max(1, event.Count)
		}
		require.EqualValues(t, rounds*each, accounted, "what is not kept is counted")
	})
}

func TestAFullLogDropsItsOldestAndSaysSo(t *testing.T) {
	run(t, audit.Limits{}, func(t *testing.T, b *bench) {
		for i := range 1000 {
			b.Note(deed(fmt.Sprint(i), audit.OK))
		}
		b.Close()
		b.open(audit.Limits{MaxBytes: 100 << 10})
		synctest.Wait()
		left := brief(b.read(nil))
		require.InDelta(t, 450, len(left), 100)
		require.Equal(t, fmt.Sprint(1000-len(left), " ok"), left[0])
		require.Contains(t, b.logged.String(), "--audit-max-size")
	})
}

func TestWhatCannotBeStoredIsLogged(t *testing.T) {
	run(t, audit.Limits{}, func(t *testing.T, b *bench) {
		require.NoError(t, b.Record(t.Context(), deed("earlier", audit.OK)))
		b.full.Store(true)
		_, err := b.Begin(t.Context(), deed("a-change", audit.Started))
		require.ErrorContains(t, err, "the disk is full")
		b.Note(deed("a-read via http://user:planted@proxy", audit.OK))
		require.Equal(t, []string{"earlier ok"}, brief(b.read(nil)))
		require.Contains(t, b.logged.String(), "a-change")
		require.Contains(t, b.logged.String(), "a-read")
		require.NotContains(t, b.logged.String(), "planted")
		b.full.Store(false)
		require.NoError(t, b.Record(t.Context(), deed("later", audit.OK)))
	})
}
