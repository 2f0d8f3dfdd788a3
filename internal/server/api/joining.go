package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/google/uuid"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/driver/factory"
	"github.com/roostmetal/roost/internal/model/media"
	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/proto/omni/management"
	"github.com/roostmetal/roost/proto/roost"
)

func (s *service) CreateJoinToken(ctx context.Context, request *management.CreateJoinTokenRequest) (*management.CreateJoinTokenResponse, error) {
	id, err := s.Editor.CreateToken(ctx, request.Name, request.ExpirationTime)
	return &management.CreateJoinTokenResponse{Id: id}, statusOf(err)
}

func (s *service) GetMachineJoinConfig(_ context.Context, request *management.GetMachineJoinConfigRequest) (*management.GetMachineJoinConfigResponse, error) {
	token, err := intent.TokenToHandOut(s.Store.Snapshot(), request.JoinToken)
	if err != nil {
		return nil, statusOf(err)
	}
	tunnel := request.UseGrpcTunnel || s.Home.Tunnel
	return &management.GetMachineJoinConfigResponse{KernelArgs: s.Home.KernelArgs(token, tunnel), Config: s.Home.Config(token, tunnel)}, nil
}

func (s *service) ResetNodeUniqueToken(ctx context.Context, request *management.ResetNodeUniqueTokenRequest) (*management.ResetNodeUniqueTokenResponse, error) {
	return &management.ResetNodeUniqueTokenResponse{}, statusOf(s.Editor.ResetUniqueToken(ctx, request.Id))
}

func (s *service) ApproveMachines(ctx context.Context, request *roost.ApproveMachinesRequest) (*roost.ApproveMachinesResponse, error) {
	if err := s.Editor.Approve(ctx, request.MachineIds); err != nil {
		return nil, statusOf(err)
	}
	for _, id := range request.MachineIds {
		s.Logger.Info("machine approved", "machine", id, "by", access.CallerOf(ctx).Name)
	}
	return &roost.ApproveMachinesResponse{}, nil
}

func (s *service) CreateSchematic(ctx context.Context, request *management.CreateSchematicRequest) (*management.CreateSchematicResponse, error) {
	// A schematic holds a join token, so a request cannot choose where it is sent.
	if named := strings.TrimRight(request.ImageFactoryUrl, "/"); named != "" && named != s.Factory.URL() {
		return nil, status.Errorf(codes.InvalidArgument, "this Roost uses only the image factory %s; name that one, or none", s.Factory.URL())
	}
	profile, err := media.ParseProfile(cmp.Or(request.MediaId, "metal-amd64"))
	if err != nil {
		return nil, mediaStatus(err)
	}
	tunnel, known := map[management.CreateSchematicRequest_SiderolinkGRPCTunnelMode]bool{
		management.CreateSchematicRequest_AUTO:     s.Home.Tunnel,
		management.CreateSchematicRequest_DISABLED: false,
		management.CreateSchematicRequest_ENABLED:  true,
	}[request.SiderolinkGrpcTunnelMode]
	if !known {
		return nil, status.Error(codes.InvalidArgument, "there is no such tunnel mode; use 0 (auto), 1 (disabled) or 2 (enabled)")
	}
	token, err := intent.TokenToHandOut(s.Store.Snapshot(), request.JoinToken)
	if err != nil {
		return nil, statusOf(err)
	}
	order := media.Order{
		Extensions: request.Extensions, Meta: request.MetaValues, Bootloader: request.Bootloader, EmbeddedConfig: request.EmbeddedMachineConfig,
		KernelArgs: append(s.Home.KernelArgs(token, tunnel), strings.Fields(strings.Join(request.ExtraKernelArgs, " "))...),
		Overlay:    media.Overlay{Image: request.Overlay.GetImage(), Name: request.Overlay.GetName(), Options: request.Overlay.GetOptions()},
	}
	if request.TalosVersion != "" {
		if order.Talos, err = version.Parse(request.TalosVersion); err != nil {
			return nil, mediaStatus(err)
		}
	}
	schematic, talos, err := s.Factory.Create(ctx, order)
	if err != nil {
		return nil, mediaStatus(err)
	}
	return &management.CreateSchematicResponse{
		SchematicId: schematic.ID, SchematicYml: schematic.YAML, GrpcTunnelEnabled: tunnel, PxeUrl: s.Factory.ScriptURL(schematic.ID, talos, profile),
	}, nil
}

func mediaStatus(err error) error {
	if errors.Is(err, factory.ErrUnavailable) {
		return status.Errorf(codes.Unavailable, "media cannot be made until the image factory is back: %v", err)
	}
	return status.Error(codes.InvalidArgument, err.Error())
}

func (s *service) ReleaseDiskKey(ctx context.Context, request *roost.ReleaseDiskKeyRequest) (*roost.ReleaseDiskKeyResponse, error) {
	id, err := uuid.Parse(request.MachineId)
	if err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "%.80q is not a machine's ID; give its UUID", request.MachineId)
	}
	validFor := request.ValidFor.AsDuration()
	access.Describe(ctx, access.Target{ID: id.String(), Detail: fmt.Sprintf("disk key released for %s", validFor)})
	return &roost.ReleaseDiskKeyResponse{}, statusOf(s.Editor.ReleaseDiskKey(ctx, id, validFor))
}
