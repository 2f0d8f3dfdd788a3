package api

import (
	"cmp"
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/auth/audit"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/proto/cosi"
	"github.com/roostmetal/roost/proto/roost"
)

// accept reads a resource that the caller wants to write, or with access.Read, to preview.
func accept(ctx context.Context, verb access.Verb, wire *cosi.Resource) (*resource.Resource, error) {
	r, err := resource.FromProto(wire)
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	if resource.TieOf(r.Type) == resource.NamedAfterMachine { // its machine may enter the cluster in the same edit
		return r, access.RequireType(ctx, verb, r.Type)
	}
	return r, access.RequireResource(ctx, verb, r)
}

func (s *service) mayRemove(ctx context.Context, verb access.Verb, ref resource.Ref) error {
	if table := s.View.Table(ref.Type); table != nil {
		if r := table.Get(ref.ID); r != nil {
			return access.RequireResource(ctx, verb, r)
		}
	}
	return access.RequireType(ctx, verb, ref.Type)
}

// guarded makes an edit that of the manager whom the call names, and has it refused unless the
// caller may touch all that it changes. That is decided in the transaction, so no label can change
// in between.
func guarded(ctx context.Context, verb access.Verb, run func(*intent.Edit) error) func(*intent.Edit) error {
	if verb == access.Read {
		run = rationed(ctx, run)
	}
	writer := writerOf(ctx)
	return func(edit *intent.Edit) error {
		if writer.Manager != "" && !writer.Manager.Valid() {
			return status.Errorf(codes.InvalidArgument, "%.64q is not a manager; set %s to person, template, terraform or operator", writer.Manager, roost.ManagerHeader)
		}
		edit.As(writer)
		failure := run(edit)
		if err := cmp.Or(mayChange(ctx, verb, edit), failure); err != nil {
			return err
		}
		// A bootstrapSpec needs a say in the cluster that it copies.
		for _, source := range edit.RestoresFrom() {
			if err := access.RequireResourceIn(ctx, edit.Reader(), verb, resource.Clusters.New(source, nil)); err != nil {
				return status.Errorf(codes.PermissionDenied, "bootstrapSpec copies the data and keys of cluster %q: %s", source, status.Convert(err).Message())
			}
		}
		return nil
	}
}

func writerOf(ctx context.Context) intent.Writer {
	has := func(header string) bool { return len(metadata.ValueFromIncomingContext(ctx, header)) > 0 }
	writer := intent.Writer{Force: has(roost.ForceHeader), CutsOffMachines: has(roost.CutOffHeader), OperatesByName: access.CallerOf(ctx).OperatesByName}
	for _, name := range metadata.ValueFromIncomingContext(ctx, roost.ManagerHeader) {
		writer.Manager = resource.Manager(name)
	}
	return writer
}

// mayChange checks each resource that an edit has changed, both as it was and as it will be.
func mayChange(ctx context.Context, verb access.Verb, edit *intent.Edit) error {
	for _, change := range edit.Changes {
		for _, r := range []*resource.Resource{change.Before, change.After} {
			if r == nil {
				continue
			}
			if err := access.RequireResourceIn(ctx, edit.Reader(), verb, r); err != nil {
				return err
			}
		}
	}
	return nil
}

// describeChanges names in the audit entry what was written.
func describeChanges(ctx context.Context, changes []intent.Change) {
	method, _ := grpc.Method(ctx)
	for _, change := range changes {
		event := audit.Update
		tearingDown := change.After != nil && change.After.Phase == resource.TearingDown
		switch {
		case change.Before == nil:
			event = audit.Create
		case method == cosi.State_Teardown_FullMethodName || tearingDown:
			event = audit.Teardown
		case change.After == nil:
			event = audit.Destroy
		}
		access.Describe(ctx, access.TargetOf(ctx, event, cmp.Or(change.After, change.Before)))
	}
}
