package join

import (
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/roostmetal/roost/internal/driver/talos"
	"github.com/roostmetal/roost/proto/roost"
)

const (
	maxFailures = 1000
	failureLife = time.Hour
	maxSources  = 10_000
	// One source may fail failureBurst times at once, and then once a second.
	failureBurst = 30
)

// failure is why a caller has not joined. The machine's console shows the message of a refusal.
type failure struct{ reason, message string }

func (f failure) Error() string { return f.message }

const newArguments = "; boot with the arguments from `roost jointoken kernel-args`"

var (
	errTokenUnknown = failure{"token-unknown", "the join token is missing or unknown" + newArguments}
	errTokenRevoked = failure{"token-revoked", "the join token is revoked" + newArguments}
	errTokenExpired = failure{"token-expired", "the join token has expired" + newArguments}
	errEjected      = failure{"ejected", "it left with an ejected cluster; to take it back, import that cluster or run `roost machine readmit ID`"}
	errNotOnRecord  = failure{"not-on-record", "it boots an image that Roost installed, which admits no new machine; " +
		"if it is yours, run `roost machine readmit UUID`"}
	errKeyInUse = failure{"key-in-use", "the public key belongs to another machine"}
	errCrowded  = failure{"too-many-arrivals", "too many machines are joining at once"}
	errNoLink   = failure{"no-link", "its WireGuard link is not up; if UDP cannot reach Roost, join with --use-grpc-tunnel"}
)

func errMemberHeld(id string) failure {
	return failure{"member-held", "it has the hardware of machine " + id + " but not its unique token; " +
		"if it is that machine, run `roost configure machine " + id + " --reset-node-unique-token`"}
}

func errStillOnline(id string) failure {
	return failure{"duplicate", "it has the UUID and hardware of machine " + id + ", which still answers; if it is a clone, give it MAC addresses of its own"}
}

// claimant is as much as is known of a caller that failed.
type claimant struct {
	uuid   string
	source netip.Addr
}

// id is a hash, because the UUID is whatever the caller sent.
func (c claimant) id() string {
	sum := sha256.Sum256([]byte(c.source.String() + " " + c.uuid))
	return hex.EncodeToString(sum[:8])
}

// Failures remembers the latest callers that did not join, and never a token. The zero value is
// ready to use.
type Failures struct {
	mu sync.Mutex
	// latest holds values that are replaced, never changed.
	latest   map[string]*roost.JoinFailureSpec
	budgets  map[netip.Prefix]*rate.Limiter
	onChange func(id string)
}

// OnChange has changed called for each failure that there is, and for each that comes, changes or
// goes. It must not block or call back.
func (f *Failures) OnChange(changed func(id string)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.onChange = changed
	for id := range f.latest {
		changed(id)
	}
}

// Get returns a failure, which must not be modified, or nil.
func (f *Failures) Get(id string) *roost.JoinFailureSpec {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.latest[id]
}

// has reports whether a UUID is shown as failing for a reason.
func (f *Failures) has(uuid string, why failure) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, last := range f.latest {
		if last.Uuid == uuid && last.Reason == why.reason {
			return true
		}
	}
	return false
}

// allow charges a failure to its source, and reports whether that is within its limit.
func (f *Failures) allow(source netip.Addr, now time.Time) bool {
	network, _ := source.Prefix(min(source.BitLen(), 64)) // one IPv6 host has a whole /64 to call from
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.budgets == nil {
		f.budgets = map[netip.Prefix]*rate.Limiter{}
	}
	if f.budgets[network] == nil {
		for other := range f.budgets {
			if len(f.budgets) < maxSources {
				break
			}
			delete(f.budgets, other)
		}
		f.budgets[network] = rate.NewLimiter(1, failureBurst)
	}
	return f.budgets[network].AllowN(now, 1)
}

func (f *Failures) add(who claimant, why failure, now time.Time) {
	id, seen := who.id(), timestamppb.New(now)
	next := &roost.JoinFailureSpec{Uuid: talos.Text(who.uuid), Reason: why.reason, Message: why.message, Count: 1, FirstSeen: seen, LastSeen: seen}
	if who.source.IsValid() {
		next.Source = who.source.String()
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if last := f.latest[id]; last != nil {
		next.Count, next.FirstSeen = last.Count+1, last.FirstSeen
	} else if len(f.latest) >= maxFailures {
		f.set(f.quietest(), nil)
	}
	f.set(id, next)
}

// clear forgets the failures of a caller that has joined.
func (f *Failures) clear(who claimant) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if id := who.id(); f.latest[id] != nil {
		f.set(id, nil)
	}
}

// sweep forgets callers that have gone quiet.
func (f *Failures) sweep(now time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for id, last := range f.latest {
		if now.Sub(last.LastSeen.AsTime()) > failureLife {
			f.set(id, nil)
		}
	}
	maps.DeleteFunc(f.budgets, func(_ netip.Prefix, budget *rate.Limiter) bool { return budget.TokensAt(now) >= failureBurst })
}

func (f *Failures) quietest() (id string) {
	var oldest time.Time
	for other, last := range f.latest {
		if seen := last.LastSeen.AsTime(); id == "" || seen.Before(oldest) {
			id, oldest = other, seen
		}
	}
	return id
}

func (f *Failures) set(id string, next *roost.JoinFailureSpec) {
	if f.latest == nil {
		f.latest = map[string]*roost.JoinFailureSpec{}
	}
	if f.latest[id] = next; next == nil {
		delete(f.latest, id)
	}
	if f.onChange != nil {
		f.onChange(id)
	}
}
