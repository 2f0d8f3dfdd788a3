package execute

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/store"
)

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
