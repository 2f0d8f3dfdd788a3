package config

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

const (
	// Talos takes a config in one gRPC message. Up to 1.12, maintenance mode has a server of its
	// own, with gRPC's default limit.
	largestMessage            = 32 << 20
	largestMaintenanceMessage = 4 << 20
	// requestBytes is for the other fields of the message.
	requestBytes = 32
	// omittedByTrial is for what a trial config lacks: the cluster's secrets, and the link.
	omittedByTrial = 16 << 10
)

// size is how large a config is.
type size struct {
	bytes int
	// largest is where the longest text is, of the patch that contributes most.
	largest origin
}

func (ds documents) size(bytes int) size {
	if bytes+requestBytes <= largestMaintenanceMessage {
		return size{bytes: bytes} // nothing will be blamed
	}
	var heaviest string
	total, longest := map[string]int{}, map[string]*value{}
	for _, body := range ds {
		body.eachValue("", 0, func(v *value, _ string, _ int) {
			file := v.origin.file
			if total[file] += len(v.plain()); longest[file] == nil || len(v.plain()) > len(longest[file].plain()) {
				longest[file] = v
			}
			if total[file] >= total[heaviest] {
				heaviest = file
			}
		})
	}
	return size{bytes, longest[heaviest].origin}
}

// trialBytes is the size that a trial config would have for a real machine. Most are far below
// every limit, and for those an upper bound saves writing them out.
func (ds documents) trialBytes() int {
	const longestEscape, punctuation = 4, 16
	bound := omittedByTrial
	for _, body := range ds {
		body.eachValue("", 0, func(v *value, key string, depth int) {
			lines := strings.Count(v.plain(), "\n") + 2
			bound += longestEscape*(len(key)+len(v.plain())) + lines*depth*len(indentStep) + punctuation
		})
	}
	if bound+requestBytes <= largestMaintenanceMessage {
		return bound
	}
	return len(ds.encode()) + omittedByTrial
}

// eachValue visits a value, which is under a key and at a depth, and all that it holds.
func (v *value) eachValue(key string, depth int, visit func(v *value, key string, depth int)) {
	visit(v, key, depth)
	for _, item := range v.items {
		item.eachValue("", depth+1, visit)
	}
	for _, pair := range v.entries {
		pair.value.eachValue(pair.key, depth+1, visit)
	}
}

// sizeFaults holds a running machine to maintenance mode's limit too: it would take the config,
// but could never be installed with it again.
func (f *Facts) sizeFaults(m Machine) []Fault {
	const move = "move large manifests to the template's kubernetes.manifests, or to cluster.extraManifests"
	tooLarge := func(limit int, when, fix string) []Fault {
		return []Fault{f.size.largest.fault(Cause{RuleSize, strconv.Itoa(limit)},
			fmt.Sprintf("the config has about %s (%s bytes), and Talos %s takes at most %s%s",
				humanize.IBytes(uint64(f.size.bytes)), humanize.Comma(int64(f.size.bytes)), m.Talos, humanize.IBytes(uint64(limit)), when), fix)}
	}
	switch message := f.size.bytes + requestBytes; {
	case message > largestMessage:
		return tooLarge(largestMessage, "", move)
	case message > largestMaintenanceMessage && !m.Talos.AtLeast(1, 13):
		return tooLarge(largestMaintenanceMessage, " in maintenance mode, so no machine could be installed or recovered with it",
			move+", or use Talos 1.13 or later, also to boot new machines")
	}
	return nil
}
