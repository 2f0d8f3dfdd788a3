package api

import (
	"cmp"
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/omni"
	"github.com/roostmetal/roost/proto/omni/management"
	"github.com/roostmetal/roost/proto/roost"
)

func (s managementService) CreateJoinToken(ctx context.Context, request *management.CreateJoinTokenRequest) (*management.CreateJoinTokenResponse, error) {
	var id string
	if err := s.Store.Update(ctx, func(tx *store.Tx) (err error) {
		id, err = intent.CreateToken(tx, request.Name, request.ExpirationTime, time.Now().UTC())
		return err
	}); err != nil {
		return nil, statusOf(err)
	}
	return &management.CreateJoinTokenResponse{Id: id}, nil
}

func (s managementService) GetMachineJoinConfig(_ context.Context, request *management.GetMachineJoinConfigRequest) (*management.GetMachineJoinConfigResponse, error) {
	r := s.Store.Snapshot()
	token := cmp.Or(request.JoinToken, intent.DefaultToken(r))
	switch intent.TokenState(r, token, time.Now()) {
	case omni.JoinTokenStatusSpec_UNKNOWN:
		return nil, status.Error(codes.NotFound, "there is no such join token; `roost jointoken list` shows them")
	case omni.JoinTokenStatusSpec_REVOKED, omni.JoinTokenStatusSpec_EXPIRED:
		return nil, status.Error(codes.FailedPrecondition, "the join token is revoked or has expired, so no machine could join with it")
	}
	tunnel := request.UseGrpcTunnel || s.Home.Tunnel
	return &management.GetMachineJoinConfigResponse{KernelArgs: s.Home.KernelArgs(token, tunnel), Config: s.Home.Config(token, tunnel)}, nil
}

func (s managementService) ResetNodeUniqueToken(ctx context.Context, request *management.ResetNodeUniqueTokenRequest) (*management.ResetNodeUniqueTokenResponse, error) {
	err := s.Store.Update(ctx, func(tx *store.Tx) error {
		stored := store.Machines.Get(tx, request.Id)
		if stored == nil {
			return noMachine(request.Id)
		}
		next := *stored
		next.MayBeReadmitted = true
		store.Machines.Put(tx, request.Id, &next)
		return nil
	})
	return &management.ResetNodeUniqueTokenResponse{}, statusOf(err)
}

func (s roostService) ApproveMachines(ctx context.Context, request *roost.ApproveMachinesRequest) (*roost.ApproveMachinesResponse, error) {
	if err := s.Store.Update(ctx, func(tx *store.Tx) error {
		for _, id := range request.MachineIds {
			m := store.Machines.Get(tx, id)
			if m == nil {
				return noMachine(id)
			}
			intent.Approve(tx, m)
		}
		return nil
	}); err != nil {
		return nil, statusOf(err)
	}
	for _, id := range request.MachineIds {
		s.Logger.Info("machine approved", "machine", id, "by", access.CallerOf(ctx).Name)
	}
	return &roost.ApproveMachinesResponse{}, nil
}
