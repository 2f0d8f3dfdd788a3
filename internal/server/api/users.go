package api

import (
	"context"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/auth/audit"
	"github.com/roostmetal/roost/internal/auth/people"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/auth"
	"github.com/roostmetal/roost/proto/omni/management"
	"github.com/roostmetal/roost/proto/roost"
)

// describeUser names in the audit entry whose account a call changes, and the role that it gives.
func describeUser(ctx context.Context, event audit.Event, email, roleName string) {
	target := access.Target{Event: event, Type: resource.Identities.Type}
	target.ID, _ = people.ParseEmail(email) // the call fails on a bad one
	if role, err := people.ParseRole(roleName); err == nil {
		target.Detail = "role " + role.String()
	}
	access.Describe(ctx, target)
}

func (s *service) CreateUser(ctx context.Context, request *management.CreateUserRequest) (*management.CreateUserResponse, error) {
	describeUser(ctx, audit.Create, request.Email, request.Role)
	id, err := s.People.Create(ctx, request.Email, request.Role)
	return &management.CreateUserResponse{UserId: id}, statusOf(err)
}

func (s *service) UpdateUser(ctx context.Context, request *management.UpdateUserRequest) (*emptypb.Empty, error) {
	describeUser(ctx, audit.Update, request.Email, request.Role)
	return &emptypb.Empty{}, statusOf(s.People.SetRole(ctx, request.Email, request.Role))
}

func (s *service) DestroyUser(ctx context.Context, request *management.DestroyUserRequest) (*emptypb.Empty, error) {
	describeUser(ctx, audit.Destroy, request.Email, "")
	return &emptypb.Empty{}, statusOf(s.People.Delete(ctx, request.Email))
}

func (s *service) ListUsers(context.Context, *emptypb.Empty) (*management.ListUsersResponse, error) {
	response := &management.ListUsersResponse{}
	for _, user := range store.Users.All(s.Store.Snapshot()) {
		entry := &management.ListUsersResponse_User{Id: user.ID, Email: user.Email, Role: user.Role, SamlLabels: map[string]string{}}
		for key, value := range user.Labels {
			entry.SamlLabels[strings.TrimPrefix(key, resource.ProviderLabelPrefix)] = value
		}
		if !user.LastLogin.IsZero() {
			entry.LastActive = user.LastLogin.Format(time.RFC3339)
		}
		response.Users = append(response.Users, entry)
	}
	return response, nil
}

func (s *service) ResetUser(ctx context.Context, request *roost.ResetUserRequest) (*roost.ResetUserResponse, error) {
	describeUser(ctx, audit.Update, request.Email, "")
	link, expires, err := s.People.Reset(ctx, request.Email)
	return &roost.ResetUserResponse{Link: link, Expires: timestamppb.New(expires)}, statusOf(err)
}

func (s *service) RegisterPublicKey(ctx context.Context, request *auth.RegisterPublicKeyRequest) (*auth.RegisterPublicKeyResponse, error) {
	key, role, from := request.PublicKey, "", ""
	if len(key.GetWebauthnData()) > 0 || key.GetPlainKey() != nil {
		return nil, status.Error(codes.Unimplemented, "Roost takes only OpenPGP keys; send one in pgp_data")
	}
	if request.SkipUserRole {
		if role = request.Role; role == "" {
			role = access.None.String()
		}
	}
	if caller, ok := peer.FromContext(ctx); ok {
		from = caller.Addr.String()
	}
	url, id, err := s.People.RegisterKey(request.Identity.GetEmail(), string(key.GetPgpData()), role, people.SourceOf(from))
	return &auth.RegisterPublicKeyResponse{LoginUrl: url, PublicKeyId: id}, statusOf(err)
}

func (s *service) AwaitPublicKeyConfirmation(ctx context.Context, request *auth.AwaitPublicKeyConfirmationRequest) (*emptypb.Empty, error) {
	return &emptypb.Empty{}, statusOf(s.People.AwaitKey(ctx, request.PublicKeyId))
}

// ConfirmPublicKey would let a key, once stolen, confirm its own successors for ever.
func (s *service) ConfirmPublicKey(context.Context, *auth.ConfirmPublicKeyRequest) (*emptypb.Empty, error) {
	return nil, status.Error(codes.PermissionDenied, "a key is confirmed only in a browser; open its login URL")
}

func (s *service) RevokePublicKey(ctx context.Context, request *auth.RevokePublicKeyRequest) (*emptypb.Empty, error) {
	return &emptypb.Empty{}, statusOf(s.People.RevokeKey(ctx, request.PublicKeyId))
}
