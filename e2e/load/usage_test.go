package load

import (
	"fmt"
	"math"
	"regexp"
	"runtime"
)

const (
	goroutineSlack = 10
	linkHeapSlack  = 1 << 20 // sampling and pooled 64 KiB buffers move it by half of this
	// heapSlack is room for what fills up and then stays full: the last few changes of each type,
	// etcd's raft log, and its revisions until they are compacted.
	heapSlack = 16 << 20

	heapSampleRate = 16 << 10
)

// linkCode is all that carries or holds a connection to a machine.
var linkCode = regexp.MustCompile(`/internal/(link(/sink)?|server/frontdoor)\.|^golang\.zx2c4\.com/|^gvisor\.dev/|^crypto/tls\.|^google\.golang\.org/grpc/internal/transport\.`)

// usage is what the process holds: the server, and a constant amount for the test.
type usage struct {
	goroutines int
	heap       int64
	// linkHeap is the part that linkCode allocated. It holds no history, so a small leak shows.
	linkHeap int64
}

func (u usage) String() string {
	return fmt.Sprintf("%d goroutines, %.1f MiB of heap, of which %.1f MiB for the link", u.goroutines, float64(u.heap)/(1<<20), float64(u.linkHeap)/(1<<20))
}

// excessOver names what has not returned to a baseline, if anything.
func (u usage) excessOver(baseline usage) string {
	switch {
	case u.goroutines > baseline.goroutines+goroutineSlack:
		return "goroutines"
	case u.linkHeap > baseline.linkHeap+linkHeapSlack:
		return "the link's heap"
	case u.heap > baseline.heap+heapSlack:
		return "the heap"
	}
	return ""
}

func measure() usage {
	for range 3 { // pools and the profile both lag
		runtime.GC()
	}
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	u := usage{goroutines: runtime.NumGoroutine(), heap: int64(memory.HeapAlloc)}

	var records []runtime.MemProfileRecord
	count, complete := 0, false
	for !complete {
		records = make([]runtime.MemProfileRecord, count+100)
		count, complete = runtime.MemProfile(records, false)
	}
	for _, record := range records[:count] {
		if record.InUseObjects() > 0 && allocatedByLink(record.Stack()) {
			size := float64(record.InUseBytes()) / float64(record.InUseObjects())
			chanceOfSampling := 1 - math.Exp(-size/heapSampleRate)
			u.linkHeap += int64(float64(record.InUseBytes()) / chanceOfSampling)
		}
	}
	return u
}

func allocatedByLink(stack []uintptr) bool {
	frames := runtime.CallersFrames(stack)
	for {
		frame, more := frames.Next()
		if found := linkCode.MatchString(frame.Function); found || !more {
			return found
		}
	}
}
