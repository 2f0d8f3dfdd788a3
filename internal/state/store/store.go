package store

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/btree"

	"github.com/roostmetal/roost/internal/util/tasks"
)

// Limits of one transaction.
const (
	MaxTxBytes = 64 << 20
	MaxTxRows  = 50_000
)

// A commit stops taking more transactions at these sizes, well within what a stock etcd takes.
const (
	batchBytes = 512 << 10
	batchRows  = 2000
)

const commitTimeout = time.Minute

// Errors of Update.
var (
	ErrClosed   = errors.New("the store is closed")
	ErrTooLarge = fmt.Errorf("one transaction may write at most %d MiB in %d rows", MaxTxBytes>>20, MaxTxRows)
	// ErrUnavailable leaves it open whether the write happened.
	ErrUnavailable = errors.New("the store cannot write")
	// ErrRefused comes with ErrUnavailable when the backend is sure that it wrote nothing.
	ErrRefused = errors.New("nothing was written")
)

// Entry is one key of a Backend. In a commit, a nil Value deletes it.
type Entry struct {
	Key   string
	Value []byte
}

// SizeOf returns the bytes in the keys and values of some entries.
func SizeOf(entries []Entry) (size int) {
	for _, entry := range entries {
		size += len(entry.Key) + len(entry.Value)
	}
	return size
}

// Backend holds the bytes. The store calls all but Scan from one goroutine.
type Backend interface {
	// Load returns the entries before LogPrefix, as of one moment.
	Load(ctx context.Context) ([]Entry, error)
	// Scan returns up to limit entries with from <= key < to, in order.
	Scan(ctx context.Context, from, to string, limit int) ([]Entry, error)
	// Commit writes all entries or none. After an error other than ErrRefused either may have happened.
	Commit(ctx context.Context, entries []Entry) error
	// Settle reports whether the commit that failed last took effect, and makes sure that it
	// cannot do so later.
	Settle(ctx context.Context) (landed bool, err error)
}

// Store is the open store. It holds every row in memory, and one goroutine writes to the backend.
// All its methods are safe for concurrent use.
type Store struct {
	backend  Backend
	keys     Keys
	seal     *sealer
	current  atomic.Pointer[Snapshot]
	requests chan request
	closing  chan struct{}
	closed   chan struct{}
	stop     sync.Once

	// mu guards subscribers, and makes a publication atomic with respect to Subscribe.
	mu          sync.Mutex
	subscribers []func(Commit)

	// Only the writer touches these.
	rows      *btree.BTreeG[row]
	unsettled *batch
}

// ReadOnly is a Store for those who must not write, such as the API and the proxies.
type ReadOnly interface {
	Snapshot() *Snapshot
	Subscribe(notify func(Commit))
	Track(ctx context.Context) (_ context.Context, written func() Commit)
	Keys() Keys
	Entries(ctx context.Context) iter.Seq2[Entry, error]
}

type request struct {
	run  func(*Tx) error
	done chan error
}

// batch is the transactions that share one commit.
type batch struct {
	rows    *btree.BTreeG[row]
	changes []change
	entries map[string][]byte
	bytes   int
}

// Open loads the store. It fails with ErrWrongKey or ErrNewerFormat before writing anything.
func Open(ctx context.Context, backend Backend, keys ...MasterKey) (*Store, error) {
	cache, err := Load(ctx, backend, keys)
	if err != nil {
		return nil, err
	}
	return cache.Open(ctx, backend)
}

// Keys returns the master keys, for what is encrypted outside the store.
func (s *Store) Keys() Keys { return s.keys }

// Close waits for the commit under way. It leaves the backend open.
func (s *Store) Close() {
	s.stop.Do(func() { close(s.closing) })
	<-s.closed
}

// Snapshot returns the store as of the last commit.
func (s *Store) Snapshot() *Snapshot { return s.current.Load() }

// Update runs a transaction, and keeps its writes unless it returns an error. Other writers wait
// for run, so it must not do I/O.
func (s *Store) Update(ctx context.Context, run func(*Tx) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	var staged *Tx
	r := request{run: func(tx *Tx) error { staged = tx; return run(tx) }, done: make(chan error, 1)}
	select {
	case s.requests <- r:
		err := <-r.done
		if own, tracked := ctx.Value(trackerKey{}).(*tracker); tracked && err == nil {
			own.add(staged.changes)
		}
		return err
	case <-s.closing:
		return ErrClosed
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Sandbox returns a transaction on the current data that is never committed.
func (s *Store) Sandbox() *Tx {
	// Cloning marks the original, so clones of a shared tree take turns.
	s.mu.Lock()
	defer s.mu.Unlock()
	return &Tx{rows: s.Snapshot().rows.Clone()}
}

func (s *Store) write() {
	defer close(s.closed)
	retry := time.NewTimer(0)
	for {
		retry.Stop()
		if s.unsettled != nil {
			retry.Reset(time.Second)
		}
		select {
		case first := <-s.requests:
			if err := s.settle(); err != nil {
				first.done <- err
			} else {
				s.writeBatch(first)
			}
		case <-retry.C:
			_ = s.settle() // the next write reports a failure
		case <-s.closing:
			return
		}
	}
}

// writeBatch runs first and whatever else is waiting, and commits them together.
func (s *Store) writeBatch(first request) {
	b := &batch{rows: s.rows, entries: map[string][]byte{}}
	type result struct {
		done chan error
		err  error
	}
	results := []result{{first.done, s.stage(b, first.run)}}
gather:
	for b.bytes < batchBytes && len(b.entries) < batchRows && len(results) < 1000 {
		select {
		case next := <-s.requests:
			results = append(results, result{next.done, s.stage(b, next.run)})
		default:
			break gather
		}
	}
	err := s.commit(b)
	for _, r := range results {
		if err != nil {
			r.err = err // even a refusal may rest on a neighbour's write that did not happen
		}
		r.done <- r.err
	}
}

// stage adds a transaction to a batch. One that panics has changed only its own copy of the rows.
func (s *Store) stage(b *batch, run func(*Tx) error) error {
	return tasks.Try("a transaction", func() error { return s.runInto(b, run) })
}

func (s *Store) runInto(b *batch, run func(*Tx) error) error {
	tx := &Tx{rows: b.rows.Clone()}
	if err := run(tx); err != nil {
		return err
	}
	entries := tx.log
	for _, c := range tx.changes {
		entry, err := s.seal.sealRow(c.table, c.id, c.after)
		if err != nil {
			return err
		}
		entries = append(entries, entry)
	}
	size := SizeOf(entries)
	if size > MaxTxBytes || len(entries) > MaxTxRows {
		return ErrTooLarge
	}
	for _, entry := range entries {
		b.entries[entry.Key] = entry.Value
	}
	b.rows, b.changes, b.bytes = tx.rows, append(b.changes, tx.changes...), b.bytes+size
	return nil
}

func (s *Store) commit(b *batch) error {
	if len(b.entries) == 0 {
		return nil
	}
	entries := make([]Entry, 0, len(b.entries))
	for key, value := range b.entries {
		entries = append(entries, Entry{key, value})
	}
	ctx, cancel := context.WithTimeout(context.Background(), commitTimeout)
	defer cancel()
	if err := s.backend.Commit(ctx, entries); err != nil {
		if !errors.Is(err, ErrRefused) {
			s.unsettled = b
		}
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	s.publish(b)
	return nil
}

// settle brings memory back in line with the backend after a failed commit.
func (s *Store) settle() error {
	if s.unsettled == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), commitTimeout)
	defer cancel()
	landed, err := s.backend.Settle(ctx)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	if landed {
		s.publish(s.unsettled)
	}
	s.unsettled = nil
	return nil
}

func (s *Store) publish(b *batch) {
	if len(b.changes) == 0 { // only the log was written
		return
	}
	s.rows = b.rows
	commit := Commit{Snapshot: &Snapshot{s.rows.Clone()}, changes: b.changes}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.current.Store(commit.Snapshot)
	for _, notify := range s.subscribers {
		deliver(notify, commit)
	}
}
