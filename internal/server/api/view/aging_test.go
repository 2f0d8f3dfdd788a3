package view

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/proto/omni"
)

func TestABurstIsForgottenWithAge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := New().Table(resource.Machines.Type)
		_, before := table.List()
		for i := range 5000 {
			table.Publish(resource.Machines.New("m", &omni.MachineSpec{ManagementAddress: strconv.Itoa(i)}))
		}
		_, after := table.List()

		time.Sleep(eventLife) // on the virtual clock
		_, err := table.Resume(before.Bookmark())
		require.NoError(t, err)

		time.Sleep(eventLife)
		_, err = table.Resume(before.Bookmark())
		require.ErrorIs(t, err, ErrBadBookmark)
		_, err = table.Resume(after.Bookmark())
		require.NoError(t, err)
		require.Len(t, table.events, alwaysKept)
	})
}
