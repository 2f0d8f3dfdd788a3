// Package sink receives what machines send over the link unasked: events and kernel logs.
//
// A sender is known only by its source address, which the link has authenticated. Each has
// its own allowance of connections and of traffic; one that exceeds it is made to wait, and
// no other is. Secrets are masked before anything is stored or handed on.
package sink

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	logShards     = 64
	followerQueue = 512 // batches of lines, as they came from the network
)

// ErrTooSlow ends a Read that has fallen too far behind the log that it follows.
var ErrTooSlow = errors.New("the log is written faster than it is being read; read it again")

// Logs keeps the end of each machine's kernel log on disk: between 512 KiB and 1 MiB once
// there is that much. An idle machine costs no open file. When the disk is full, lines are
// lost with a warning, and followers still get them.
type Logs struct {
	// OnLines is shown whole lines as they arrive, unmasked. Set it before Serve.
	OnLines func(machineID string, lines []byte)

	dir      string
	logger   *slog.Logger
	warnings rate.Sometimes
	closed   context.Context
	close    context.CancelFunc
	seed     maphash.Seed
	shards   [logShards]logShard
}

// logShard guards the files and followers of some of the machines.
type logShard struct {
	sync.Mutex
	followers map[string][]*follower
}

type follower struct {
	batches chan []byte
	err     error // why batches was closed
}

// OpenLogs uses a directory of its own, and creates it if need be. The logger may be nil.
func OpenLogs(dir string, logger *slog.Logger) (*Logs, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("cannot create the directory for kernel logs: %w", err)
	}
	l := &Logs{
		dir:      dir,
		logger:   cmp.Or(logger, slog.New(slog.DiscardHandler)),
		warnings: rate.Sometimes{Interval: time.Minute},
		seed:     maphash.MakeSeed(),
	}
	l.closed, l.close = context.WithCancel(context.Background())
	for i := range l.shards {
		l.shards[i].followers = map[string][]*follower{}
	}
	return l, nil
}

// Close ends every Serve and every following Read. Nothing is written once it returns.
func (l *Logs) Close() error {
	l.close()
	for i := range l.shards {
		shard := &l.shards[i]
		shard.Lock()
		for machineID := range shard.followers {
			shard.dismiss(machineID)
		}
		shard.Unlock()
	}
	return nil
}

// Remove deletes a machine's log and ends the reads that follow it.
func (l *Logs) Remove(machineID string) error {
	shard := l.lock(machineID)
	defer shard.Unlock()
	shard.dismiss(machineID)
	if err := logFilesOf(l.dir, machineID).remove(); err != nil {
		return fmt.Errorf("cannot remove the kernel log of %s: %w", machineID, err)
	}
	return nil
}

// Read sends the last tail lines of a machine's log, or all of them if tail is negative.
// Lines have no line ending, and send may keep but not change them. With follow, it goes on
// without gap or repeat until ctx ends, or returns nil when the log is removed or closed.
func (l *Logs) Read(ctx context.Context, machineID string, tail int, follow bool, send func(line []byte) error) error {
	history, live, err := l.snapshot(machineID, follow)
	if err != nil {
		return fmt.Errorf("cannot read the kernel log of %s: %w", machineID, err)
	}
	if live != nil {
		defer l.unfollow(machineID, live)
	}
	if err := sendLines(ctx, lastLines(history, tail), send); err != nil || live == nil {
		return err
	}
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case batch, open := <-live.batches:
			if !open {
				return live.err
			}
			if err := sendLines(ctx, batch, send); err != nil {
				return err
			}
		}
	}
}

func (l *Logs) snapshot(machineID string, follow bool) ([]byte, *follower, error) {
	shard := l.lock(machineID)
	defer shard.Unlock()
	history, err := logFilesOf(l.dir, machineID).read()
	if err != nil || !follow || l.closed.Err() != nil {
		return history, nil, err
	}
	live := &follower{batches: make(chan []byte, followerQueue)}
	shard.followers[machineID] = append(shard.followers[machineID], live)
	return history, live, nil
}

func (l *Logs) unfollow(machineID string, gone *follower) {
	shard := l.lock(machineID)
	defer shard.Unlock()
	shard.drop(machineID, func(f *follower) bool { return f == gone })
}

// append stores whole lines, and keeps the slice.
func (l *Logs) append(machineID string, lines []byte) {
	shard := l.lock(machineID)
	defer shard.Unlock()
	if l.closed.Err() != nil {
		return
	}
	if err := logFilesOf(l.dir, machineID).append(lines); err != nil {
		l.warnings.Do(func() { l.logger.Warn("kernel logs are being lost", "machine", machineID, "error", err) })
	}
	shard.drop(machineID, func(f *follower) bool {
		select {
		case f.batches <- lines:
			return false
		default:
			f.err = ErrTooSlow
			close(f.batches)
			return true
		}
	})
}

func (l *Logs) lock(machineID string) *logShard {
	shard := &l.shards[maphash.String(l.seed, machineID)%logShards]
	shard.Lock()
	return shard
}

func (s *logShard) dismiss(machineID string) {
	for _, f := range s.followers[machineID] {
		close(f.batches)
	}
	delete(s.followers, machineID)
}

func (s *logShard) drop(machineID string, unwanted func(*follower) bool) {
	if kept := slices.DeleteFunc(s.followers[machineID], unwanted); len(kept) > 0 {
		s.followers[machineID] = kept
	} else {
		delete(s.followers, machineID)
	}
}

func lastLines(lines []byte, count int) []byte {
	if count < 0 {
		return lines
	}
	start := len(lines)
	for ; count > 0 && start > 0; count-- {
		start = bytes.LastIndexByte(lines[:start-1], '\n') + 1
	}
	return lines[start:]
}

func sendLines(ctx context.Context, lines []byte, send func([]byte) error) error {
	for line := range bytes.Lines(lines) {
		if err := ctx.Err(); err != nil {
			return err
		}
		// Clipped, because other followers share the bytes that an append would overwrite.
		if err := send(slices.Clip(line[:len(line)-1])); err != nil {
			return err
		}
	}
	return nil
}

// The ports on the server's link address that machines are told to send to.
const (
	EventsPort = 8090
	LogsPort   = 8092
)

// maxConnsPerSource leaves room for connections that a machine has given up on.
const maxConnsPerSource = 4
