package discovery

import (
	"bytes"
	"net/netip"
	"slices"
	"time"

	pb "github.com/roostmetal/roost/proto/discovery"
)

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
