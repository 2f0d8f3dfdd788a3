package intent_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/roost"
)

func TestTheBootThatWipedItsOwnDiskIsHeld(t *testing.T) {
	w := newWorld(t)
	for boot, held := range map[string]bool{"wiped": true, "later": false} {
		w.update(func(tx *store.Tx) {
			store.Resources(resource.Hosts.Type).Put(tx, "h", resource.Hosts.New("h", &roost.HostSpec{}))
			store.Hosts.Put(tx, "h", &fleet.Host{Name: "h", Machine: spareID, ResetBoot: "wiped"})
			store.Machines.Put(tx, spareID, &fleet.Machine{ID: spareID, Peer: fleet.Peer{Boot: boot}})
			store.Hardware.Put(tx, spareID, &fleet.Hardware{})
		})
		require.Equal(t, held, intent.Held(w.Store.Snapshot(), spareID), boot)
	}
}
