package store_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/testkit/storetest"
)

func TestASubscriberHearsOnlyNewEventsThatWereStored(t *testing.T) {
	s := storetest.Open(t)
	record := func(outcome error, types ...fleet.EventType) {
		require.ErrorIs(t, s.Update(t.Context(), func(tx *store.Tx) error {
			for _, kind := range types {
				store.Record(tx, fleet.Event{Cluster: "c", Type: kind})
			}
			return outcome
		}), outcome)
	}
	record(nil, fleet.EventEtcdStarted)

	var heard []fleet.EventType
	s.SubscribeToEvents(func(event fleet.Event) { heard = append(heard, event.Type) })
	record(errors.New("rolled back"), fleet.EventMachineAdopted)
	record(nil, fleet.EventMachineClaimed, fleet.ActionUpgrade.Event(fleet.Failed))
	require.NoError(t, s.Update(t.Context(), func(tx *store.Tx) error {
		store.ForgetHistory(tx, "c")
		return nil
	}))
	require.Equal(t, []fleet.EventType{"machine.claimed", "upgrade.failed"}, heard)
}
