package execute

import (
	"context"
	"errors"
	"time"

	"github.com/roostmetal/roost/internal/model/fleet"
)

// longestReminder is how long a call waits for the image factory, before it goes ahead without.
const longestReminder = 5 * time.Second

var errInstallerReplaced = errors.New("the image factory now gives its installer another schematic ID")

// reminder is one repeated registration of a recipe.
type reminder struct {
	began time.Time
	done  chan struct{}
}

// remind tells the image factory of an installer again, just before a machine pulls it: the factory
// may have lost it, or given a wrong ID. Calls that were planned together share one registration,
// and a recipe never has two at once.
//
// The only error is that the ID has changed, so that the call must be planned again. A factory that
// does not answer holds up nothing, since a mirror may have the image.
func (i *installers) remind(ctx context.Context, installer fleet.Installer, planned time.Time) error {
	ctx, cancel := context.WithTimeout(ctx, longestReminder)
	defer cancel()
	recent := planned.Add(-i.engine.Timing.Poll)
	for told := false; !told && ctx.Err() == nil; {
		r := i.reminderSince(installer.Recipe, recent)
		select {
		case <-r.done:
			told = !r.began.Before(recent)
		case <-ctx.Done():
		}
	}
	if i.lookup(i.engine.Store.Snapshot())(installer.Recipe).Schematic != installer.Schematic {
		return errInstallerReplaced
	}
	return nil
}

// reminderSince returns the reminder that is under way or began since a time, or else starts one.
func (i *installers) reminderSince(recipe fleet.Recipe, since time.Time) *reminder {
	e, key := i.engine, i.key(recipe)
	i.mu.Lock()
	defer i.mu.Unlock()
	if r := i.reminders[key]; r != nil {
		if outdated := r.ended() && r.began.Before(since); !outdated {
			return r
		}
	}
	r := &reminder{began: time.Now(), done: make(chan struct{})}
	if i.reminders == nil {
		i.reminders = map[string]*reminder{}
	}
	i.reminders[key] = r
	e.running.Go(func() {
		defer close(r.done)
		if err := i.registerOnce(recipe); err != nil && e.ctx.Err() == nil {
			e.Logger.Warn("cannot register an installer again; machines pull it as it was registered before", "error", err)
		}
	})
	return r
}

func (r *reminder) ended() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}
