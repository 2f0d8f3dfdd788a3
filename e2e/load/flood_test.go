package load

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/proto/talos/machine"
)

// The allowance of one machine, as documented.
const (
	logBurst, logBytesPerSecond = 1 << 20, 64 << 10
	eventBurst, eventsPerSecond = 1000, 100
	logStorage                  = 1 << 20
)

var transports = map[string]bool{"udp": false, "tunnel": true}

func TestAFloodIsThrottledAndHoldsUpNoOtherMachine(t *testing.T) {
	t.Parallel()
	for name, tunnel := range transports {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, 0)
			flooder := s.puppet(tunnel)
			f := flooder.flood()
			logged := func() int {
				var line struct{ Seq int }
				require.NoError(t, json.Unmarshal(s.lastLogLine(flooder.id), &line))
				return line.Seq * floodLineSize
			}

			for _, tunnel := range transports {
				id := s.join(tunnel, 0).UUID()
				s.Await("its events arrive", func() bool { return s.labels(id).Has(resource.LabelReportingEvents) })
				s.Await("its log arrives", func() bool { return s.lastLogLine(id) != nil })
				assert.NoError(t, s.version(id))
			}

			accepted, refused, stalls := f.eventsAccepted.Load(), f.eventsRefused.Load(), f.logStalls.Load()
			s.Await("the flood has outlasted them, still throttled", func() bool {
				return f.eventsAccepted.Load() > accepted && f.eventsRefused.Load() > refused && f.logStalls.Load() > stalls
			})
			s.Await("it has logged more than is kept", func() bool { return logged() > logStorage+logBytesPerSecond })

			// A slow host only loosens these bounds.
			bytes, events := logged(), f.eventsAccepted.Load()
			seconds := int(time.Since(f.started).Seconds()) + 2
			assert.LessOrEqual(t, bytes, logBurst+seconds*logBytesPerSecond)
			assert.LessOrEqual(t, int(events), eventBurst+seconds*eventsPerSecond)

			s.Stop()
			files, err := filepath.Glob(filepath.Join(s.Config.DataDir, "*", flooder.id+".log*"))
			require.NoError(t, err)
			stored := 0
			for _, file := range files {
				content, err := os.ReadFile(file)
				require.NoError(t, err)
				stored += len(content)
			}
			assert.Greater(t, stored, logStorage/4)
			assert.LessOrEqual(t, stored, logStorage)
		})
	}
}

// BenchmarkFlood measures what a bystander sees, with and without another machine's flood.
func BenchmarkFlood(b *testing.B) {
	for _, name := range []string{"udp", "tunnel"} {
		b.Run(name, func(b *testing.B) {
			s, tunnel := newSite(b, 0), transports[name]
			called, publish, flooder := s.join(tunnel, 0).UUID(), s.puppet(tunnel).eventSink(), s.puppet(tunnel)
			bystander := func(b *testing.B) {
				b.Run("call", latency(func() error { return s.version(called) }))
				b.Run("event", latency(func() error { return publish(b.Context(), &machine.TaskEvent{Task: "probe"}) }))
			}
			b.Run("quiet", bystander)
			flooder.flood()
			b.Run("flooded", bystander)
		})
	}
}

func latency(probe func() error) func(*testing.B) {
	return func(b *testing.B) {
		var took []time.Duration
		for b.Loop() {
			time.Sleep(time.Second / eventsPerSecond) // the bystander keeps within its own allowance
			started := time.Now()
			require.NoError(b, probe())
			took = append(took, time.Since(started))
		}
		slices.Sort(took)
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(took[len(took)/2].Seconds()*1000, "p50-ms")
		b.ReportMetric(took[len(took)*99/100].Seconds()*1000, "p99-ms")
	}
}
