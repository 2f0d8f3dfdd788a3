package testtool

import (
	"fmt"
	"os"
	"sync/atomic"
	"testing"

	"github.com/roostmetal/roost/internal/util/tasks"
)

var planted atomic.Int64

// Panic is a bug that a test plants in Roost's way, and that Main therefore expects.
func Panic() {
	planted.Add(1)
	panic("a planted bug")
}

// Main runs a package's tests. Roost survives its own panics, so one could pass unnoticed: Main fails on any.
func Main(m *testing.M) {
	status := m.Run()
	if unplanned := tasks.Panics() - planted.Load(); unplanned > 0 {
		fmt.Printf("FAIL: Roost contained %d panics, whose stacks are in the log above\n", unplanned)
		status = 1
	}
	os.Exit(status)
}
