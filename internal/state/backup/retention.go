package backup

import (
	"slices"
	"time"

	"github.com/roostmetal/roost/internal/state/backup/shelf"
)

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
