package access

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/auth/audit"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/cosi"
)

// readPatience is how long a read waits for its entry to be stored.
const readPatience = 5 * time.Second

// Target is what a call acts on. It must hold no secret.
type Target = audit.Target

// record is a call's audit entry in the making.
type record struct {
	action, source string

	mu sync.Mutex
	// asked is what the request named, and stands until the handler describes what it did.
	asked   Target
	targets []Target
	// finish is set once the entry has been begun.
	finish func(audit.Entry)
	// told means that the handler has recorded the call as a login.
	told bool
}

func sourceOf(address string) string {
	if parsed, err := netip.ParseAddrPort(address); err == nil {
		return parsed.Addr().Unmap().String()
	}
	return address
}

// entry must be called with the record locked.
func (c *call) entry(event audit.Event, outcome, reason string) audit.Entry {
	caller, r := c.caller.Load(), &c.record
	entry := audit.Entry{
		Event: event, Actor: caller.Identity(), Source: r.source, Action: r.action, Outcome: outcome, Reason: reason, Targets: slices.Clone(r.targets),
	}
	if len(r.targets) == 0 && r.asked != (Target{}) {
		entry.Targets = []Target{r.asked}
	}
	if caller.Name != "" {
		entry.Role, entry.Credential = caller.own.String(), fmt.Sprintf("%s %.40s", caller.Credential.Kind, caller.Credential.ID)
	}
	return entry
}

// Describe says what the call acts on, in case it is recorded.
func Describe(ctx context.Context, targets ...Target) {
	r := &callOf(ctx).record
	r.mu.Lock()
	defer r.mu.Unlock()
	r.targets = append(r.targets, targets...)
}

// Audit has the call recorded whatever its rule says. After an error it must not go on.
func Audit(ctx context.Context, targets ...Target) error {
	Describe(ctx, targets...)
	return callOf(ctx).begin(ctx, false)
}

// AuditRead is Audit for a call that changes nothing. If the entry cannot be stored, it goes to the
// server's log and the call goes on.
func AuditRead(ctx context.Context, targets ...Target) {
	Describe(ctx, targets...)
	_ = callOf(ctx).begin(ctx, true) // fails only outside the guard, where there is no caller
}

var stateEvents = map[string]audit.Event{
	cosi.State_Create_FullMethodName: audit.Create, cosi.State_Update_FullMethodName: audit.Update,
	cosi.State_Destroy_FullMethodName: audit.Destroy, cosi.State_TeardownAndDestroy_FullMethodName: audit.Destroy,
	cosi.State_Teardown_FullMethodName: audit.Teardown,
}

// askedBy returns what a request names, for a call that is refused, fails or is cut short.
func askedBy(method string, request any) Target {
	target := Target{
		Event: stateEvents[method], Cluster: field(request, "prune_cluster"), Type: field(request, "type"),
		ID: cmp.Or(field(request, "machine_id"), field(request, "email"), field(request, "name"), field(request, "host"), field(request, "id")),
	}
	var about *cosi.Metadata
	switch typed := request.(type) {
	case *cosi.CreateRequest:
		about = typed.GetResource().GetMetadata()
	case *cosi.UpdateRequest:
		about = typed.GetNewResource().GetMetadata()
	}
	if about != nil {
		target.Type, target.ID, target.Cluster = about.Type, about.Id, about.Labels[resource.LabelCluster]
	}
	kind := intent.KindOf(target.Type)
	unknownType := kind.Type != target.Type
	if unknownType || kind.SecretID {
		target.ID = ""
	} else if target.Type == resource.Clusters.Type {
		target.Cluster = target.ID
	}
	details := choices(request)
	if role := field(request, "role"); role != "" {
		details = append(details, "role "+role)
	}
	target.Detail = strings.Join(details, ", ")
	return target
}

// choices names the switches that a request sets, such as force. Unlike text, they can hold no secret.
func choices(request any) (names []string) {
	message, ok := request.(proto.Message)
	if !ok {
		return nil
	}
	set, fields := message.ProtoReflect(), message.ProtoReflect().Descriptor().Fields()
	for i := range fields.Len() {
		switch f := fields.Get(i); {
		case f.IsList() || !set.Has(f):
		case f.Kind() == protoreflect.BoolKind && set.Get(f).Bool():
			names = append(names, string(f.Name()))
		case f.Kind() == protoreflect.EnumKind:
			if value := f.Enum().Values().ByNumber(set.Get(f).Enum()); value != nil {
				names = append(names, strings.ToLower(string(value.Name())))
			}
		}
	}
	return names
}

// begin stores the entry before the call has any effect, so that no crash can hide one.
func (c *call) begin(ctx context.Context, reads bool) (err error) {
	c.record.mu.Lock()
	defer c.record.mu.Unlock()
	switch {
	case c.guard == nil:
		return status.Error(codes.Internal, "a call that has not passed the guard cannot be audited")
	case c.record.finish != nil:
	case c.caller.Load().Name == "":
		c.record.finish = c.guard.log.Note // strangers do not get to wait for the disk
	case reads:
		ctx, cancel := context.WithTimeout(ctx, readPatience)
		defer cancel()
		if c.record.finish, err = c.guard.log.Begin(ctx, c.entry(audit.Call, audit.Started, "")); err != nil {
			c.record.finish, err = c.guard.log.Note, nil
		}
	default:
		c.record.finish, err = c.guard.log.Begin(ctx, c.entry(audit.Call, audit.Started, ""))
	}
	return unrecorded(err)
}

func unrecorded(err error) error {
	if err != nil {
		return status.Errorf(codes.Unavailable, "nothing was done, because the audit log cannot be written: %v", err)
	}
	return nil
}

// conclude records how a call ended. Only a refusal has a reason: other errors may quote a request.
func (c *call) conclude(outcome string, refused bool, reason string) {
	c.record.mu.Lock()
	defer c.record.mu.Unlock()
	switch finish := c.record.finish; {
	case c.record.told && c.caller.Load().Name == "":
	case finish != nil && refused:
		finish(c.entry(audit.Refusal, outcome, reason))
	case finish != nil:
		finish(c.entry(audit.Call, outcome, ""))
	case refused:
		c.guard.log.Note(c.entry(audit.Refusal, outcome, reason))
	}
}

// RecordLogin records that someone logged in, or with a failure, that they were refused. how names
// the method. After an error the login must not go ahead.
func RecordLogin(ctx context.Context, email, how string, failure error) error {
	c := callOf(ctx)
	if c.guard == nil {
		return status.Error(codes.Internal, "a login that has not passed the guard cannot be audited")
	}
	c.record.mu.Lock()
	defer c.record.mu.Unlock()
	c.record.told = true
	entry := audit.Entry{Event: audit.Login, Source: c.record.source, Action: c.record.action, Credential: how, Outcome: audit.OK}
	if failure == nil {
		entry.Actor = email
		return unrecorded(c.guard.log.Record(ctx, entry))
	}
	// What was typed as a name is kept only if it is one: it may be a password in the wrong field.
	entry.Targets = []Target{{Type: "User", ID: "(unknown)"}}
	if user := store.Users.Get(c.guard.store.Snapshot(), strings.ToLower(email)); user != nil {
		entry.Targets[0].ID = user.Email
	}
	entry.Outcome, entry.Reason = codes.Unauthenticated.String(), failure.Error()
	c.guard.log.Note(entry)
	return nil
}
