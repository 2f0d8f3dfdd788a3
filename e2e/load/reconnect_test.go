package load

import (
	"flag"
	"runtime/pprof"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/roostmetal/roost/client/resource"
)

var reconnects = flag.Int("reconnects", 200, "how many reconnects to make after the baseline is taken")

// A round reboots both racks, and then reopens the streams of one.
const reconnectsPerRound = 3 * rackSize

func TestReconnectsLeaveNothingBehind(t *testing.T) {
	s := newSite(t, 0)
	box := startMiddlebox(t, s.Config.Listen)
	udp := startRack(t, s.kernelArgs(false))
	tunnel := startRack(t, strings.Replace(s.kernelArgs(true), s.Config.Listen, box.Addr().String(), 1))
	all := slices.Concat(udp.ids, tunnel.ids)
	for _, id := range all {
		s.awaitJoined(id)
	}

	round := func() {
		boots := map[string]string{}
		for _, id := range all {
			boots[id] = s.record(id).Peer.Boot
		}
		udp.powerCycle(t)
		tunnel.powerCycle(t)
		for _, id := range all {
			s.Await(id+" is back", func() bool {
				return s.record(id).Peer.Boot != boots[id] && s.version(id) == nil && s.labels(id).Has(resource.LabelConnected)
			})
		}
		box.dropAll()
		for _, id := range tunnel.ids {
			s.Await(id+" answers over a new stream", func() bool { return s.version(id) == nil })
		}
	}

	round()
	baseline, made, started := measure(), 0, time.Now()
	t.Logf("baseline: %s", baseline)
	for ; made < *reconnects; made += reconnectsPerRound {
		round()
		if made > 0 && made%(30*reconnectsPerRound) == 0 {
			t.Logf("after %d: %s", made, measure())
		}
	}
	took := time.Since(started).Round(time.Second)

	excess := measure().excessOver(baseline)
	for deadline := time.Now().Add(patience); excess != "" && time.Now().Before(deadline); time.Sleep(time.Second) {
		excess = measure().excessOver(baseline)
	}
	t.Logf("after %d reconnects in %s: %s", made, took, measure())
	if !assert.Empty(t, excess) {
		assert.NoError(t, pprof.Lookup("goroutine").WriteTo(t.Output(), 1))
	}
}
