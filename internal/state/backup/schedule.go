package backup

import (
	"cmp"
	"context"
	"errors"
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
		if s.attempt(ctx, keys.current()) != nil {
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
		_ = s.attempt(ctx, keys.current()) // it is logged, and the next start tries again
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

// attempt makes a backup if one is due, and records how that went.
func (s *Schedule) attempt(ctx context.Context, keys keySum) error {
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
	made.Size, err = shelf.PutChecked(ctx, s.Shelf, made.Name, func(w io.Writer) error {
		return write(w, s.Store.Keys()[0], store.FormatVersion, head, s.Store.Entries(ctx))
	}, func() error {
		_, err := s.readBack(ctx, made.Name)
		return err
	})
	if err != nil {
		return err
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
	if head, err := s.readBack(ctx, series[at].Name); err == nil {
		s.saw(header{taken: series[at].Taken, keys: head.keys})
	}
}

// readBack reads a backup to its end.
func (s *Schedule) readBack(ctx context.Context, name string) (header, error) {
	file, err := s.Shelf.Get(ctx, name)
	if err != nil {
		return header{}, err
	}
	defer file.Close()
	head, entries, err := open(file, s.Store.Keys())
	if err != nil {
		return header{}, err
	}
	for _, err := range entries {
		if err != nil {
			return header{}, err
		}
	}
	return head, nil
}

// Schedules are those of one server. Either may be nil.
type Schedules struct {
	// Local writes to the data directory, and Chosen to the place that the settings name.
	Local, Chosen *Schedule
}

// Main returns the one that matters most, or nil if there is none.
func (s Schedules) Main() *Schedule { return cmp.Or(s.Chosen, s.Local) }

// Failure returns why the latest try of either failed, or nil.
func (s Schedules) Failure() (err error) {
	for _, schedule := range []*Schedule{s.Chosen, s.Local} {
		if schedule != nil {
			err = errors.Join(err, schedule.Failure())
		}
	}
	return err
}

// Retention says which backups stay. It counts periods and not files, so that a burst of backups
// takes the place of no older one.
type Retention struct {
	// Tiers come in the order in which they get room under MaxBytes.
	Tiers []Tier
	// MaxBytes is zero for no limit. The newest backup stays whatever its size.
	MaxBytes int64
}

// Tier keeps the last backup of each of the latest Count periods that have one. With no Period, it
// keeps the latest Count backups.
type Tier struct {
	Period time.Duration
	Count  int
}

// surplus returns those of the earlier backups, newest first, that need not stay beside a new one.
func (r Retention) surplus(made shelf.Item, earlier []shelf.Item) []shelf.Item {
	all := slices.Concat([]shelf.Item{made}, earlier)
	kept, size := map[string]bool{made.Name: true}, made.Size
	for _, tier := range r.Tiers {
		for _, item := range tier.pick(all) {
			fits := r.MaxBytes == 0 || size+item.Size <= r.MaxBytes
			if !kept[item.Name] && fits {
				kept[item.Name] = true
				size += item.Size
			}
		}
	}
	return slices.DeleteFunc(all, func(item shelf.Item) bool { return kept[item.Name] })
}

func (t Tier) pick(newestFirst []shelf.Item) []shelf.Item {
	onePerPeriod := slices.CompactFunc(slices.Clone(newestFirst), func(a, b shelf.Item) bool {
		return a.Taken.Truncate(t.Period).Equal(b.Taken.Truncate(t.Period))
	})
	return onePerPeriod[:min(t.Count, len(onePerPeriod))]
}
