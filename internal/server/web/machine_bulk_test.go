package web_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/server"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/testkit/logintest"
	"github.com/roostmetal/roost/internal/testkit/servertest"
)

func TestABulkActionTouchesOnlyWhatWasSelected(t *testing.T) {
	t.Parallel()
	s := servertest.Start(t, func(c *server.Config) { c.RequireApproval = true })
	machines := s.Boot(sim.Options{Count: 3})
	s.AwaitMachines(resource.LabelAwaitingApproval, 3)
	admin := logintest.SignIn(t, s, "admin@example.com", "Admin")
	joining, all := admin.Open("/joining"), admin.Open("/machines").Follow("All 3 that match")

	latecomer := s.Boot(sim.Options{Count: 1})[0]
	s.AwaitMachines(resource.LabelAwaitingApproval, 4)

	action, form := all.Form("Label")
	form.Del("id." + machines[0].UUID())
	require.Contains(t, admin.Post(action, form).Submit("Save labels", "set", "picked").Text, "Labelled 2 machines")
	labelled, err := s.Admin.Resources().List(t.Context(), client.Query{Type: resource.MachineLabels.Type, Selector: "picked"})
	require.NoError(t, err)
	require.Len(t, labelled, 2)
	assert.ElementsMatch(t, []string{machines[1].UUID(), machines[2].UUID()}, []string{labelled[0].ID, labelled[1].ID})

	require.Contains(t, joining.Follow("Approve 3 machines…").Submit("Approve").Text, "Approved 3 machines")
	s.AwaitMachines(resource.LabelReadyToUse, 3)
	assert.True(t, stored(t, s, resource.MachineStatuses.Ref(latecomer.UUID())).Labels.Has(resource.LabelAwaitingApproval))
}
