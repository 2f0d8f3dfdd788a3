//go:build unix

package conns

import (
	"math"
	"syscall"
)

// descriptorLimit returns how many files the process may have open. Go has raised it as far as it can.
func descriptorLimit() int {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return math.MaxInt32
	}
	return int(min(limit.Cur, math.MaxInt32))
}
