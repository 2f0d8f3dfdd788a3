// Package storetest gives tests a store backend that lives in memory and can be made to fail.
package storetest

import (
	"context"
	"maps"
	"math"
	"slices"
	"sync"
	"testing"

	"github.com/roostmetal/roost/internal/state/store"
)

// Memory is a store.Backend. The zero value is empty.
type Memory struct {
	// Intercept, when set, decides whether a commit takes effect and what error it reports.
	Intercept func() (lands bool, err error)

	mu      sync.Mutex
	entries map[string][]byte
	landed  bool
}

// Open returns an empty store that closes with the test.
func Open(tb testing.TB) *store.Store {
	tb.Helper()
	s, err := store.Open(tb.Context(), &Memory{}, store.NewMasterKey())
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(s.Close)
	return s
}

// Load implements store.Backend.
func (m *Memory) Load(ctx context.Context) ([]store.Entry, error) {
	return m.Scan(ctx, "", store.LogPrefix, math.MaxInt)
}

// Scan implements store.Backend.
func (m *Memory) Scan(_ context.Context, from, to string, limit int) ([]store.Entry, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var entries []store.Entry
	for _, key := range slices.Sorted(maps.Keys(m.entries)) {
		if from <= key && key < to && len(entries) < limit {
			entries = append(entries, store.Entry{Key: key, Value: m.entries[key]})
		}
	}
	return entries, nil
}

// Commit implements store.Backend.
func (m *Memory) Commit(_ context.Context, entries []store.Entry) error {
	lands, err := true, error(nil)
	if m.Intercept != nil {
		lands, err = m.Intercept()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.landed = lands; !lands {
		return err
	}
	if m.entries == nil {
		m.entries = map[string][]byte{}
	}
	for _, entry := range entries {
		if entry.Value == nil {
			delete(m.entries, entry.Key)
		} else {
			m.entries[entry.Key] = entry.Value
		}
	}
	return err
}

// Settle implements store.Backend.
func (m *Memory) Settle(context.Context) (bool, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.landed, nil
}
