package testtool

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

// Patience is far more than anything needs. It only ends a test that would otherwise hang. A package
// of slow tests may raise it before they run.
var Patience = 2 * time.Minute

// Await returns once a condition holds. It asks on the test's own goroutine, so the condition may use require.
func Await(tb testing.TB, what string, holds func() bool) {
	tb.Helper()
	AwaitNoError(tb, what, func() error {
		if holds() {
			return nil
		}
		return errors.New("it never happened")
	})
}

// AwaitNoError returns once a check passes. If it never does, the test fails with the last error.
func AwaitNoError(tb testing.TB, what string, check func() error) {
	tb.Helper()
	for start := time.Now(); ; {
		err, waited := check(), time.Since(start)
		if err == nil {
			return
		}
		if waited > Patience {
			tb.Fatalf("waited for %s: %v", what, err)
		}
		// What is quick is seen at once, and a state that a simulated machine passes through is not missed.
		time.Sleep(min(2*time.Millisecond+waited/10, 40*time.Millisecond))
	}
}

// AwaitText returns once a log or a program's output holds some text.
func AwaitText(tb testing.TB, output fmt.Stringer, text string) {
	tb.Helper()
	AwaitNoError(tb, strconv.Quote(text), func() error {
		if got := output.String(); !strings.Contains(got, text) {
			return fmt.Errorf("there is only:\n%s", got)
		}
		return nil
	})
}

// Transcript is output that can be read while it is being written.
type Transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (t *Transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(p)
}

func (t *Transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}
