package metal

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/joinargs"
	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/sim/pxe"
	"github.com/roostmetal/roost/internal/state/intent"
)

func TestASiteBootsWithATokenOfItsOwn(t *testing.T) {
	s := newSite(t)
	standard := intent.DefaultToken(s.Store().Snapshot())
	tokenAt := func(bootServer string) string {
		cmdline, _, err := pxe.Boot(t.Context(), bootServer, "02:00:00:00:00:99", "amd64", "")
		require.NoError(t, err)
		return joinargs.TokensIn(cmdline)[0]
	}
	berlin, paris := s.agent("berlin", "--netboot-discover"), s.agent("paris", "--netboot-discover")
	first := tokenAt(berlin)
	require.NotContains(t, []string{standard, tokenAt(paris)}, first)
	require.Equal(t, first, tokenAt(berlin))
	require.Contains(t, s.refused("jointoken", "make-default", "site-berlin"), "a site's own")

	s.roost("jointoken", "delete", "site-berlin")
	require.NotEqual(t, first, tokenAt(berlin))
	s.roost("infraprovider", "delete", "paris")
	require.NotContains(t, s.roost("jointoken", "list"), "site-paris")
	s.roost("serviceaccount", "destroy", "infra-provider:berlin")
	require.NotContains(t, s.roost("jointoken", "list"), "site-berlin")

	// Nor does a preset that names the default token give it away.
	s.roost("media", "preset", "create", "plain", "--join-token", "initial")
	s.mount(sim.RackOptions{Options: sim.Options{Count: 1}})
	s.declare(name(0), "preset: plain")
	s.roost("metal", "power", "on", name(0))
	s.AwaitMachines(resource.LabelJoinToken+"=hosts", 1)
}
