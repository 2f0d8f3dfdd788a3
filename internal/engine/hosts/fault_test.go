package hosts

import (
	"context"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/decide/lifecycle"
	"github.com/roostmetal/roost/internal/engine/execute"
	"github.com/roostmetal/roost/internal/engine/inventory"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/internal/testkit/storetest"
	"github.com/roostmetal/roost/proto/roost"
)

func TestAPanicCostsOnlyItsHostAtEveryStart(t *testing.T) {
	s, logger := storetest.Open(t), slog.New(slog.DiscardHandler)
	require.NoError(t, s.Update(t.Context(), func(tx *store.Tx) error {
		for _, name := range []string{"bad", "good"} {
			store.Resources(resource.Hosts.Type).Put(tx, name, resource.Hosts.New(name, &roost.HostSpec{Paused: true}))
			store.Hosts.Put(tx, name, &fleet.Host{Name: name})
		}
		return nil
	}))
	for range 2 {
		ctx, stop := context.WithCancel(t.Context())
		machines := inventory.New(ctx, inventory.Config{Store: s, Logger: logger})
		engine := execute.New(ctx, execute.Config{Store: s, Observer: machines, Logger: logger})
		var mu sync.Mutex
		shown := map[string]*Status{}
		publish := func(name string, status *Status) {
			if name == "bad" && status.Spec.Phase == "paused" {
				panic("a bug")
			}
			mu.Lock()
			defer mu.Unlock()
			shown[name] = status
		}
		c, err := New(ctx, Config{Store: s, Inventory: machines, Engine: engine, Timing: lifecycle.DefaultTiming, Publish: publish, Logger: logger})
		require.NoError(t, err)
		require.Eventually(t, func() bool {
			mu.Lock()
			defer mu.Unlock()
			return shown["good"] != nil && shown["bad"] != nil && shown["bad"].Wait.Code == fleet.WaitFault
		}, time.Minute, 10*time.Millisecond)
		stop()
		require.NoError(t, c.Run())
	}
}
