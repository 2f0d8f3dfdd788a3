package render

import (
	"math"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// entryOverhead stands for the key and the bookkeeping of one entry.
const entryOverhead = 1024

// memo remembers results, errors too, up to a total size.
type memo[K comparable, V any] struct {
	mu          sync.Mutex
	entries     *simplelru.LRU[K, memoEntry[V]]
	size, limit int
}

type memoEntry[V any] struct {
	value V
	err   error
	size  int
}

func newMemo[K comparable, V any](limit int) *memo[K, V] {
	m := &memo[K, V]{limit: limit}
	m.entries, _ = simplelru.NewLRU(math.MaxInt, func(_ K, e memoEntry[V]) { m.size -= e.size }) // fails only for a size below 1
	return m
}

// get computes outside the lock, so two callers may both compute a missing entry.
func (m *memo[K, V]) get(key K, compute func() (V, int, error)) (V, error) {
	m.mu.Lock()
	entry, ok := m.entries.Get(key)
	m.mu.Unlock()
	if ok {
		return entry.value, entry.err
	}
	entry.value, entry.size, entry.err = compute()
	entry.size += entryOverhead

	m.mu.Lock()
	defer m.mu.Unlock()
	m.entries.Remove(key)
	m.entries.Add(key, entry)
	for m.size += entry.size; m.size > m.limit; {
		m.entries.RemoveOldest()
	}
	return entry.value, entry.err
}
