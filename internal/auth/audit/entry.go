// Package audit keeps the record of who did what.
//
// Events lie encrypted in the store, so backups and standby replicas have them. One about a change
// is durable before the change begins. The log is bounded by age and by size, and refusals and
// strangers have shares of their own, so that they cannot push out what was done. An event that
// cannot be stored goes to the server's log.
package audit

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/roostmetal/roost/internal/util/redact"
	"github.com/roostmetal/roost/proto/roost"
)

// maxText bounds each field, in characters: a stranger can choose some of them.
const maxText = 300

// Event says what kind of thing happened.
type Event string

// The events. Those that Omni has are spelled as there.
const (
	Create           Event = "create"
	Update           Event = "update"
	Destroy          Event = "destroy"
	Teardown         Event = "teardown"
	TalosAccess      Event = "talos_access"
	KubernetesAccess Event = "k8s_access"
	LogAccess        Event = "audit_log_access"
	Call             Event = "call"
	Login            Event = "login"
	Refusal          Event = "refusal"
)

// Outcomes. A call that failed has its gRPC code or HTTP status instead.
const (
	// Started stays if the call is still running, or the server stopped before it ended.
	Started = "started"
	OK      = "ok"
)

// Target is what was acted on. It must hold no secret.
type Target struct {
	// Event replaces Call.
	Event   Event
	Cluster string
	Type    string
	ID      string
	Detail  string
}

// Entry is one call or request.
type Entry struct {
	Event Event
	// Actor is empty for a caller who proved no identity.
	Actor      string
	Role       string
	Credential string
	Source     string
	// Action is the gRPC method or the route.
	Action  string
	Outcome string
	Reason  string
	Targets []Target
}

// events returns one event for each target, or a single one if there is none. They have no IDs yet.
func (e Entry) events(at time.Time) []*roost.AuditEvent {
	targets := e.Targets
	if len(targets) == 0 {
		targets = []Target{{}}
	}
	events := make([]*roost.AuditEvent, len(targets))
	for i, target := range targets {
		kind := e.Event
		if kind == Call {
			kind = cmp.Or(target.Event, Call)
		}
		events[i] = &roost.AuditEvent{
			Time: timestamppb.New(at), EventType: string(kind), Actor: clean(e.Actor), Role: e.Role, Credential: clean(e.Credential),
			Source: clean(e.Source), Action: clean(e.Action), Outcome: e.Outcome, Reason: clean(e.Reason),
			Cluster: clean(target.Cluster), ResourceType: clean(target.Type), ResourceId: clean(target.ID), Detail: clean(target.Detail),
		}
	}
	return events
}

// clean masks before it cuts, since half a URL is not recognised.
func clean(text string) string {
	return fmt.Sprintf("%.*s", maxText, strings.ToValidUTF8(redact.String(redact.Everything, text), "?"))
}
