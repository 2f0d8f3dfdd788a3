// Package heap gives the memory of a burst back to the system once the burst is over.
//
// Go would keep it for minutes: a process that allocates little collects only every two, and
// pooled buffers outlive two collections.
package heap

import (
	"context"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/roostmetal/roost/internal/util/tasks"
)

const lookEvery = 5 * time.Second

// Trim returns when ctx ends. It collects only when the process is quiet and has grown by half.
func Trim(ctx context.Context) {
	last := read()
	for trimmed := last; tasks.Sleep(ctx, lookEvery); {
		now := read()
		if quiet := now.allocated-last.allocated < now.held/16; quiet && now.held > trimmed.held*3/2 {
			runtime.GC() // each collection ages the pools, and halves the stacks that have grown
			runtime.GC()
			debug.FreeOSMemory()
			now = read()
			trimmed = now
		}
		last, trimmed.held = now, min(trimmed.held, now.held)
	}
}

// usage is in bytes: all that was ever allocated, and what is held from the system now.
type usage struct{ allocated, held uint64 }

func read() usage {
	samples := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}, {Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	return usage{samples[0].Value.Uint64(), samples[1].Value.Uint64() - samples[2].Value.Uint64()}
}
