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

func (b *Backend) mayRemove(ctx context.Context, verb access.Verb, ref resource.Ref) error {
	if table := b.View.Table(ref.Type); table != nil {
		if r := table.Get(ref.ID); r != nil {
			return access.RequireResource(ctx, verb, r)
		}
	}
	return access.RequireType(ctx, verb, ref.Type)
}

// mayApply checks what a request names besides its resources.
func (b *Backend) mayApply(ctx context.Context, verb access.Verb, request *roost.ApplyRequest) error {
	for _, ref := range request.Remove {
		if err := b.mayRemove(ctx, verb, resource.Ref{Type: ref.GetType(), ID: ref.GetId()}); err != nil {
			return err
		}
	}
	if request.PruneCluster == "" {
		return nil
	}
	return access.RequireResource(ctx, verb, resource.Clusters.New(request.PruneCluster, nil))
}

// guarded puts an edit behind every check of its caller.
func guarded(ctx context.Context, verb access.Verb, run func(*intent.Edit) error) func(*intent.Edit) error {
	return mayRestore(ctx, verb, authorized(ctx, verb, asManager(ctx, run)))
}

// authorized has an edit refused unless the caller may touch all that it changes, both as it was
// and as it will be. That is decided in the transaction, so no label can change in between.
func authorized(ctx context.Context, verb access.Verb, run func(*intent.Edit) error) func(*intent.Edit) error {
	if verb == access.Read {
		run = rationed(ctx, run)
	}
	return func(edit *intent.Edit) error {
		err := run(edit)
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
		return err
	}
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

// mayRestore has a bootstrapSpec refused unless the caller has a say in the cluster that it copies.
func mayRestore(ctx context.Context, verb access.Verb, run func(*intent.Edit) error) func(*intent.Edit) error {
	return func(edit *intent.Edit) error {
		if err := run(edit); err != nil {
			return err
		}
		for _, source := range edit.RestoresFrom() {
			if err := access.RequireResourceIn(ctx, edit.Reader(), verb, resource.Clusters.New(source, nil)); err != nil {
				return status.Errorf(codes.PermissionDenied, "bootstrapSpec copies the data and keys of cluster %q: %s", source, status.Convert(err).Message())
			}
		}
		return nil
	}
}

// asManager makes an edit that of the manager whom the call names.
func asManager(ctx context.Context, run func(*intent.Edit) error) func(*intent.Edit) error {
	has := func(header string) bool { return len(metadata.ValueFromIncomingContext(ctx, header)) > 0 }
	writer := intent.Writer{Force: has(roost.ForceHeader), CutsOffMachines: has(roost.CutOffHeader), OperatesByName: access.CallerOf(ctx).OperatesByName}
	for _, name := range metadata.ValueFromIncomingContext(ctx, roost.ManagerHeader) {
		writer.Manager = resource.Manager(name)
	}
	return func(edit *intent.Edit) error {
		if writer.Manager != "" && !writer.Manager.Valid() {
			return status.Errorf(codes.InvalidArgument, "%.64q is not a manager; set %s to person, template, terraform or operator", writer.Manager, roost.ManagerHeader)
		}
		edit.As(writer)
		return run(edit)
	}
}
