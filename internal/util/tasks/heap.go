package tasks

import (
	"context"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const trimInterval = 5 * time.Second

// TrimHeap gives the memory of a burst back to the system once the burst is over, until ctx ends.
// It collects only when the process is quiet and has grown by half. Go would keep the memory for
// minutes: a process that allocates little collects only every two, and pooled buffers outlive two collections.
func TrimHeap(ctx context.Context) {
	last := readHeap()
	for trimmed := last; Sleep(ctx, trimInterval); {
		now := readHeap()
		if quiet := now.allocated-last.allocated < now.held/16; quiet && now.held > trimmed.held*3/2 {
			runtime.GC() // each collection ages the pools, and halves the stacks that have grown
			runtime.GC()
			debug.FreeOSMemory()
			now = readHeap()
			trimmed = now
		}
		last, trimmed.held = now, min(trimmed.held, now.held)
	}
}

// heapUsage is in bytes: all that was ever allocated, and what is held from the system now.
type heapUsage struct{ allocated, held uint64 }

func readHeap() heapUsage {
	samples := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}, {Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	return heapUsage{samples[0].Value.Uint64(), samples[1].Value.Uint64() - samples[2].Value.Uint64()}
}
