package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/roostmetal/roost/internal/state/backup/shelf"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/util/tasks"
)

const (
	// stateFolder is where a shelf has Roost's own backups.
	stateFolder = "state"
	extension   = ".backup"

	retryAfter   = time.Minute
	writeTimeout = 30 * time.Minute
	// stopTimeout bounds the backup that a stopping server makes of keys that no backup has yet.
	stopTimeout = 10 * time.Second

	// A change of keys is backed up after gatherFor, with whatever followed it. After burstSize
	// such backups in a row, there is one each burstPause.
	gatherFor  = time.Second
	burstSize  = 5
	burstPause = time.Minute
)

// Schedule backs a store up to a shelf: at each interval, and after each change of keys. It writes
// nothing to the store: the newest backup says when it was made, and which keys it has.
type Schedule struct {
	Store    *store.Store
	Shelf    shelf.Shelf
	Interval time.Duration
	Keep     Retention
	Logger   *slog.Logger

	mu      sync.Mutex
	failure error
	// newest is zero until the shelf is known to have a whole backup.
	newest header
}

// Run returns when ctx ends.
func (s *Schedule) Run(ctx context.Context) {
	changed := tasks.NewBell()
	keys := watchKeys(s.Store, changed.Ring)
	bursts := rate.NewLimiter(rate.Every(burstPause), burstSize)
	for ctx.Err() == nil {
		if s.tend(ctx, keys.current()) != nil {
			tasks.Sleep(ctx, min(retryAfter, s.Interval))
			continue
		}
		changed.Wait(ctx, s.Latest().Add(s.Interval))
		if keys.current() != s.newestHeader().keys {
			tasks.Sleep(ctx, min(max(gatherFor, bursts.Reserve().Delay()), s.Interval))
		}
	}
	if keys.current() != s.newestHeader().keys {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopTimeout)
		defer cancel()
		_ = s.tend(ctx, keys.current()) // it is logged, and the next start tries again
	}
}

// Failure returns why the latest try failed, or nil.
func (s *Schedule) Failure() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failure
}

// Latest returns when the newest backup was made, as far as the schedule has seen.
func (s *Schedule) Latest() time.Time { return s.newestHeader().taken }

func (s *Schedule) newestHeader() header {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.newest
}

func (s *Schedule) saw(newest header) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.newest = newest
}

// List returns the backups, newest first.
func (s *Schedule) List(ctx context.Context) ([]shelf.Item, error) {
	return shelf.Series(ctx, s.Shelf, s.folder())
}

// folder is named after the installation, so that a Roost started afresh by mistake cannot push
// out the backups of the one that was lost.
func (s *Schedule) folder() string {
	return stateFolder + "/" + store.Installations.Get(s.Store.Snapshot(), store.InstallationID).Name()
}

// tend makes a backup if one is due, and records how that went.
func (s *Schedule) tend(ctx context.Context, keys keySum) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	err := s.backUpIfDue(ctx, keys)
	if err != nil && errors.Is(ctx.Err(), context.Canceled) {
		return err
	}
	if err != nil {
		s.Logger.Error("cannot make the scheduled backup", "to", s.Shelf, "error", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failure = err
	return err
}

func (s *Schedule) backUpIfDue(ctx context.Context, keys keySum) error {
	earlier, err := s.List(ctx)
	if err != nil {
		return err
	}
	now := time.Now()
	if s.Latest().IsZero() {
		s.learnNewest(ctx, earlier, now)
	}
	newest := s.newestHeader()
	if age := now.Sub(newest.taken); age >= 0 && age < s.Interval && newest.keys == keys {
		return nil
	}
	head := header{taken: now, keys: keys}
	made := shelf.Item{Name: shelf.Name(s.folder(), now, extension), Taken: now}
	if err := s.Shelf.Put(ctx, made.Name, func(w io.Writer) error {
		return write(w, s.Store.Keys()[0], store.FormatVersion, head, s.Store.Entries(ctx))
	}); err != nil {
		return err
	}
	if _, made.Size, err = s.readBack(ctx, made.Name); err != nil {
		_ = s.Shelf.Delete(ctx, made.Name) // err is the cause
		return fmt.Errorf("%s does not read back: %w", made.Name, err)
	}
	s.saw(head)
	s.Logger.Info("made a backup", "to", s.Shelf, "name", made.Name)
	_, err = shelf.Prune(ctx, s.Shelf, s.Keep.surplus(made, earlier))
	return err
}

// learnNewest spares a restart its backup, if the newest one is whole. One from the future, as a
// wrong clock leaves, does not count.
func (s *Schedule) learnNewest(ctx context.Context, series []shelf.Item, now time.Time) {
	at := slices.IndexFunc(series, func(item shelf.Item) bool { return !item.Taken.After(now) })
	if at < 0 {
		return
	}
	if head, _, err := s.readBack(ctx, series[at].Name); err == nil {
		s.saw(header{taken: series[at].Taken, keys: head.keys})
	}
}

// readBack reads a backup to its end.
func (s *Schedule) readBack(ctx context.Context, name string) (head header, size int64, err error) {
	file, err := s.Shelf.Get(ctx, name)
	if err != nil {
		return head, 0, err
	}
	defer file.Close()
	counted := &countingReader{Reader: file}
	head, entries, err := open(counted, s.Store.Keys())
	if err != nil {
		return head, 0, err
	}
	for _, err := range entries {
		if err != nil {
			return head, 0, err
		}
	}
	return head, counted.size, nil
}

type countingReader struct {
	io.Reader
	size int64
}

func (r *countingReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.size += int64(n)
	return n, err
}

// Schedules are those of one server. Either may be nil.
type Schedules struct {
	// Local writes to the data directory, and Chosen to the place that the settings name.
	Local, Chosen *Schedule
}

// Main returns the one that matters most, or nil if there is none.
func (s Schedules) Main() *Schedule {
	if s.Chosen != nil {
		return s.Chosen
	}
	return s.Local
}

// Failure returns why the latest try of either failed, or nil.
func (s Schedules) Failure() (err error) {
	for _, schedule := range []*Schedule{s.Chosen, s.Local} {
		if schedule != nil {
			err = errors.Join(err, schedule.Failure())
		}
	}
	return err
}
