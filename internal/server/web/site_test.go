package web_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/server"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/testkit/logintest"
	"github.com/roostmetal/roost/internal/testkit/servertest"
)

func TestADarkSiteIsOfferedNothingDestructive(t *testing.T) {
	t.Parallel()
	s := servertest.Start(t, func(c *server.Config) { c.DeadAfter, c.Timing.Patience = 6*time.Second, 500*time.Millisecond })
	only := s.Boot(sim.Options{Count: 1, KernelArgs: s.KernelArgs(false)})[0]
	s.AwaitMachines(resource.LabelReadyToUse, 1)
	declare(t, s, "edge", only.UUID(), resource.Person)
	s.Await("the cluster", func() bool {
		return resource.ClusterReports.Spec(stored(t, s, resource.ClusterReports.Ref("edge"))).GetSettled()
	})
	admin := logintest.SignIn(t, s, "admin@example.com", "Admin")
	admin.Open("/clusters/edge/snapshots").Submit("Take one now")

	only.Partition(true)
	awaitText(s, admin, "/clusters/edge", "lost uplink")
	for _, page := range []string{"/", "/clusters/edge", "/clusters/edge/snapshots", "/machines/" + only.UUID(), "/machines/" + only.UUID() + "/remove"} {
		assert.NotRegexp(t, "Force (it )?out|Recover etcd|cluster recover|--force", admin.Open(page).Text, page)
	}
	assert.Contains(t, awaitText(s, admin, "/clusters/edge/recover", "most often a lost uplink").Text, "down for good")

	question := awaitText(s, admin, "/clusters/edge/recover?dead=on", "STATE and EPHEMERAL are wiped")
	require.Contains(t, question.Submit("Recover", "typed", "edge").Text, "The recovery has started")
	aborted := awaitText(s, admin, "/clusters/edge", "Abort…").Follow("Abort…").Submit("Abort the recovery")
	require.Contains(t, aborted.Text, "no machine was changed")
}
