package api

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/proto/roost"
)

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
