package discovery

import (
	"bytes"
	"maps"
	"net/netip"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/roostmetal/roost/proto/discovery"
)

const (
	maxAffiliatesPerCluster = 4096
	// A machine has one identity, and gets a new one when it is wiped.
	maxAffiliatesPerSource = 4
)

var (
	errNotOwner    = status.Error(codes.PermissionDenied, "the affiliate belongs to another machine")
	errClusterFull = status.Errorf(codes.ResourceExhausted, "a cluster holds at most %d affiliates", maxAffiliatesPerCluster)
)

// cluster is the state under one cluster ID, guarded by Service.mu.
type cluster struct {
	affiliates map[string]*affiliate
	// unclaimed holds endpoints reported for machines that have not written yet. They are kept
	// apart, so that they are shown to nobody and take no room from those that have.
	unclaimed map[string]*affiliate
	expected  map[netip.Addr]time.Time // until when
	watchers  []*watcher               // oldest first
}

func newCluster() *cluster {
	return &cluster{affiliates: map[string]*affiliate{}, unclaimed: map[string]*affiliate{}, expected: map[netip.Addr]time.Time{}}
}

func (c *cluster) empty() bool {
	return len(c.affiliates)+len(c.unclaimed)+len(c.expected)+len(c.watchers) == 0
}

func (c *cluster) write(source netip.Addr, request *pb.AffiliateUpdateRequest, expires time.Time) error {
	id, data := request.GetAffiliateId(), request.GetAffiliateData()
	changed := false
	if len(data) > 0 {
		own, err := c.claim(source, id)
		if err != nil {
			return err
		}
		changed = !bytes.Equal(own.data, data)
		own.data, own.expires = data, expires
		c.stopExpecting(source)
	}

	target, claimed := c.affiliates[id]
	if !claimed {
		if target = c.unclaimed[id]; target == nil {
			if len(c.unclaimed) == maxAffiliatesPerCluster {
				return nil
			}
			target = &affiliate{}
			c.unclaimed[id] = target
		}
	}
	for _, value := range request.GetAffiliateEndpoints() {
		changed = target.merge(endpoint{value: value, writer: source, expires: expires}) || changed
	}
	if changed && claimed {
		c.announce(id)
	}
	return nil
}

// claim returns the source's affiliate of that ID. A new one may displace its oldest.
func (c *cluster) claim(source netip.Addr, id string) (*affiliate, error) {
	if known := c.affiliates[id]; known != nil {
		if known.owner != source {
			return nil, errNotOwner
		}
		return known, nil
	}
	var owned []string
	for otherID, other := range c.affiliates {
		if other.owner == source {
			owned = append(owned, otherID)
		}
	}
	if len(owned) == maxAffiliatesPerSource {
		c.remove(slices.MinFunc(owned, func(x, y string) int { return c.affiliates[x].expires.Compare(c.affiliates[y].expires) }))
	}
	if len(c.affiliates) == maxAffiliatesPerCluster {
		return nil, errClusterFull
	}
	claimed := &affiliate{owner: source}
	if reported := c.unclaimed[id]; reported != nil {
		claimed.endpoints = reported.endpoints
		delete(c.unclaimed, id)
	}
	c.affiliates[id] = claimed
	return claimed, nil
}

func (c *cluster) withdraw(source netip.Addr, id string) error {
	if known := c.affiliates[id]; known != nil {
		if known.owner != source {
			return errNotOwner
		}
		c.remove(id)
	}
	c.stopExpecting(source)
	return nil
}

func (c *cluster) remove(id string) {
	delete(c.affiliates, id)
	c.announce(id)
}

func (c *cluster) forget(source netip.Addr) {
	for _, w := range c.watchers {
		if w.source == source {
			w.end(errNotMember)
		}
	}
	c.purge(func(writer netip.Addr, _ time.Time) bool { return writer == source })
	c.stopExpecting(source)
}

func (c *cluster) expire(now time.Time) {
	for _, w := range c.watchers {
		if w.stalled(now) {
			w.end(errTooSlow)
		}
	}
	c.purge(func(_ netip.Addr, expires time.Time) bool { return !now.Before(expires) })
	for source, until := range c.expected {
		if !now.Before(until) {
			c.stopExpecting(source)
		}
	}
}

// purge removes the affiliates and endpoints that are unwanted.
func (c *cluster) purge(unwanted func(writer netip.Addr, expires time.Time) bool) {
	unwantedEndpoint := func(e endpoint) bool { return unwanted(e.writer, e.expires) }
	for id, a := range c.affiliates {
		if unwanted(a.owner, a.expires) {
			c.remove(id)
		} else if a.dropEndpoints(unwantedEndpoint) {
			c.announce(id)
		}
	}
	for id, a := range c.unclaimed {
		if a.dropEndpoints(unwantedEndpoint); len(a.endpoints) == 0 {
			delete(c.unclaimed, id)
		}
	}
}

func (c *cluster) stopExpecting(source netip.Addr) {
	if _, expected := c.expected[source]; !expected {
		return
	}
	if delete(c.expected, source); len(c.expected) == 0 {
		for _, w := range c.watchers {
			w.ready.Ring()
		}
	}
}

func (c *cluster) list() []*pb.Affiliate {
	var all []*pb.Affiliate
	for _, id := range slices.Sorted(maps.Keys(c.affiliates)) {
		all = append(all, c.affiliates[id].message(id))
	}
	return all
}

const maxEndpoints = 64 // per affiliate

// affiliate is what is known of one machine. It has no owner and no data while only others
// have spoken of it.
type affiliate struct {
	owner     netip.Addr
	data      []byte
	expires   time.Time
	endpoints []endpoint
}

type endpoint struct {
	value   []byte
	writer  netip.Addr
	expires time.Time
}

// merge adds or prolongs an endpoint, and reports whether it was added. In a full list, the
// owner's displaces another's, or else its own oldest. Running out of room is no error, since
// Talos answers any error by starting over.
func (a *affiliate) merge(added endpoint) bool {
	if i := slices.IndexFunc(a.endpoints, func(e endpoint) bool { return bytes.Equal(e.value, added.value) }); i >= 0 {
		known := &a.endpoints[i]
		outlastsHearsay := known.writer != a.owner && added.expires.After(known.expires)
		if added.writer == a.owner || outlastsHearsay {
			*known = added
		}
		return false
	}
	if len(a.endpoints) == maxEndpoints {
		if added.writer != a.owner {
			return false
		}
		displaced := slices.IndexFunc(a.endpoints, func(e endpoint) bool { return e.writer != a.owner })
		if displaced < 0 {
			oldest := slices.MinFunc(a.endpoints, func(x, y endpoint) int { return x.expires.Compare(y.expires) })
			displaced = slices.IndexFunc(a.endpoints, func(e endpoint) bool { return e.expires.Equal(oldest.expires) })
		}
		a.endpoints = slices.Delete(a.endpoints, displaced, displaced+1)
	}
	a.endpoints = append(a.endpoints, added)
	return true
}

// dropEndpoints reports whether it dropped any.
func (a *affiliate) dropEndpoints(unwanted func(endpoint) bool) bool {
	before := len(a.endpoints)
	a.endpoints = slices.DeleteFunc(a.endpoints, unwanted)
	return len(a.endpoints) < before
}

// message shares the stored bytes, which are replaced and never changed.
func (a *affiliate) message(id string) *pb.Affiliate {
	message := &pb.Affiliate{Id: id, Data: a.data}
	for _, e := range a.endpoints {
		message.Endpoints = append(message.Endpoints, e.value)
	}
	return message
}
