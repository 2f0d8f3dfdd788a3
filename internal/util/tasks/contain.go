package tasks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
)

// ErrPanic is what a contained panic becomes. Its cause goes only to the log, since it may quote a secret.
var ErrPanic = errors.New("a bug in Roost stopped it; the server's log has the details")

const (
	// logInterval keeps a panic that comes at every turn of a loop from flooding the log.
	logInterval = time.Minute
	// restartPause keeps a loop that panics at once from taking a whole core.
	restartPause = time.Second
)

var (
	panics        atomic.Int64
	lastLogged, _ = lru.New[string, time.Time](1024) // fails only for a size below 1
)

// Contain runs work, and returns ErrPanic if it panics. One bug then costs one request, cluster or
// host, and not the server with every machine's link. The subject names that one in the log.
// Work must release its locks with defer.
func Contain(subject string, work func()) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = Recovered(subject, cause)
		}
	}()
	work()
	return nil
}

// Try is Contain for work that can also fail.
func Try(subject string, work func() error) (err error) {
	panicked := Contain(subject, func() { err = work() })
	return cmp.Or(panicked, err)
}

// Recovered counts and logs a panic that a library caught, and returns ErrPanic. Call it while the
// panic's stack is still there.
func Recovered[Cause any](subject string, cause Cause) error {
	panics.Add(1)
	text := fmt.Sprint(cause)
	if last, _ := lastLogged.Get(subject + text); time.Since(last) >= logInterval {
		lastLogged.Add(subject+text, time.Now())
		slog.Error("a bug in Roost was contained; please report it", "subject", subject, "panic", text, "stack", string(debug.Stack()))
	}
	return ErrPanic
}

// Persist runs a loop until it returns or ctx ends, and starts it again after each panic.
func Persist(ctx context.Context, subject string, loop func()) {
	for Contain(subject, loop) != nil {
		if !Sleep(ctx, restartPause) {
			return
		}
	}
}

// Panics returns how many panics this process has contained.
func Panics() int64 { return panics.Load() }
