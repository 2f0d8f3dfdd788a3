package access

import (
	"cmp"
	"context"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/auth/audit"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
)

// TargetOf names a resource for the audit log. Its content stays out: that may hold secrets.
func TargetOf(ctx context.Context, event audit.Event, r *resource.Resource) Target {
	target := Target{Event: event, Type: r.Type}
	if !intent.KindOf(r.Type).SecretID {
		target.ID = r.ID
	}
	if guard := callOf(ctx).guard; guard != nil {
		target.Cluster = cmp.Or(intent.ClusterGoverning(guard.store.Snapshot(), r), r.Labels[resource.LabelCluster])
	}
	return target
}

// Verb is Read or Write.
type Verb string

// The verbs.
const (
	Read  Verb = "reading"
	Write Verb = "writing"
)

// needs returns the least role that may do this to a type, or None if no role may.
func (v Verb) needs(kind intent.Kind) Role {
	if v == Write {
		return kind.Write
	}
	return kind.Read
}

// MayRead reports whether the caller may see a resource.
func (c Caller) MayRead(r *resource.Resource) bool { return c.mayTouch(nil, Read, r.Type, r) }

// MayWrite reports whether the caller may create, change or remove a resource.
func (c Caller) MayWrite(r *resource.Resource) bool { return c.mayTouch(nil, Write, r.Type, r) }

// mayTouch decides for one resource, or if r is nil, whether there can be any of the type. A nil
// from is the store as it is now.
func (c Caller) mayTouch(from store.Reader, verb Verb, fullType string, r *resource.Resource) bool {
	kind := intent.KindOf(fullType)
	switch needs := verb.needs(kind); {
	case c.Name == "":
		return false
	case verb == Read && kind.Public:
		return true
	case needs == None || c.Provider() != "":
		return false
	case c.Role >= needs:
		return true
	case resource.TieOf(fullType) == resource.OfFleet:
		return false
	case r == nil:
		return c.HighestRole() >= needs
	case from == nil:
		return c.May(needs, intent.ClusterGoverning(c.store.Snapshot(), r))
	default:
		return c.May(needs, intent.ClusterGoverning(from, r))
	}
}

// RequireType refuses a caller who may touch no resource of a type.
func RequireType(ctx context.Context, verb Verb, fullType string) error {
	if caller := CallerOf(ctx); !caller.mayTouch(nil, verb, fullType, nil) {
		return caller.refusal(verb, fullType, fullType)
	}
	return nil
}

// RequireResource refuses a caller who may not touch a resource.
func RequireResource(ctx context.Context, verb Verb, r *resource.Resource) error {
	return RequireResourceIn(ctx, nil, verb, r)
}

// RequireResourceIn is RequireResource for the state within a transaction.
func RequireResourceIn(ctx context.Context, from store.Reader, verb Verb, r *resource.Resource) error {
	caller, what := CallerOf(ctx), r.Type
	if caller.mayTouch(from, verb, r.Type, r) {
		return nil
	}
	if !intent.KindOf(r.Type).SecretID {
		what = r.Ref().String()
	}
	return caller.refusal(verb, r.Type, what)
}

func (c Caller) refusal(verb Verb, fullType, what string) error {
	kind := intent.KindOf(fullType)
	needs := verb.needs(kind)
	why := fmt.Sprintf("needs the role %s, and %q has %s", needs, c.Name, c.Role)
	switch {
	case kind.Type == "":
		why = "is open to nobody"
	case c.Provider() != "":
		why = fmt.Sprintf("is not open to the provider %q", c.Provider())
	case c.HighestRole() >= needs && needs != None:
		why += " outside the clusters that the AccessPolicy names"
	case needs == None:
		why = "is not possible: the type is read-only"
	}
	return status.Errorf(codes.PermissionDenied, "%s %s %s", verb, what, why)
}
