package tasks

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// Backoff is the pause between tries of something that keeps failing. The pause doubles with each
// try, up to a longest one, and Reset returns it to the first. It is for one goroutine at a time.
type Backoff struct{ backoff.ExponentialBackOff }

// NewBackoff returns a backoff whose next pause is the first.
func NewBackoff(first, longest time.Duration) *Backoff {
	return &Backoff{backoff.ExponentialBackOff{InitialInterval: first, MaxInterval: longest, Multiplier: 2}}
}

// NewJitteredBackoff is NewBackoff with each pause cut short by up to half, at random, so that
// those who failed together do not come back together.
func NewJitteredBackoff(first, longest time.Duration) *Backoff {
	b := NewBackoff(first*3/4, longest*3/4)
	b.RandomizationFactor = 1.0 / 3
	return b
}

// Sleep takes the next pause, and reports whether ctx is still live.
func (b *Backoff) Sleep(ctx context.Context) bool { return Sleep(ctx, b.NextBackOff()) }

// PauseAfter returns the pause that a Backoff takes after so many failures in a row: none after
// none, and the first after one. It is pure, for decisions that keep the count themselves.
func PauseAfter(failures int, first, longest time.Duration) (pause time.Duration) {
	for b := NewBackoff(first, longest); failures > 0 && pause < longest; failures-- {
		pause = b.NextBackOff()
	}
	return pause
}
