package store

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"
)

const (
	logEnd   = LogPrefix + "\xff"
	scanPage = 500
)

// LogEntry is a record that is stored like a row, but is not held in memory and that subscribers
// do not see. Its ID is not hidden, and gives its place in the log.
type LogEntry struct {
	ID   string
	Data []byte
	// Damaged means that the entry cannot be read, and so has no Data.
	Damaged bool
}

// Append adds entries to the log.
func (s *Store) Append(ctx context.Context, entries ...LogEntry) error {
	sealed := make([]Entry, len(entries))
	for i, entry := range entries {
		sealed[i] = Entry{Key: LogPrefix + entry.ID, Value: s.seal.seal(LogPrefix+entry.ID, "", entry.Data)}
	}
	return s.writeLog(ctx, sealed)
}

// DropLog deletes entries of the log.
func (s *Store) DropLog(ctx context.Context, ids ...string) error {
	for some := range slices.Chunk(ids, batchRows) {
		deletions := make([]Entry, len(some))
		for i, id := range some {
			deletions[i].Key = LogPrefix + id
		}
		if err := s.writeLog(ctx, deletions); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) writeLog(ctx context.Context, entries []Entry) error {
	return s.Update(ctx, func(tx *Tx) error { tx.log = entries; return nil })
}

// ReadLog returns the entries with from <= ID < to, where "" leaves an end open. Newest first
// costs a pass over the whole range, so keep that narrow.
func (s *Store) ReadLog(ctx context.Context, from, to string, newestFirst bool) iter.Seq2[LogEntry, error] {
	end := logEnd
	if to != "" {
		end = LogPrefix + to
	}
	entries := scan(ctx, s.backend, LogPrefix+from, end)
	if newestFirst {
		entries = scanBackward(ctx, s.backend, LogPrefix+from, end)
	}
	return func(yield func(LogEntry, error) bool) {
		for entry, err := range entries {
			if err != nil {
				yield(LogEntry{}, err)
				return
			}
			_, data, unreadable := s.seal.open(entry)
			if !yield(LogEntry{ID: strings.TrimPrefix(entry.Key, LogPrefix), Data: data, Damaged: unreadable != nil}, nil) {
				return
			}
		}
	}
}

// scan ends after the first error.
func scan(ctx context.Context, backend Backend, from, to string) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		for next := from; next < to; {
			page, err := backend.Scan(ctx, next, to, scanPage)
			if err != nil {
				yield(Entry{}, fmt.Errorf("read the store: %w", err))
				return
			}
			for _, entry := range page {
				if !yield(entry, nil) {
					return
				}
			}
			if len(page) < scanPage {
				return
			}
			next = page[len(page)-1].Key + "\x00"
		}
	}
}

// scanBackward first notes where each page starts: etcd would load the whole range to reverse it.
func scanBackward(ctx context.Context, backend Backend, from, to string) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		var starts []string
		count, end := 0, to
		for entry, err := range scan(ctx, backend, from, to) {
			if err != nil {
				yield(entry, err)
				return
			}
			if count++; count%scanPage == 1 {
				starts = append(starts, entry.Key)
			}
		}
		for _, start := range slices.Backward(starts) {
			page, err := backend.Scan(ctx, start, end, 2*scanPage)
			if err != nil {
				yield(Entry{}, fmt.Errorf("read the store: %w", err))
				return
			}
			for _, entry := range slices.Backward(page) {
				if !yield(entry, nil) {
					return
				}
			}
			end = start
		}
	}
}

// resealed puts the log's entries among these under the current key, and leaves out the rest.
func (s *sealer) resealed(entries iter.Seq2[Entry, error]) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		for entry, err := range entries {
			if err == nil && !strings.HasPrefix(entry.Key, LogPrefix) {
				continue
			}
			if err == nil && s.sealerOf(entry) != s {
				// A damaged entry stays as it is, and is reported to whoever reads it.
				if _, data, unreadable := s.open(entry); unreadable == nil {
					entry.Value = s.seal(entry.Key, "", data)
				}
			}
			if !yield(entry, err) || err != nil {
				return
			}
		}
	}
}
