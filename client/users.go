package client

import (
	"context"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/roostmetal/roost/proto/auth"
	"github.com/roostmetal/roost/proto/omni/management"
	"github.com/roostmetal/roost/proto/roost"
)

// Users manages the people who may log in. Every call but RevokeKey needs the Admin role, and
// takes e-mail addresses in any case.
type Users struct {
	service management.ManagementServiceClient
	roost   roost.UserServiceClient
	auth    auth.AuthServiceClient
}

// Users returns the sub-client for people.
func (c *Client) Users() Users {
	return Users{service: management.NewManagementServiceClient(c.conn), roost: roost.NewUserServiceClient(c.conn), auth: auth.NewAuthServiceClient(c.conn)}
}

// User is a person, with their role and the labels that the identity provider gave them.
type User = management.ListUsersResponse_User

// Create adds a user and returns their ID. They can log in at the identity provider; Reset lets
// them choose a password.
func (u Users) Create(ctx context.Context, email, role string) (id string, err error) {
	reply, err := u.service.CreateUser(ctx, &management.CreateUserRequest{Email: email, Role: role})
	return reply.GetUserId(), err
}

// SetRole changes a user's role at once, also for the sessions and keys that they have.
func (u Users) SetRole(ctx context.Context, email, role string) error {
	_, err := u.service.UpdateUser(ctx, &management.UpdateUserRequest{Email: email, Role: role})
	return err
}

// Delete removes a user with their sessions and keys.
func (u Users) Delete(ctx context.Context, email string) error {
	_, err := u.service.DestroyUser(ctx, &management.DestroyUserRequest{Email: email})
	return err
}

// List returns every user, in order of e-mail address.
func (u Users) List(ctx context.Context) ([]*User, error) {
	reply, err := u.service.ListUsers(ctx, &emptypb.Empty{})
	return reply.GetUsers(), err
}

// Get returns the user with this e-mail address or ID.
func (u Users) Get(ctx context.Context, emailOrID string) (*User, error) {
	users, err := u.List(ctx)
	if err != nil {
		return nil, err
	}
	for _, user := range users {
		if user.Id == emailOrID || strings.EqualFold(user.Email, emailOrID) {
			return user, nil
		}
	}
	return nil, sentence(codes.NotFound, "there is no user %s; `roost user list` shows them", emailOrID)
}

// PasswordLink lets whoever opens it choose a user's password, once.
type PasswordLink struct {
	URL     string
	Expires time.Time
}

// Reset ends a user's password, second factor, sessions and keys, and returns a link for them.
// For a new user that is the invitation. The URL is empty if the server takes no passwords.
func (u Users) Reset(ctx context.Context, email string) (PasswordLink, error) {
	reply, err := u.roost.ResetUser(ctx, &roost.ResetUserRequest{Email: email})
	if err != nil {
		return PasswordLink{}, err
	}
	return PasswordLink{URL: reply.Link, Expires: reply.Expires.AsTime()}, nil
}
