package tasks_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/util/tasks"
)

func TestGroupWaitsAndThenStartsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var group tasks.Group
		finished := false
		group.Go(func() {
			time.Sleep(time.Second)
			group.Go(func() { t.Error("started during Wait") })
			finished = true
		})
		group.Wait()
		require.True(t, finished)
	})
}

func TestBellCoalescesRings(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bell, start := tasks.NewBell(), time.Now()
		bell.Ring()
		bell.Ring()
		require.True(t, bell.Wait(t.Context(), time.Time{}))
		require.True(t, bell.Wait(t.Context(), start.Add(time.Hour)))
		require.Equal(t, time.Hour, time.Since(start), "the second wait ran to its deadline")
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.False(t, tasks.Sleep(ctx, time.Hour))
	})
}

func TestAGateTakesTurnsAndOutlastsThoseWhoHang(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate, began := tasks.NewGate(1, time.Minute), time.Now()
		enter := func() func() {
			leave, err := gate.Enter(t.Context())
			require.NoError(t, err)
			return leave
		}
		time.AfterFunc(time.Second, enter())
		hung := enter()
		require.Equal(t, time.Second, time.Since(began))
		enter()
		require.Equal(t, time.Second+time.Minute, time.Since(began))
		hung()
		enter()
		require.Equal(t, time.Second+2*time.Minute, time.Since(began), "a place is given back only once")
	})
}

func TestBackoffDoublesUpToTheLongestPause(t *testing.T) {
	plain, jittered := tasks.NewBackoff(time.Second, 5*time.Second), tasks.NewJitteredBackoff(time.Second, 5*time.Second)
	for i, want := range []time.Duration{time.Second, 2 * time.Second, 4 * time.Second, 5 * time.Second, 5 * time.Second} {
		require.Equal(t, want, plain.NextBackOff())
		require.Equal(t, want, tasks.PauseAfter(i+1, time.Second, 5*time.Second))
		require.InDelta(t, want*3/4, jittered.NextBackOff(), float64(want/4+1))
	}
	plain.Reset()
	require.Equal(t, time.Second, plain.NextBackOff())
	require.Zero(t, tasks.PauseAfter(0, time.Second, time.Minute))
	require.Equal(t, time.Minute, tasks.PauseAfter(1<<30, time.Second, time.Minute))
}
