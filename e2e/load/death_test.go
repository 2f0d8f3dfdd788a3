package load

import (
	"flag"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/sim"
)

var realTime = flag.Bool("real-time", false, "wait for a death with the server's and Talos's own timers")

func TestADeadMachineShowsAsDisconnected(t *testing.T) {
	t.Parallel()
	deadAfter, timerSpeed := 6*time.Second, 40.0
	if *realTime {
		deadAfter, timerSpeed = 0, 1
	}
	s := newSite(t, deadAfter)
	survivor := s.join(false, timerSpeed)
	doomed := map[string]*sim.Machine{"UDP": s.join(false, timerSpeed), "the tunnel": s.join(true, timerSpeed)}
	connected := func(m *sim.Machine) bool { return s.labels(m.UUID()).Has(resource.LabelConnected) }

	// The worst case is a machine that was heard from just before it died.
	for _, m := range doomed {
		s.Await("it shows as connected", func() bool { return connected(m) && s.version(m.UUID()) == nil })
		m.PowerOff()
	}
	died := time.Now()
	for transport, m := range doomed {
		s.Await("it shows as disconnected", func() bool { return !connected(m) })
		t.Logf("over %s, disconnected after %s", transport, time.Since(died).Round(100*time.Millisecond))
		assert.ErrorContains(t, s.version(m.UUID()), "offline")
	}
	s.Await("the survivor still answers", func() bool { return connected(survivor) && s.version(survivor.UUID()) == nil })
}
