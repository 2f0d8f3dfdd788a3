package execute

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/decide/plan"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/testkit/storetest"
)

// scriptedFactory answers the nth registration, counted from 1.
type scriptedFactory struct {
	Factory
	answer        func(ctx context.Context, n int) (string, error)
	registrations atomic.Int32
}

func (*scriptedFactory) URL() string                            { return "factory" }
func (*scriptedFactory) Image(_ fleet.Recipe, id string) string { return "factory/" + id }

func (f *scriptedFactory) Register(ctx context.Context, _ fleet.Recipe) (string, error) {
	return f.answer(ctx, int(f.registrations.Add(1)))
}

// registered returns installers that have had the factory's first answer.
func registered(t *testing.T, f *scriptedFactory) (i *installers, current func() fleet.Installer) {
	e := &Engine{ctx: t.Context(), Config: Config{Store: storetest.Open(t), Factory: f, Timing: plan.DefaultTiming, Logger: slog.New(slog.DiscardHandler)}}
	t.Cleanup(e.running.Wait)
	i = &installers{engine: e, reminders: map[string]*reminder{}, slots: make(chan struct{}, maxRegistrations)}
	require.NoError(t, i.registerOnce(fleet.Recipe{}))
	return i, func() fleet.Installer { return i.lookup(e.Store.Snapshot())(fleet.Recipe{}) }
}

func TestAThousandInstallsShareOneRegistration(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &scriptedFactory{answer: func(context.Context, int) (string, error) { return "a", nil }}
		i, current := registered(t, f)
		stored, planned := i.engine.Store.Snapshot(), time.Now()
		var calls sync.WaitGroup
		for range 1000 {
			calls.Go(func() { assert.NoError(t, i.remind(t.Context(), current(), planned)) })
		}
		calls.Wait()
		require.EqualValues(t, 2, f.registrations.Load())
		require.Same(t, stored, i.engine.Store.Snapshot(), "the same answer writes nothing")

		time.Sleep(time.Minute) // on the test's own clock
		require.NoError(t, i.remind(t.Context(), current(), time.Now()))
		require.EqualValues(t, 3, f.registrations.Load(), "a later call is not served by an earlier registration")
	})
}

func TestAFactoryThatIsDownHoldsUpNoCall(t *testing.T) {
	for name, fail := range map[string]func(context.Context) error{
		"it refuses": func(context.Context) error { return errors.New("connection refused") },
		"it hangs":   func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				i, current := registered(t, &scriptedFactory{answer: func(ctx context.Context, n int) (string, error) {
					if n == 1 {
						return "a", nil
					}
					return "", fail(ctx)
				}})
				require.NoError(t, i.remind(t.Context(), current(), time.Now()))
				require.Equal(t, "a", current().Schematic)
			})
		})
	}
}

func TestANewIDStopsTheCallButNotForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		i, current := registered(t, &scriptedFactory{answer: func(_ context.Context, n int) (string, error) { return strconv.Itoa(n), nil }})
		remind := func() error {
			clear(i.reminders)
			return i.remind(t.Context(), current(), time.Now())
		}
		require.ErrorIs(t, remind(), errInstallerReplaced)
		require.Equal(t, fleet.Installer{Schematic: "2", Image: "factory/2", Former: []fleet.Installer{{Schematic: "1", Image: "factory/1"}}}, current())
		for range maxIDs - 2 {
			require.ErrorIs(t, remind(), errInstallerReplaced)
		}
		require.NoError(t, remind())
	})
}

func TestOnlyUnusedSchematicsArePruned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		i, current := registered(t, &scriptedFactory{answer: func(context.Context, int) (string, error) { return "planned", nil }})
		e := i.engine
		require.NoError(t, e.Store.Update(t.Context(), func(tx *store.Tx) error {
			for _, id := range []string{"installed", "running", "unused"} {
				store.Schematics.Put(tx, id, &[]string{"newer", id})
			}
			store.Members.Put(tx, "a", &fleet.Member{Machine: "a", Cluster: "prod", Installer: "installed"})
			store.Hardware.Put(tx, "b", &fleet.Hardware{Schematic: fleet.Schematic{ID: "running"}})
			return nil
		}))
		e.running.Go(i.keepPruned)
		current()
		time.Sleep(pruneInterval + time.Second) // on the test's own clock
		require.ElementsMatch(t, []string{"installed", "running", i.key(fleet.Recipe{})}, store.Schematics.IDs(e.Store.Snapshot()))
		time.Sleep(pruneInterval)
		require.Equal(t, []string{"installed", "running"}, store.Schematics.IDs(e.Store.Snapshot()))
	})
}
