package store

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
)

// ErrNotEmpty refuses to copy over a store.
var ErrNotEmpty = errors.New("it holds a Roost's data already")

// Entries returns a copy of the store, still encrypted: the format, the rows as of one moment, and
// then the log.
func (s *Store) Entries(ctx context.Context) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		if !yield(currentFormat(s.keys).entry(), nil) {
			return
		}
		for _, part := range []iter.Seq2[Entry, error]{s.seal.sealAll(s.Snapshot()), scan(ctx, s.backend, LogPrefix, logEnd)} {
			for entry, err := range part {
				if !yield(entry, err) || err != nil {
					return
				}
			}
		}
	}
}

func (s *sealer) sealAll(r Reader) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		r.tree().Ascend(func(found row) bool {
			t, _ := tableNamed(found.table)
			return found.index != "" || yield(s.sealRow(t, found.id, found.value))
		})
	}
}

// CopyTo writes the cache's rows, in the current format and as amend leaves them, and the log's
// entries among log, to a backend without a store. The format goes last: a copy that was cut short
// opens as nothing, and the next one replaces it.
func (c *Cache) CopyTo(ctx context.Context, backend Backend, amend func(*Tx), log iter.Seq2[Entry, error]) error {
	if c.stamp == nil {
		return errNoFormat
	}
	if bad := c.BadRows(); len(bad) > 0 {
		return fmt.Errorf("%w: a row of %s cannot be read, as %w", ErrDamaged, bad[0].Table, bad[0].Cause)
	}
	present, err := backend.Load(ctx)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(present, func(e Entry) bool { return e.Key == formatKey }) {
		return ErrNotEmpty
	}
	w := &bulkWriter{ctx: ctx, backend: backend}
	for entry, err := range scan(ctx, backend, "", logEnd) {
		if err != nil {
			return err
		}
		w.add(Entry{Key: entry.Key})
	}
	if err := c.migrateRows(); err != nil {
		return err
	}
	amend(c.tx)
	for _, part := range []iter.Seq2[Entry, error]{c.seal.sealAll(c.tx), c.seal.resealed(log)} {
		if err := w.flush(); err != nil {
			return err
		}
		for entry, err := range part {
			if err != nil {
				return err
			}
			w.add(entry)
		}
	}
	w.add(currentFormat(c.keys).entry())
	return w.flush()
}

// bulkWriter commits many entries in batches, and does nothing more after its first error.
type bulkWriter struct {
	ctx     context.Context
	backend Backend
	entries []Entry
	bytes   int
	err     error
}

// add keeps the entries of one call in one commit.
func (w *bulkWriter) add(entries ...Entry) {
	size := SizeOf(entries)
	if w.bytes+size > batchBytes || len(w.entries) >= batchRows {
		w.endBatch()
	}
	w.entries, w.bytes = append(w.entries, entries...), w.bytes+size
}

// endBatch commits what has been added. An error is kept for flush.
func (w *bulkWriter) endBatch() { _ = w.flush() }

func (w *bulkWriter) flush() error {
	if w.err == nil && len(w.entries) > 0 {
		ctx, cancel := context.WithTimeout(w.ctx, commitTimeout)
		defer cancel()
		w.err = w.backend.Commit(ctx, w.entries)
	}
	w.entries, w.bytes = nil, 0
	return w.err
}

// StoredEntries is Store.Entries for a store that is not open: it returns what a backend holds, in
// whatever format that is. Nothing may write to the backend meanwhile.
func StoredEntries(ctx context.Context, backend Backend) iter.Seq2[Entry, error] {
	return scan(ctx, backend, formatKey, logEnd)
}

// AwaitsMigration reports whether the store is of an earlier format, and no migration of it has begun.
func (c *Cache) AwaitsMigration() bool { return c.stamp != nil && c.stamp.Version < FormatVersion }

// Keys returns the master keys that the cache was made with.
func (c *Cache) Keys() Keys { return c.keys }
