package people

import (
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
)

const (
	maxWaiting = 4096
	// waitingLife is how long a person has to finish what they began.
	waitingLife = 10 * time.Minute
)

// waiting holds logins that are half done. When it is full, the oldest goes.
type waiting[T any] struct{ entries *lru.Cache[string, waiter[T]] }

type waiter[T any] struct {
	value T
	since time.Time
}

func newWaiting[T any]() *waiting[T] { return &waiting[T]{newCache[waiter[T]](maxWaiting)} }

func newCache[T any](size int) *lru.Cache[string, T] {
	cache, _ := lru.New[string, T](size) // fails only for a size below 1
	return cache
}

func (w *waiting[T]) put(id string, value T, now time.Time) { w.entries.Add(id, waiter[T]{value, now}) }

func (w *waiting[T]) get(id string, now time.Time) (value T, found bool) {
	if entry, found := w.entries.Peek(id); found && now.Sub(entry.since) < waitingLife {
		return entry.value, true
	}
	return value, false
}

func (w *waiting[T]) remove(id string) { w.entries.Remove(id) }
