package discovery

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/roostmetal/roost/internal/util/tasks"
	pb "github.com/roostmetal/roost/proto/discovery"
)

const (
	maxWatchersPerSource = 4
	maxWatcherLag        = time.Minute
	maxPendingChanges    = 2 * maxAffiliatesPerCluster
	maxWatchMessage      = 3 << 20 // a gRPC client refuses more than 4 MiB
)

var (
	errTooSlow  = status.Error(codes.ResourceExhausted, "the watch has fallen too far behind; open it again")
	errReplaced = status.Error(codes.Aborted, "the machine has opened too many newer watches")
)

// watcher is one Watch call. It notes which affiliates have changed rather than each change,
// so that a member that writes without pause cannot make the others fall behind.
type watcher struct {
	source netip.Addr
	end    context.CancelCauseFunc
	ready  tasks.Bell

	// Guarded by Service.mu.
	hasSnapshot  bool
	pending      map[string]struct{}
	pendingSince time.Time
}

func (w *watcher) stalled(now time.Time) bool {
	return len(w.pending) > 0 && now.Sub(w.pendingSince) > maxWatcherLag
}

// watch lets the newest watch win: the others may be on connections that the machine has lost.
func (c *cluster) watch(added *watcher) {
	var own []*watcher
	for _, w := range c.watchers {
		if w.source == added.source {
			own = append(own, w)
		}
	}
	if len(own) == maxWatchersPerSource {
		own[0].end(errReplaced)
		c.unwatch(own[0])
	}
	c.watchers = append(c.watchers, added)
	added.ready.Ring()
}

func (c *cluster) unwatch(gone *watcher) {
	c.watchers = slices.DeleteFunc(c.watchers, func(w *watcher) bool { return w == gone })
}

func (c *cluster) announce(id string) {
	for _, w := range c.watchers {
		switch {
		case !w.hasSnapshot:
			continue
		case len(w.pending) == maxPendingChanges:
			w.end(errTooSlow)
			continue
		case w.pending == nil:
			w.pending, w.pendingSince = map[string]struct{}{}, time.Now()
		}
		w.pending[id] = struct{}{}
		w.ready.Ring()
	}
}

// take returns what a watcher should be sent now.
func (c *cluster) take(w *watcher) (snapshot bool, present, deleted []*pb.Affiliate) {
	if !w.hasSnapshot {
		if len(c.expected) > 0 {
			return false, nil, nil
		}
		w.hasSnapshot = true
		return true, c.list(), nil
	}
	for id := range w.pending {
		if a := c.affiliates[id]; a != nil {
			present = append(present, a.message(id))
		} else {
			deleted = append(deleted, &pb.Affiliate{Id: id})
		}
	}
	w.pending = nil
	return false, present, deleted
}

// watchMessages splits what is too large for one message. A snapshot is sent even when empty,
// or the client would take the first change for it.
func watchMessages(snapshot bool, present, deleted []*pb.Affiliate) []*pb.WatchResponse {
	var messages []*pb.WatchResponse
	if len(deleted) > 0 {
		messages = append(messages, &pb.WatchResponse{Affiliates: deleted, Deleted: true})
	}
	start, size := 0, 0
	for i, a := range present {
		if size += proto.Size(a); size > maxWatchMessage {
			messages = append(messages, &pb.WatchResponse{Affiliates: present[start:i]})
			start, size = i, proto.Size(a)
		}
	}
	if snapshot || len(present) > 0 {
		messages = append(messages, &pb.WatchResponse{Affiliates: present[start:]})
	}
	return messages
}
