package api

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/internal/driver/factory"
	"github.com/roostmetal/roost/internal/model/media"
	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/internal/state/intent"
	"github.com/roostmetal/roost/proto/omni/management"
)

func (s managementService) CreateSchematic(ctx context.Context, request *management.CreateSchematicRequest) (*management.CreateSchematicResponse, error) {
	factory := s.Projector.Factory
	// A schematic holds a join token, so a request cannot choose where it is sent.
	if named := strings.TrimRight(request.ImageFactoryUrl, "/"); named != "" && named != factory.URL() {
		return nil, status.Errorf(codes.InvalidArgument, "this Roost uses only the image factory %s; name that one, or none", factory.URL())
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
	token := cmp.Or(request.JoinToken, intent.DefaultToken(s.Store.Snapshot()))
	if _, err := s.GetMachineJoinConfig(ctx, &management.GetMachineJoinConfigRequest{JoinToken: token}); err != nil {
		return nil, err // no machine could join with it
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
	schematic, talos, err := factory.Create(ctx, order)
	if err != nil {
		return nil, mediaStatus(err)
	}
	return &management.CreateSchematicResponse{
		SchematicId: schematic.ID, SchematicYml: schematic.YAML, GrpcTunnelEnabled: tunnel, PxeUrl: factory.ScriptURL(schematic.ID, talos, profile),
	}, nil
}

func mediaStatus(err error) error {
	if errors.Is(err, factory.ErrUnavailable) {
		return status.Errorf(codes.Unavailable, "media cannot be made until the image factory is back: %v", err)
	}
	return status.Error(codes.InvalidArgument, err.Error())
}
