package api

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/client/siderov1"
	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/auth/audit"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/omni/management"
	"github.com/roostmetal/roost/proto/roost"
)

func (s *service) CreateServiceAccount(ctx context.Context, request *management.CreateServiceAccountRequest) (*management.CreateServiceAccountResponse, error) {
	key, err := access.ParseKey(request.ArmoredPgpPublicKey, time.Now(), siderov1.MaxServiceAccountLifetime)
	if err != nil {
		return nil, err
	}
	role := access.CallerOf(ctx).Role
	// A role that was asked for by name wins: nobody gets an Admin key by asking for a Reader.
	if request.Role != "" || !request.UseUserRole {
		if role, err = access.ParseRole(request.Role); err != nil {
			return nil, status.Error(codes.InvalidArgument, err.Error())
		}
	}
	describeAccount(ctx, audit.Create, request.Name, fmt.Sprintf("role %s, key %s", role, key.Fingerprint))
	return &management.CreateServiceAccountResponse{PublicKeyId: key.Fingerprint}, statusOf(s.Accounts.Create(ctx, request.Name, role, key))
}

func (s *service) RenewServiceAccount(ctx context.Context, request *management.RenewServiceAccountRequest) (*management.RenewServiceAccountResponse, error) {
	key, err := access.ParseKey(request.ArmoredPgpPublicKey, time.Now(), siderov1.MaxServiceAccountLifetime)
	if err != nil {
		return nil, err
	}
	describeAccount(ctx, audit.Update, request.Name, "add key "+key.Fingerprint)
	return &management.RenewServiceAccountResponse{PublicKeyId: key.Fingerprint}, statusOf(s.Accounts.Renew(ctx, request.Name, key))
}

func (s *service) RevokeServiceAccountKey(ctx context.Context, request *roost.RevokeServiceAccountKeyRequest) (*roost.RevokeServiceAccountKeyResponse, error) {
	err := s.Accounts.RevokeKey(ctx, request.Name, request.PublicKeyId)
	if err == nil {
		describeAccount(ctx, audit.Update, request.Name, "revoke key "+request.PublicKeyId)
	}
	return &roost.RevokeServiceAccountKeyResponse{}, statusOf(err)
}

func describeAccount(ctx context.Context, event audit.Event, name, detail string) {
	access.Describe(ctx, access.Target{Event: event, Type: "ServiceAccount", ID: name, Detail: detail})
}

func (s *service) DestroyServiceAccount(ctx context.Context, request *management.DestroyServiceAccountRequest) (*emptypb.Empty, error) {
	describeAccount(ctx, audit.Destroy, request.Name, "")
	return &emptypb.Empty{}, statusOf(s.Accounts.Destroy(ctx, request.Name))
}

func (s *service) ListServiceAccounts(context.Context, *emptypb.Empty) (*management.ListServiceAccountsResponse, error) {
	response := &management.ListServiceAccountsResponse{}
	for _, account := range store.ServiceAccounts.All(s.Store.Snapshot()) {
		entry := &management.ListServiceAccountsResponse_ServiceAccount{Name: account.Name, Role: account.Role}
		for _, key := range account.Keys {
			entry.PgpPublicKeys = append(entry.PgpPublicKeys, &management.ListServiceAccountsResponse_ServiceAccount_PgpPublicKey{
				Id: key.Fingerprint, Armored: key.Armored, Created: timestamppb.New(key.Created), Expiration: timestamppb.New(key.Expires),
			})
		}
		response.ServiceAccounts = append(response.ServiceAccounts, entry)
	}
	return response, nil
}

func (s *service) ListLapsedGrants(_ context.Context, request *roost.ListLapsedGrantsRequest) (*roost.ListLapsedGrantsResponse, error) {
	return &roost.ListLapsedGrantsResponse{Grants: access.LapsedGrants(s.Store.Snapshot(), request.Name)}, nil
}

func (s *service) RenewGrants(ctx context.Context, request *roost.RenewGrantsRequest) (*roost.RenewGrantsResponse, error) {
	access.Describe(ctx, access.Target{
		Event: audit.Update, Type: resource.AccessPolicies.Type, ID: resource.AccessPolicyID, Detail: "renew the grants of " + clip(request.Name),
	})
	return &roost.RenewGrantsResponse{}, statusOf(s.Accounts.RenewGrants(ctx, request.Name, request.Digest))
}
