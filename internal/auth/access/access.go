// Package access knows who is calling and what they may do, and has it recorded.
//
// The Guard stands before every RPC and HTTP route. A method, route or resource type without a
// rule is refused. A credential only says whose it is: roles and labels come from the store at
// each call. A bad credential is Unauthenticated and a missing role is PermissionDenied: clients
// throw their key away on the first, so the two are never mixed up. A call that stays open ends
// when its credential does, or when the access that it was let in with falls.
package access

import (
	"context"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/internal/model/policy"
	"github.com/roostmetal/roost/internal/util/redact"
)

// Role is a level of access. It is repeated here so that a Rule is written with one import.
type Role = policy.Role

// The roles, lowest first.
const (
	None          = policy.None
	InfraProvider = policy.InfraProvider
	Reader        = policy.Reader
	Auditor       = policy.Auditor
	Operator      = policy.Operator
	Admin         = policy.Admin
)

// ParseRole reads a role's name in any case.
var ParseRole = policy.ParseRole

// Scope says where the cluster of a call is found, for which an AccessPolicy may grant the role.
type Scope int

// The scopes.
const (
	// Fleet calls need the role as the caller's own.
	Fleet Scope = iota
	// ClusterHeader calls name their cluster in the metadata `cluster` or `context`.
	ClusterHeader
	// ClusterField calls name a cluster or a machine in the request's `cluster` or `machine_id`.
	// A route names it in its Target or its credential.
	ClusterField
	// ByHandler lets in whoever has the role on any cluster. The handler checks each that it touches.
	ByHandler
)

func (s Scope) namesCluster() bool { return s == ClusterHeader || s == ClusterField }

// Recording says when a call that was let in goes to the audit log. Refusals always do.
type Recording int

// The kinds of Recording.
const (
	// Changes records every RPC, and every request that is not a plain GET, HEAD or OPTIONS.
	Changes Recording = iota
	// Quiet records only what the handler passes to Audit.
	Quiet
	// Always records reads too, and an RPC with it must be one. They go ahead even if the entry
	// cannot be stored, so that a full disk does not stand in the way of a backup.
	Always
)

// Rule is what a method or a route asks of its caller.
type Rule struct {
	// Unsigned ones are open to all, and check their callers themselves.
	Unsigned bool
	Role     Role
	// Only, if set, replaces Role: no other role is let in, not even a higher one.
	Only  []Role
	Scope Scope
	Audit Recording
}

// Require refuses a caller whose own role is below role. what completes "... needs the role".
func Require(ctx context.Context, role Role, what string) error {
	return RequireOn(ctx, role, "", what)
}

// RequireOn refuses a caller without a role on a cluster. "" stands for the whole fleet.
func RequireOn(ctx context.Context, role Role, cluster, what string) error {
	return requireAt(ctx, role, place{cluster: cluster}, what)
}

// RequireOnMachine is RequireOn for the cluster that a machine is in, now and while the call lasts.
func RequireOnMachine(ctx context.Context, role Role, id, what string) error {
	return requireAt(ctx, role, place{machine: id}, what)
}

func requireAt(ctx context.Context, role Role, at place, what string) error {
	caller, has := callOf(ctx).rely(at)
	switch {
	case has >= role:
		return nil
	case at.cluster != "":
		what += fmt.Sprintf(" on cluster %q", at.cluster)
	}
	return status.Errorf(codes.PermissionDenied, "%s needs the role %s, and %q has %s", what, role, caller.Name, has)
}

// Redaction returns what to hide from the caller. No AccessPolicy lifts it, since the join token
// belongs to the whole fleet.
func Redaction(ctx context.Context) redact.Level {
	if CallerOf(ctx).Role >= Admin {
		return redact.UniqueTokens
	}
	return redact.Credentials
}
