package fleet

import "time"

// RebootState is how a request to reboot stands.
type RebootState string

// The states. Only the first can change.
const (
	RebootOwed      RebootState = "owed"
	RebootDone      RebootState = "done"
	RebootExpired   RebootState = "expired"
	RebootCancelled RebootState = "cancelled"
)

// Reboot is the latest request to reboot a member. It is kept after it ends, so that a caller who
// repeats it causes no second reboot.
type Reboot struct {
	State RebootState `json:"state,omitempty"`
	// Requested is by the caller's clock, and orders the requests for one machine.
	Requested time.Time `json:"requested,omitzero"`
	// Boot is the boot to end. Any later one meets the request, whatever caused it.
	Boot    string    `json:"boot,omitempty"`
	Expires time.Time `json:"expires,omitzero"`
	// Served is the Requested of the latest request that is done, and Finished when it was.
	Served   time.Time `json:"served,omitzero"`
	Finished time.Time `json:"finished,omitzero"`
}
