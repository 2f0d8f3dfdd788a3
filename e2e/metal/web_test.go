package metal

import (
	"net/url"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/internal/sim"
	"github.com/roostmetal/roost/internal/testkit/logintest"
)

func TestTheWebShowsAClassItsHostsAndTakesConsent(t *testing.T) {
	s := newSite(t)
	s.mount(sim.RackOptions{Options: sim.Options{Count: 2, Hardware: sim.Hardware{Contents: []sim.Contents{sim.OldLinux}}}})
	s.declare(name(1), "paused: true")
	s.awaitPhase("paused", 1)
	s.until("the BMC has been read", func() bool { return s.status(0).GetInventory() != nil })
	template := s.cluster(1, 0)
	admin := logintest.SignIn(t, s.Server, "admin@example.com", "Admin")

	preview := admin.Open("/classes/metal").Text
	require.Contains(t, preview, "1 host that Roost would power on and install")
	require.Contains(t, preview, name(0))
	require.NotContains(t, preview, name(1))
	require.Contains(t, admin.Open("/classes").Text, "1 host to power on")

	s.feed(template, "cluster", "template", "sync", "-f", "-")
	_, command := s.awaitDiskInUse(s.hosts[0], "cluster", "edge")
	question := admin.Open("/clusters/edge").Follow("Overwrite…")
	require.Contains(t, question.Text, `"root"`)
	address, fingerprint := "/hosts/"+name(0)+"/overwrite", command[len(command)-1]
	require.Contains(t, admin.Post(address, url.Values{"typed": {name(0)}}).Text, "Tick a disk")
	require.Contains(t, admin.Post(address, url.Values{"typed": {name(0)}, "disk": {fingerprint}}).Text, "Roost may overwrite")
	s.until("it is installed", func() bool { return s.hosts[0].State().Ready })
}
