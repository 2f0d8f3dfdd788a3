package access

import (
	"cmp"
	"context"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/auth/audit"
	"github.com/roostmetal/roost/internal/state/store"
)

// TypeRule is what a resource type asks of a caller.
type TypeRule struct {
	// Write is None for a type that people do not write.
	Read, Write Role
	// Cluster returns the cluster that a resource belongs to, or "". It is nil for a type that
	// no AccessPolicy opens.
	Cluster func(*resource.Resource) string
	// Provider alone decides for the role InfraProvider.
	Provider ProviderRule
	// SecretID keeps IDs out of the audit log.
	SecretID bool
}

// ProviderRule is what infrastructure providers may do with a type.
type ProviderRule struct {
	Read, Write bool
	// Owner, if set, returns the ID of the only provider that may touch a resource.
	Owner func(*resource.Resource) string
}

// ByID is for a resource that is named after its cluster or provider.
func ByID(r *resource.Resource) string { return r.ID }

// ByLabel is for a resource that is labelled with its cluster. A patch for one machine follows it
// into any cluster, so it belongs to none.
func ByLabel(r *resource.Resource) string {
	if r.Type == resource.ConfigPatches.Type && r.Labels.Has(resource.LabelMachine) {
		return ""
	}
	return r.Labels[resource.LabelCluster]
}

var nodes = store.Resources(resource.MachineSetNodes.Type)

// NamedAfterMachine reports whether a type's resources act on the machine of their ID, whatever
// their labels say. They belong to the cluster that has that machine.
func NamedAfterMachine(fullType string) bool {
	return fullType == resource.KernelArgs.Type || fullType == resource.NodeForceDestroyRequests.Type
}

// ClusterOf returns the cluster whose roles count for a resource, or "".
func ClusterOf(from store.Reader, r *resource.Resource) string {
	if NamedAfterMachine(r.Type) {
		r = nodes.Get(from, r.ID)
	}
	if r == nil || Types[r.Type].Cluster == nil {
		return ""
	}
	return Types[r.Type].Cluster(r)
}

// TargetOf names a resource for the audit log. Its content stays out: that may hold secrets.
func TargetOf(ctx context.Context, event audit.Event, r *resource.Resource) Target {
	target := Target{Event: event, Type: r.Type}
	if !Types[r.Type].SecretID {
		target.ID = r.ID
	}
	if guard := callOf(ctx).guard; guard != nil {
		target.Cluster = cmp.Or(ClusterOf(guard.store.Snapshot(), r), r.Labels[resource.LabelCluster])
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

// MayRead reports whether the caller may see a resource.
func (c Caller) MayRead(r *resource.Resource) bool { return c.mayTouch(nil, Read, r.Type, r) }

// MayWrite reports whether the caller may create, change or remove a resource.
func (c Caller) MayWrite(r *resource.Resource) bool { return c.mayTouch(nil, Write, r.Type, r) }

// mayTouch decides for one resource, or if r is nil, whether there can be any of the type. A nil
// from is the store as it is now.
func (c Caller) mayTouch(from store.Reader, verb Verb, fullType string, r *resource.Resource) bool {
	rule, known := Types[fullType]
	needs, byProviders := rule.Read, rule.Provider.Read
	if verb == Write {
		needs, byProviders = rule.Write, rule.Provider.Write
	}
	switch provider := c.Provider(); {
	case !known || c.Name == "":
		return false
	case provider != "":
		return byProviders && (r == nil || rule.Provider.Owner == nil || rule.Provider.Owner(r) == provider)
	case verb == Write && needs == None:
		return false
	case c.Role >= needs:
		return true
	case rule.Cluster == nil:
		return false
	case r == nil:
		return c.HighestRole() >= needs
	case from == nil:
		return c.May(needs, ClusterOf(c.store.Snapshot(), r))
	default:
		return c.May(needs, ClusterOf(from, r))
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
	if !Types[r.Type].SecretID {
		what = r.Ref().String()
	}
	return caller.refusal(verb, r.Type, what)
}

func (c Caller) refusal(verb Verb, fullType, what string) error {
	rule, known := Types[fullType]
	needs := rule.Read
	if verb == Write {
		needs = rule.Write
	}
	why := fmt.Sprintf("needs the role %s, and %q has %s", needs, c.Name, c.Role)
	switch {
	case !known:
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
