package api

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/util/redact"
	"github.com/roostmetal/roost/proto/cosi"
)

// commit stores an edit that the caller may make.
func (s *service) commit(ctx context.Context, run func(*intent.Edit) error) (intent.Result, error) {
	result, err := s.Editor.Commit(ctx, guarded(ctx, access.Write, run))
	if err != nil {
		return result, statusOf(err)
	}
	describeChanges(ctx, result.Changes)
	return result, nil
}

// write is commit for the calls that store one resource and return it. They have no place for
// warnings, so those go to the log.
func (s *service) write(ctx context.Context, wire *cosi.Resource, run func(*intent.Edit, *resource.Resource) error) (*cosi.Resource, error) {
	r, err := accept(ctx, access.Write, wire)
	if err != nil {
		return nil, err
	}
	result, err := s.commit(ctx, func(edit *intent.Edit) error { return run(edit, r) })
	if err != nil {
		return nil, err
	}
	for _, warning := range result.Warnings {
		s.Logger.Warn("accepted a doubtful resource", "warning", redact.String(redact.Credentials, warning.String()))
	}
	return reply(ctx, result.Changes[0].After)
}

func (s *service) Create(ctx context.Context, request *cosi.CreateRequest) (*cosi.CreateResponse, error) {
	wire, err := s.write(ctx, request.Resource, func(edit *intent.Edit, r *resource.Resource) error {
		return edit.Create(r, request.GetOptions().GetOwner())
	})
	return &cosi.CreateResponse{Resource: wire}, err
}

func (s *service) Update(ctx context.Context, request *cosi.UpdateRequest) (*cosi.UpdateResponse, error) {
	wire, err := s.write(ctx, request.NewResource, func(edit *intent.Edit, r *resource.Resource) error {
		return edit.Update(r, request.GetOptions().GetOwner(), resource.Phase(request.GetOptions().GetExpectedPhase()))
	})
	return &cosi.UpdateResponse{Resource: wire}, err
}

// target is what the three calls that remove a resource have in common.
type target interface {
	GetNamespace() string
	GetType() string
	GetId() string
}

// remove runs one of those calls on a stored resource, or link on a Link.
func (s *service) remove(ctx context.Context, t target, run func(*intent.Edit, resource.Ref) error, link func(context.Context, string) error) error {
	if _, err := s.table(ctx, t.GetNamespace(), t.GetType()); err != nil {
		return err
	}
	if err := s.mayRemove(ctx, access.Write, resource.Ref{Type: t.GetType(), ID: t.GetId()}); err != nil {
		return err
	}
	if t.GetType() == resource.Links.Type {
		return statusOf(link(ctx, t.GetId()))
	}
	_, err := s.commit(ctx, func(edit *intent.Edit) error { return run(edit, resource.Ref{Type: t.GetType(), ID: t.GetId()}) })
	return err
}

func (s *service) Destroy(ctx context.Context, request *cosi.DestroyRequest) (*cosi.DestroyResponse, error) {
	return &cosi.DestroyResponse{}, s.remove(ctx, request, func(edit *intent.Edit, ref resource.Ref) error {
		return edit.Destroy(ref, request.GetOptions().GetOwner())
	}, s.forget)
}

func (s *service) Teardown(ctx context.Context, request *cosi.TeardownRequest) (*cosi.TeardownResponse, error) {
	err := s.remove(ctx, request, func(edit *intent.Edit, ref resource.Ref) error {
		return edit.Teardown(ref, request.GetOptions().GetOwner())
	}, s.letGo)
	if err != nil {
		return nil, err
	}
	left := s.View.Table(request.Type).Get(request.Id)
	return &cosi.TeardownResponse{DestroyReady: left == nil || len(left.Finalizers) == 0}, nil
}

func (s *service) TeardownAndDestroy(ctx context.Context, request *cosi.TeardownAndDestroyRequest) (*cosi.TeardownAndDestroyResponse, error) {
	err := s.remove(ctx, request, func(edit *intent.Edit, ref resource.Ref) error {
		edit.Piecemeal()
		return edit.Remove(ref, request.GetOptions().GetOwner())
	}, s.forget)
	if err == nil && request.Type != resource.Links.Type { // a machine is forgotten at once
		err = s.awaitGone(ctx, resource.Ref{Type: request.Type, ID: request.Id})
	}
	return &cosi.TeardownAndDestroyResponse{}, statusOf(err)
}

// awaitGone waits for the end of a removal that has begun.
func (s *service) awaitGone(ctx context.Context, ref resource.Ref) error {
	first, _ := s.View.Table(ref.Type).Follow(ref.ID)
	for {
		current, cursor := s.View.Table(ref.Type).Follow(ref.ID)
		switch {
		case current == nil || first == nil || !current.Created.Equal(first.Created):
			return nil
		case current.Phase != resource.TearingDown:
			return status.Errorf(codes.Aborted, "the removal of %s was called off", ref)
		}
		if _, err := cursor.Next(ctx); ctx.Err() != nil {
			return err
		}
	}
}

// letGo returns once a machine that Roost has given up on has left its cluster.
func (s *service) letGo(ctx context.Context, id string) error {
	result, err := s.commit(ctx, func(edit *intent.Edit) error { return edit.LetGo(id) })
	if err != nil || len(result.Changes) == 0 {
		return err
	}
	return s.awaitGone(ctx, resource.MachineSetNodes.Ref(id))
}

func (s *service) forget(ctx context.Context, id string) error {
	if err := s.letGo(ctx, id); err != nil {
		return err
	}
	if err := s.Editor.Forget(ctx, id); err != nil {
		return err
	}
	return s.Logs.Remove(id)
}
