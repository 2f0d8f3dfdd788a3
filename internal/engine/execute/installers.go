package execute

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/util/tasks"
)

const (
	maxRegistrations = 4
	longestPause     = 15 * time.Second
	// maxIDs keeps a factory that never gives one answer twice from holding up every install.
	maxIDs = 16
	// pruneInterval is how long a stored answer that nothing uses is kept, at least.
	pruneInterval = 24 * time.Hour
)

// installers registers recipes with the image factory. An answer is stored, so that a factory that
// is down holds up only what needs a new schematic.
type installers struct {
	engine *Engine
	slots  chan struct{}

	mu       sync.Mutex
	attempts map[string]*attempt
	// reminders has the latest of each recipe.
	reminders map[string]*reminder
	// wanted has the keys that a plan has looked up since the last pruning.
	wanted sync.Map
}

// attempt is a registration that has not succeeded yet.
type attempt struct {
	failure string
	// waiting holds the clusters that have asked since the last try began.
	waiting map[string]bool
}

func (i *installers) key(recipe fleet.Recipe) string {
	return i.engine.Factory.URL() + " " + recipe.Key()
}

func (i *installers) lookup(r store.Reader) func(fleet.Recipe) fleet.Installer {
	return func(recipe fleet.Recipe) fleet.Installer {
		key := i.key(recipe)
		i.wanted.LoadOrStore(key, true)
		var known []fleet.Installer
		for _, id := range storedIDs(r, key) {
			known = append(known, fleet.Installer{Schematic: id, Image: i.engine.Factory.Image(recipe, id), Recipe: recipe})
		}
		if len(known) > 0 {
			known[0].Former = known[1:]
			return known[0]
		}
		i.mu.Lock()
		defer i.mu.Unlock()
		if a := i.attempts[key]; a != nil {
			return fleet.Installer{Error: a.failure}
		}
		return fleet.Installer{}
	}
}

func storedIDs(r store.Reader, key string) []string {
	if row := store.Schematics.Get(r, key); row != nil {
		return slices.Clone(*row)
	}
	return nil
}

// registerOnce asks the factory, and stores its answer if that is news.
func (i *installers) registerOnce(recipe fleet.Recipe) error {
	e, key := i.engine, i.key(recipe)
	i.slots <- struct{}{}
	id, err := e.Factory.Register(e.ctx, recipe)
	<-i.slots
	if err != nil {
		return err
	}
	return e.Store.Update(e.ctx, func(tx *store.Tx) error {
		former := storedIDs(tx, key)
		if len(former) > 0 && former[0] == id {
			return nil
		}
		if former = slices.DeleteFunc(former, func(old string) bool { return old == id }); len(former) >= maxIDs {
			return fmt.Errorf("%s has given one installer more than %d schematic IDs", e.Factory.URL(), maxIDs)
		}
		store.Schematics.Put(tx, key, new(append([]string{id}, former...)))
		return nil
	})
}

// register keeps trying for as long as some cluster keeps asking.
func (i *installers) register(recipe fleet.Recipe, cluster string) {
	e, key := i.engine, i.key(recipe)
	i.mu.Lock()
	defer i.mu.Unlock()
	if a := i.attempts[key]; a != nil {
		a.waiting[cluster] = true
		return
	}
	a := &attempt{waiting: map[string]bool{cluster: true}}
	i.attempts[key] = a
	e.running.Go(func() {
		for retry := tasks.NewBackoff(e.Timing.Poll, longestPause); i.try(recipe, key, a); {
			if !retry.Sleep(e.ctx) {
				return
			}
		}
	})
}

// try reports whether to try again.
func (i *installers) try(recipe fleet.Recipe, key string, a *attempt) bool {
	e, err := i.engine, i.registerOnce(recipe)
	i.mu.Lock()
	waiting := a.waiting
	again := err != nil && len(waiting) > 0
	if again {
		a.failure, a.waiting = err.Error(), map[string]bool{}
	} else {
		delete(i.attempts, key)
	}
	i.mu.Unlock()
	for cluster := range waiting {
		e.loops.Wake(cluster)
	}
	return again
}

// keepPruned prunes until the engine stops.
func (i *installers) keepPruned() {
	for e := i.engine; tasks.Sleep(e.ctx, pruneInterval); {
		if err := e.Store.Update(e.ctx, i.prune); err != nil && e.ctx.Err() == nil {
			e.Logger.Warn("cannot forget the installers that nothing uses", "error", err)
		}
		// Every cluster plans again, and so says what it still wants.
		i.wanted.Clear()
		e.loops.WakeAll()
	}
}

// prune deletes the answers that no plan wants and no machine has installed. To delete one that is
// wanted later costs only a new registration.
func (i *installers) prune(tx *store.Tx) error {
	installed := map[string]bool{}
	for _, member := range store.Members.All(tx) {
		installed[member.Installer] = true
	}
	for _, hardware := range store.Hardware.All(tx) {
		installed[hardware.Schematic.ID] = true
	}
	for _, key := range store.Schematics.IDs(tx) {
		_, wanted := i.wanted.Load(key)
		if !wanted && !slices.ContainsFunc(storedIDs(tx, key), func(id string) bool { return installed[id] }) {
			store.Schematics.Delete(tx, key)
		}
	}
	return nil
}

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
